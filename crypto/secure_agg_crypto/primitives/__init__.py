"""Keys, boxes, derivation, secret sharing and Paillier, over the libraries that do the work."""
