"""One entry as it is on disk, and what the line and a person are told of it."""

import contextlib
from collections.abc import Callable
from typing import Any

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import catalog, record_file
from longwatch.store.journal import SessionEvent, key_of
from longwatch.store.records import utc_now
from longwatch.store.worktrees.queue_entries import ENTRY, Entry

from ...sessions.registry import Registry
from ..access import using
from ..sessions import stages


class StoredEntry:
    """Owns one session's `queued.json`, until a newer entry takes its place."""

    def __init__(
        self, registry: Registry, session_id: str, entry: Entry, on_change: Callable[[], None]
    ) -> None:
        self.entry = entry
        self.is_saved = True
        self.is_gone = False  # Its session was removed.
        self.is_replaced = False  # The file is about to be another entry's.
        self._registry, self._id, self._on_change = registry, session_id, on_change
        self._path, self._writing = registry.layout.queue_entry(session_id), trio.Lock()
        self._may_have_told = True  # An earlier daemon may have, just before it died.

    async def change(self, **fields: Any) -> None:
        """One that has ended stays so. If the disk fails, only an end holds all the same."""
        with trio.CancelScope(shield=True):
            async with self._writing:
                has_landed = fields.get("state") == "ended" and not fields["fault"]
                if not (self.entry.is_open or has_landed):
                    fields = {k: v for k, v in fields.items() if k in ("told", "trial", "passed")}
                if "state" in fields:
                    fields["since"] = utc_now()
                if (entry := replace(self.entry, **fields)) != self.entry or not self.is_saved:
                    await self._save(entry)

    async def _save(self, entry: Entry) -> None:
        try:
            if not (self.is_gone or self.is_replaced):
                await to_thread.run_sync(ENTRY.write, self._path, entry)
            self.entry, self.is_saved = entry, True
        except OSError:
            if entry.is_open:
                raise
            self.entry, self.is_saved = entry, False
            # The next daemon must not land what a person was told is refused or cancelled. It needs
            # the old record of what has landed, or nobody would be told of that.
            if entry.fault:
                with contextlib.suppress(OSError):
                    await to_thread.run_sync(record_file.remove, self._path)
            raise
        finally:
            self._on_change()
            self._registry.news.changed(self._id)

    @property
    def news(self) -> str:
        return "" if self.is_gone else untold_news(self.entry)

    async def tell(self) -> None:
        entry, key, news = self.entry, self.news, self._registry.news
        if entry.fault:
            with using(self._registry, self._id) as session:
                await session.announce("not_landed", stages.account(entry), key)
        meta = await to_thread.run_sync(catalog.read_meta, self._registry.layout, self._id)
        event = SessionEvent(
            type="landing",
            key=key_of(self._id, key),
            at=entry.since,
            session=self._id,
            project=meta.project,
            turn_id=entry.last_turn_id,
            message_ids=entry.message_ids,
            status="failed" if entry.fault else "answered",
            final=True,
            stage=stages.stage_of_entry(entry),
            seconds=round(max(0.0, (entry.since - entry.asked_at).total_seconds()), 3),
        )
        add = news.journal.add_if_missing if self._may_have_told else news.journal.add
        self._may_have_told = True
        await to_thread.run_sync(add, event)
        news.feed.look()
        await self.change(told=key)
        self._may_have_told = False

    def mark_as_new(self) -> None:
        self._may_have_told = False


def untold_news(entry: Entry) -> str:
    """A key for it, or nothing. Whoever is refused at once learns of that from the refusal."""
    kind = entry.fault.kind if entry.fault else ""
    is_at_rest = entry.state in ("parked", "ended") and kind not in ("work", "cancelled")
    if (entry.answer or {}).get("outcome") == "already_landed" and not entry.terms.stands:
        return ""
    key = key_of(entry.id, entry.last_turn_id, kind)
    return key if is_at_rest and entry.is_patient and key != entry.told else ""
