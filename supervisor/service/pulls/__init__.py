"""Issues that become sessions, and pull requests that are followed until they end."""
