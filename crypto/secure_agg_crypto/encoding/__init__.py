"""How a client's tensors become vectors in rings, and their sum a result."""
