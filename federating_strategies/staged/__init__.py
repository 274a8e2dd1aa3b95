"""Strategies that defer placed values to a graph, and run it in steps."""
