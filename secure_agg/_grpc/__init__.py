"""Links over gRPC, and the loops that carry rounds over them."""
