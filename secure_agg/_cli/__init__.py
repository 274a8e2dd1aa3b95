"""The `secure-agg` command."""
