"""The daemon and its clients. Its public surface is the CLI, the config and the HTTP API."""

__all__: list[str] = []
