"""Making, listing, changing and removing sessions."""
