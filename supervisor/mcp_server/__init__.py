"""The MCP server. It is a client of the daemon, in a process of its own."""
