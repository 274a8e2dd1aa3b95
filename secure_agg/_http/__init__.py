"""Collections over HTTP. Messages are sealed end to end, so any proxy may carry them."""
