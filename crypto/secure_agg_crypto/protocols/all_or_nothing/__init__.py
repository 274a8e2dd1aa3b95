"""Pairwise masking with the roster's own keys: one server, one message, and no dropouts."""
