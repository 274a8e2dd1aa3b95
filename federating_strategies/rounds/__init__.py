"""Protocol runs: encoding tensors, carrying messages, and reporting. Knows no computations."""
