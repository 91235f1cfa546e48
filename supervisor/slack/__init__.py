"""The Slack connector: a thread is a session, and each answer arrives once."""
