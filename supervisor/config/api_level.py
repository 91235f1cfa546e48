"""How new the daemon's API is. A daemon goes on running its old code until it is restarted."""

# Raise this whenever a command comes to need a route or a field that the last release lacks.
API_LEVEL = 3
