"""What was said: turns, streams of events, and search."""
