"""Checks the entries of the settings that are lists."""

from collections.abc import Callable, Iterable

from ..gate import hosts
from .command_patterns import check_pattern


def _check_path(text: str) -> None:
    if not text.startswith(("/", "~/")):
        raise ValueError("expected a whole path, or one that starts with ~/")


_CHECKS: dict[str, Callable[[str], object]] = {
    "HOST": hosts.entry,
    "PATH": _check_path,
    "PATTERN": check_pattern,
}


def check_entries(kind: str, entries: Iterable[str]) -> None:
    """`kind` is the setting's metavar. A `ValueError` names the entry that is wrong."""
    for entry in entries:
        try:
            _CHECKS[kind](entry)
        except ValueError as error:
            raise ValueError(f"{entry[:100]!r}: {error}") from None
