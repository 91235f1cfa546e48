"""Which sessions are stored and how recently each changed, without a look at all of them."""

import bisect
import os
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice

from longwatch.store import Layout
from longwatch.store.layout import is_id

from ...errors import BadRequestError

RECHECKED = 500  # in rotation, at each listing: another program may write without telling us
CLOCK_TICK_NS = 50_000_000  # two changes this close may leave a directory the same mtime


class ListingCache:
    """Owns a key for each session. Keys sort the most recent session first, and end with its id.

    All but `note` may block, and may be called from any thread.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._lock = threading.Lock()
        self._keys: OrderedDict[str, str] = OrderedDict()  # The longest unchecked come first.
        self._sorted: list[str] = []
        self._names: set[str] = set()
        self._unkeyed: set[str] = set()
        self._changed: set[str] = set()
        self._listed_at: int | None = None

    def note(self, session_id: str) -> None:
        self._changed.add(session_id)

    def count(self) -> int:
        with self._lock:
            self._list()
            return len(self._names)

    def ids(self) -> list[str]:
        with self._lock:
            self._list()
            return list(self._names)

    def most_recent(self, after: str = "", among: Iterable[str] | None = None) -> Iterator[str]:
        """The keys after this one, in order. Few sessions are looked at for them."""
        if after and not re.match(r"[0-9]{19,20}\.", after):
            raise BadRequestError(f"after={after[:60]!r} is not the `next` of a page of sessions")
        if among is not None:
            yield from sorted(key for key in map(self._key_of, among) if key > after)
            return
        with self._lock:
            self._list()
            self._bring_up_to_date()
            keys = self._sorted[bisect.bisect_right(self._sorted, after) :]
        yield from keys

    def _list(self) -> None:
        try:
            changed = self.layout.sessions.stat().st_mtime_ns
        except FileNotFoundError:
            changed = 0
        if changed != self._listed_at:
            is_settled = time.time_ns() - changed > CLOCK_TICK_NS
            names = _session_ids(self.layout, known=self._names)
            if gone := self._names - names:
                for name in gone:
                    self._keys.pop(name, None)
                self._sorted = sorted(self._keys.values())
            self._unkeyed = (self._unkeyed - gone) | (names - self._names)
            self._names, self._listed_at = names, changed if is_settled else None

    def _bring_up_to_date(self) -> None:
        doubted = list(islice(self._keys, RECHECKED))
        while self._changed:
            doubted.append(self._changed.pop())
        for name in filter(self._keys.__contains__, doubted):
            self._keys.move_to_end(name)
            if (key := self._key_of(name)) != (old := self._keys[name]):
                del self._sorted[bisect.bisect_left(self._sorted, old)]
                bisect.insort(self._sorted, key)
                self._keys[name] = key
        if self._unkeyed:
            self._keys.update(new := {name: self._key_of(name) for name in self._unkeyed})
            self._sorted, self._unkeyed = sorted([*self._sorted, *new.values()]), set()

    def _key_of(self, session_id: str) -> str:
        changed = 0
        for name in ("conversation.jsonl", ""):
            try:
                changed = os.stat(f"{self.layout.sessions}/{session_id}/{name}").st_mtime_ns
                break
            except OSError:
                continue
        return f"{10**19 - 1 - changed:019}.{session_id}"


def _session_ids(layout: Layout, known: set[str]) -> set[str]:
    """Each new session brings a new look, so only the new names are checked, and none sorted."""
    try:
        names = set(os.listdir(layout.sessions))
    except FileNotFoundError:
        return set()
    return names - {name for name in names - known if not is_id(name)}


def id_in(key: str) -> str:
    return key.partition(".")[2]
