"""Sessions wherever they are. Nothing outside this folder asks whether one is local."""
