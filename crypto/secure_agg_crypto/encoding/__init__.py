"""What is summed, and how a client's value becomes vectors in rings and their sum a result."""
