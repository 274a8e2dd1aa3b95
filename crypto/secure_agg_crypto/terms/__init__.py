"""`Terms`: what is summed, with its bounds and its file."""
