"""The secure-sum protocols, as a state machine for each role."""
