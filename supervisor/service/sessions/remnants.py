"""What a session's text leaves outside its own directory. Everything here blocks."""

import contextlib
import glob
import os
import re
from pathlib import Path
from typing import Self

from longwatch.parsers.transcripts import PLACES
from longwatch.store import ConversationTurn, Layout, catalog, disk, history
from longwatch.store.errors import StoreError
from longwatch.store.inbox import inbox_log
from longwatch.store.jsonl import Reader

from ...config.keys import Config
from ...workspaces.git import shown

_HISTORY_ENTRY = re.compile(rb"\n# [^\n]*\n((?:\+[^\n]*\n)+)")


class Remnants:
    """It is read before a session is removed, and used afterwards."""

    def __init__(self, config: Config, session_id: str) -> None:
        self._config, self._layout, self._id = config, Layout(config.state_dir), session_id
        self._prompts: set[str] = set()  # These are digests.
        self._conversations: set[tuple[str, str]] = set()  # Each is a provider and the CLI's id.
        self._variables: dict[str, str] = {}

    def read(self) -> Self:
        """Of a damaged session, it takes what can still be read."""
        layout, session_id = self._layout, self._id
        with contextlib.suppress(StoreError, OSError):
            self._variables = catalog.read_meta(layout, session_id).env
        with contextlib.suppress(StoreError, OSError):
            agents = catalog.read_agents(layout, session_id)
            self._conversations = {(agent.provider, agent.cli_session_id) for agent in agents}
            self._prompts = {_digest(m.text) for m in inbox_log.first_messages(layout, session_id)}
        with (
            contextlib.suppress(StoreError, OSError),
            Reader(layout.conversation(session_id), ConversationTurn, salvage=True) as reader,
        ):
            for turn in (turn for turn in reader if not turn.copied_from):
                self._conversations.add((turn.provider, turn.cli_session_id))
                if turn.role == "user":
                    self._prompts.add(_digest(history.whole(layout, session_id, turn).text))
        return self

    def erase_from_chat_history(self) -> None:
        def kept(entry: re.Match[bytes]) -> bytes:
            text = entry[1][1:].replace(b"\n+", b"\n").decode(errors="replace")
            argument = text.partition(" ")[2] if text.startswith("/") else text
            return b"" if {_digest(text), _digest(argument)} & self._prompts else entry[0]

        with contextlib.suppress(OSError):  # A full disk must not fail a removal.
            before = (path := self._layout.root / "chat-history").read_bytes()
            if (after := _HISTORY_ENTRY.sub(kept, before)) != before:
                disk.replace_file(path, after)

    def cli_files(self) -> list[str]:
        """The CLIs' own copies, which are not ours to delete."""
        found: list[str] = []
        for stamp, conversation in sorted(self._conversations):
            kind, _, name = stamp.partition("/")
            provider = self._config.providers.get(name)
            variables = {**os.environ, **(provider.env if provider else {}), **self._variables}
            ids = {"id": glob.escape(conversation), "start": glob.escape(conversation[:8])}
            for place in PLACES.get(kind, ()) if conversation else ():
                usual = Path(variables.get("HOME", "/"), place.folder)
                folder = Path(variables.get(place.variable) or usual)
                own = _matches(folder, [pattern.format(**ids) for pattern in place.own])
                if own or (place.id_prefix and conversation.startswith(place.id_prefix)):
                    found += own + _matches(folder, list(place.shared))
        return [*dict.fromkeys(found)]

    @property
    def had_conversation(self) -> bool:
        return any(conversation for _, conversation in self._conversations)


def _matches(folder: Path, patterns: list[str]) -> list[str]:
    return [shown(folder / n) for p in patterns for n in sorted(glob.glob(p, root_dir=folder))]


def _digest(text: str) -> str:
    return inbox_log.digest_of(text.strip())
