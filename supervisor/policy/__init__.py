"""Who may do what, and which repositories are trusted."""
