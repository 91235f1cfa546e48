"""Imports the session folders of wick (https://github.com/yogasw/wick), v0.14 to v0.40."""
