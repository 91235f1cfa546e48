"""A session's accepted messages, and what became of them."""
