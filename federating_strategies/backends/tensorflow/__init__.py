"""Traces, checks and runs TensorFlow computations. TensorFlow itself is imported on first use."""
