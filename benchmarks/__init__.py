"""Benchmarks. `make benchmark` runs them all, and rewrites docs/performance.md."""
