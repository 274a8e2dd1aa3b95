"""The parties of a round, whatever carries its messages: their keys, consent and state."""
