"""The records of worktrees: snapshots, landings, archives and the trash."""
