"""The parties of a round between machines, over gRPC."""
