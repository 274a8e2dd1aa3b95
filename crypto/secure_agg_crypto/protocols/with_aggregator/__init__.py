"""The protocols in which an aggregator, which does not collude with the server, restrains it."""
