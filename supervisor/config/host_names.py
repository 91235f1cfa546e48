"""How a host, and a session on a host, is named. It uses only the standard library."""

import re
from collections.abc import Iterable

from ..errors import BadRequestError

ANY_HOST = "any"
NAME_TAKEN = "name_taken"  # This is the code of a machine's fault if another holds its name.
_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,31}")


def check_host_name(name: str) -> str:
    if name == ANY_HOST or not _NAME.fullmatch(name):
        raise BadRequestError(
            f"{name[:60]!r} is not a valid name for a host: use up to 32 lower-case letters, "
            f"digits and dashes, and not {ANY_HOST!r}"
        )
    return name


def split(name: str) -> tuple[str, str]:
    """The host and the session of `HOST:SESSION`. The host is empty for a session of this one."""
    host, _, session = name.rpartition(":")
    return host, session


def qualified(host: str, session: str) -> str:
    return f"{host}:{session}" if host and session else session


def by_host(sessions: Iterable[str]) -> dict[str, list[str]]:
    named: dict[str, list[str]] = {}
    for host, session in map(split, sessions):
        named.setdefault(host, []).append(session)
    return named
