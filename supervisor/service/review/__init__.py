"""A session's files: what changed, and how that lands."""
