"""All parties in one program, looping around rounds. Each does all of its own cryptography."""
