"""The git repositories that sessions work in."""
