"""SQLite: what a party has answered, released and spent."""
