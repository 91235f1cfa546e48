"""The config file: where it is, its keys, and how their values are written.

Every command imports some of this, so this file imports nothing.
"""
