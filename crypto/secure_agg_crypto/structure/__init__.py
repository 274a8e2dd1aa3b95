"""The form of a value: its containers, tensors, labels and tables."""
