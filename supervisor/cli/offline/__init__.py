"""Reads the state directory when no daemon runs, so that looking starts no queued work."""
