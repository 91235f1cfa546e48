"""Runs a process inside walls that bubblewrap builds. docs/confinement.md says what they stop."""
