"""The frameworks that run compiled computations, and their one cache."""
