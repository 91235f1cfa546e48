"""git for a confined session: a git directory of its own, and a guard on the git that we run."""
