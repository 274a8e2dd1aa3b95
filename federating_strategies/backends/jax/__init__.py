"""Local computations in JAX. Nothing here imports JAX until it is needed."""
