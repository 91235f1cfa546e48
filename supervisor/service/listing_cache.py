"""Which sessions are stored and how recently each changed, without a look at all of them."""

import os
import threading
import time
from collections.abc import Iterable
from itertools import islice

from longwatch.store import Layout

RECHECKED = 500  # in rotation, at each listing: another program may write without telling us
CLOCK_TICK_NS = 50_000_000  # two changes this close may leave a directory the same mtime


class ListingCache:
    """All but `note` may block, and may be called from any thread."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._lock = threading.Lock()
        self._keys: dict[str, str] = {}  # the longest unchecked come first; empty if unknown
        self._changed: set[str] = set()
        self._listed_at: int | None = None

    def note(self, session_id: str) -> None:
        self._changed.add(session_id)

    def ids(self) -> list[str]:
        with self._lock:
            self._list()
            return list(self._keys)

    def recency_keys(self, ids: Iterable[str]) -> dict[str, str]:
        """Keys that sort the most recent session first, and the id that each stands for."""
        with self._lock:
            keys = self._keys
            doubted = list(islice(keys, RECHECKED))
            while self._changed:
                doubted.append(self._changed.pop())
            for name in doubted:
                if keys.pop(name, None) is not None:
                    keys[name] = ""
            return {keys.get(name) or self._look_at(name): name for name in ids}

    def _list(self) -> None:
        try:
            changed = self.layout.sessions.stat().st_mtime_ns
        except FileNotFoundError:
            changed = 0
        if changed != self._listed_at:
            is_settled = time.time_ns() - changed > CLOCK_TICK_NS
            names = set(self.layout.session_ids())
            kept = {name: key for name, key in self._keys.items() if name in names}
            self._keys = kept | dict.fromkeys(names - kept.keys(), "")
            self._listed_at = changed if is_settled else None

    def _look_at(self, session_id: str) -> str:
        key = session_id
        for name in ("conversation.jsonl", ""):
            try:
                changed = os.stat(f"{self.layout.sessions}/{session_id}/{name}").st_mtime_ns
            except OSError:
                continue
            key = f"{10**19 - changed:019}.{session_id}"
            break
        if session_id in self._keys:
            self._keys[session_id] = key
        return key
