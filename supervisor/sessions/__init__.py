"""Sessions: one task each, between the inbox, an agent and the store."""
