"""Tells the targets of `[notify.NAME]` when a turn ends or a request waits."""
