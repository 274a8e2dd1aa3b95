"""Long runs of real processes on loopback. See docs/soak.md."""
