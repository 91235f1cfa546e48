"""GitHub and Gitea behind one interface. Nothing here is imported until a forge is used."""
