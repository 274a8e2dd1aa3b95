"""Keys, boxes, rings, masks and the secure-sum protocols as state machines."""
