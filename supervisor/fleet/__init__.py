"""Many hosts as one, through a NATS server. Nothing here is imported until a host has joined."""
