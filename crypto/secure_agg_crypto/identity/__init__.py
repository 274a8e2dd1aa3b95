"""Who the parties are: identities, key files, the roster and its floors."""
