"""Talks to the daemon, for the command line and for `longwatch.client`.

Every command imports some of this, so it uses only the standard library, and this file imports
nothing.
"""
