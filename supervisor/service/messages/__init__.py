"""Sending messages, stopping them, and saying how their work has ended."""
