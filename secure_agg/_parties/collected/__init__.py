"""Collections: each member acts once, whenever it likes, and the server can restart."""
