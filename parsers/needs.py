"""What a confined CLI needs of the user's files and of the network."""

import re
from collections.abc import Iterable

from msgspec import Struct, field

# Each is one of `Needs.folders`, and a glob below it whose `*` stays within one segment.
ConversationFiles = tuple[tuple[str, str], ...]

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Needs(Struct, frozen=True, kw_only=True):
    """All paths are absolute, and any of them may not exist."""

    # The CLI keeps its conversations in these. The session gets an empty private one at each path.
    folders: tuple[str, ...] = ()
    # These files and folders of the user's are shown read-only. None holds a conversation.
    reads: tuple[str, ...] = ()
    # These files are shown writable, since the CLI refreshes its tokens in place.
    logins: tuple[str, ...] = ()
    # The session gets this text at each path before each start, in place of the user's file.
    copies: dict[str, str] = field(default_factory=dict)
    # The user's own settings name these URLs for the model, so they may be local or private.
    services: tuple[str, ...] = ()
    # The maker serves the model and refreshes the login on these, given as "name" or "*.name".
    hosts: tuple[str, ...] = ()
    # The CLI tries these for telemetry or updates, so a refusal is not worth a report.
    quiet_hosts: tuple[str, ...] = ()
    # The CLI needs these variables when it is confined. The user's own values win.
    environment: dict[str, str] = field(default_factory=dict)


def is_uuid(conversation_id: str) -> bool:
    """A confined agent reports its own id, so no other kind may become part of a path."""
    return bool(_UUID.fullmatch(conversation_id))


def below(folder: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names)


def urls_among(values: Iterable[object]) -> tuple[str, ...]:
    texts = (value for value in values if isinstance(value, str))
    return tuple(dict.fromkeys(text for text in texts if re.match("(http|ws)s?://[^/]", text)))
