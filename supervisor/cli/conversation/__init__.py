"""One message from a terminal: its session, its answer, and the decisions on the way."""
