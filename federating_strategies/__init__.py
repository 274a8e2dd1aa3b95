"""The federating executor, its strategies, and the values and channels they use."""
