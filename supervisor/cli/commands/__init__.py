"""The commands. `contents.py`, one folder up, says which module has each."""
