"""Vectors in rings: their arithmetic, their packing and their masks."""
