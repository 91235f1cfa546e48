"""`longwatch chat`."""
