"""The daemon as a process: its boot and its end, its lock, its logs, and its state directory."""
