"""Reads sessions straight from disk when no daemon runs, so that looking starts no queued work."""

from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from longwatch.store import Layout, catalog, history
from longwatch.store.errors import StoreError
from longwatch.store.worktrees.queue_entries import read_entry

from ...client.transport import Json
from ...config.loader import load_config
from ...errors import ConfigError, DamagedError
from ...service import schemas
from ...service.access import explained
from ...service.history import turn_views
from ...service.sessions import summaries
from ...service.sessions.listing_cache import ListingCache
from ...sessions import settings
from ..session_names import Caution, choose_session


class StoredSessions:
    """The sessions of one state directory. `caution` is the client's, which knows of --exact."""

    def __init__(self, state_dir: Path, caution: Callable[[Caution], Caution]) -> None:
        self._layout, self._caution = Layout(state_dir), caution

    def page(self, filters: Json, limit: int, after: str | None) -> Json:
        layout, wanted = self._layout, msgspec.convert(filters, schemas.SessionFilter)
        found = summaries.candidates(ListingCache(layout), wanted, {}, (), "recent", after or "")
        page: Json = msgspec.to_builtins(summaries.session_page(layout, found, wanted, limit))
        return page | {"sessions": [*map(self._marked, page["sessions"])]}

    def resolve(self, prefix: str, caution: Caution = Caution.LOOKING) -> str:
        matches = [name for name in self._layout.session_ids() if name.startswith(prefix)]
        return choose_session(prefix, matches, self._caution(caution))

    def summary(self, prefix: str, caution: Caution = Caution.LOOKING) -> Json:
        name = self.resolve(prefix, caution)
        if summary := msgspec.to_builtins(summaries.stored_summary(self._layout, name)):
            return self._marked(summary)
        raise DamagedError(f"session {name} lacks some of its files; `longwatch fsck` names them")

    def _marked(self, summary: Json) -> Json:
        """Only a daemon can tell what state its work is in, so `state` is left as idle."""
        if not self.is_unfinished(summary["id"]):
            return summary
        is_early = summary["stage"] == "queued to land"  # It is so from its first message on.
        return summary | {"unfinished": True} | ({"stage": "working"} if is_early else {})

    def settings_of(self, config_name: str | None, summary: Json) -> Json:
        """The field that a snapshot would have, or nothing if it cannot be worked out."""
        try:
            config = load_config(config_name)
            meta = catalog.read_meta(self._layout, summary["id"])
        except (ConfigError, StoreError, OSError):
            return {}
        provider = settings.resolve(config, meta, summary["agent"], summary["provider"])
        return {"settings": msgspec.to_builtins(summaries.shown_settings(meta, provider))}

    def turns(self, name: str, *, newest_first: bool) -> Iterator[Json]:
        read = history.backwards if newest_first else history.forwards
        with explained():
            for line in read(self._layout, name):
                turn = turn_views.shown_turn(self._layout, name, line.record)
                yield msgspec.json.decode(msgspec.json.encode(turn))

    def count_answers(self, name: str) -> int | None:
        """None if they cannot be counted. The turns after the damage can still be shown."""
        try:
            return history.count_answers(self._layout, name)
        except (StoreError, OSError):
            return None

    def is_unfinished(self, name: str) -> bool:
        """Whether a daemon would have something to do for the session."""
        entry = read_entry(self._layout, name)
        return self._layout.unfinished_mark(name).exists() or bool(entry and entry.is_under_way)
