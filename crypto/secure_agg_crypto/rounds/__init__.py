"""A round, once for every transport: it takes messages and gives messages, and has no clock."""
