"""Work that goes on by itself: its retries, its place in the journal, and its health."""
