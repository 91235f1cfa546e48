"""The TCP listener, its guard, and the console's files. The console is a client of the HTTP API."""
