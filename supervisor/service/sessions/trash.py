"""Shows the trash, empties it, and keeps it within its bounds."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import datetime

from msgspec import Struct

from longwatch.store import Repair

from ...config.quantities import Size
from ...errors import ConflictError, MissingError
from ...sessions.registry import Registry
from ...workspaces import trash
from ...workspaces.git import shown
from ...workspaces.threads import in_git_thread
from .. import schemas
from ..access import explained

NAMES_IN_A_SENTENCE = 12
LONGEST_PAUSE_SECONDS = 3600.0
_OWNER = "/trash"  # Deleting can take minutes, so it stays out of the threads that sync.


class TrashEntry(Struct):
    name: str
    session: str
    path: str  # This folder has the files.
    at: datetime
    deleted_at: datetime | None  # With none, it stays until a person empties the trash.
    size: int
    only_here: tuple[str, ...]  # For all that longwatch knows, these files have no other copy.
    caches: tuple[str, ...]  # These folders go sooner if the trash is full.


class TrashListing(Struct):
    entries: list[TrashEntry]
    max_size: int


class EmptyRequest(schemas.Request, frozen=True, kw_only=True):
    entries: tuple[str, ...]  # Each is named, so nothing goes that the caller has not seen.


class TrashFullError(ConflictError):
    pass


class Trash:
    """Owns nothing. The folders in `trash/` are the truth."""

    def __init__(self, registry: Registry) -> None:
        self._layout, self._news = registry.layout, registry.news
        self._settings = registry.config.trash

    async def listing(self) -> TrashListing:
        def read() -> list[TrashEntry]:
            return [self._view(entry) for entry in trash.entries(self._layout)]

        with explained():
            return TrashListing(await in_git_thread(_OWNER, read), int(self._settings.max_size))

    async def empty(self, request: EmptyRequest) -> TrashListing:
        def delete() -> None:
            known = {entry.path.name: entry.path for entry in trash.entries(self._layout)}
            if unknown := [name for name in request.entries if name not in known]:
                raise MissingError(f"the trash has no entry {unknown[0][:200]!r}")
            trash.delete(known[name] for name in request.entries)

        with explained():
            await in_git_thread(_OWNER, delete)
        return await self.listing()

    async def check_room(self) -> None:
        size = await in_git_thread(_OWNER, trash.sweep, self._layout, self._settings)
        if size > (limit := self._settings.max_size):
            raise TrashFullError(
                f"the trash holds {Size(size)}, and trash.max_size is {limit}; make room with "
                "`longwatch trash --empty`, raise the limit, or go past it with --force"
            )

    @contextlib.asynccontextmanager
    async def noting(self, session_id: str, *, is_shown: bool) -> AsyncIterator[list[TrashEntry]]:
        """At the end, the list has what the block moved to the trash.

        With `is_shown`, the caller passes that on to a person, so those entries get a date.
        """

        def read_new() -> list[TrashEntry]:
            new = [e for e in trash.entries(self._layout, session_id) if e.path not in known]
            return [self._view(trash.note_shown(entry) if is_shown else entry) for entry in new]

        before = await in_git_thread(session_id, trash.entries, self._layout, session_id)
        known, added = {entry.path for entry in before}, list[TrashEntry]()
        yield added
        added += await in_git_thread(session_id, read_new)
        for entry in added:
            if entry.only_here and not is_shown:
                fault = "it was removed with files that have no other copy"
                self._news.repaired(Repair(session_id, fault, account("they are", [entry])))
        if added:
            with contextlib.suppress(OSError):  # The next sweep reports it.
                await self.keep_within_bounds()

    async def keep_within_bounds(self) -> float:
        await in_git_thread(
            _OWNER, trash.sweep, self._layout, self._settings, abandon_on_cancel=True
        )
        return min(LONGEST_PAUSE_SECONDS, max(1.0, self._settings.max_age / 10))

    def _view(self, entry: trash.Entry) -> TrashEntry:
        record = entry.described()
        return TrashEntry(
            name=shown(entry.path.name),
            session=shown(entry.session),
            path=shown(entry.files),
            at=entry.at,
            deleted_at=entry.deleted_at(self._settings),
            size=record.size,
            only_here=record.only_here,
            caches=record.caches,
        )


def account(subject: str, entries: Sequence[TrashEntry]) -> str:
    """Where the entries are, for how long, and what only they hold. `subject` ends in a verb."""
    parts = []
    for entry in entries:
        due = entry.deleted_at
        until = f"{due.astimezone():%Y-%m-%d %H:%M}" if due else "`longwatch trash --empty`"
        own = f", with the only copy of {listed(entry.only_here)}" if entry.only_here else ""
        if entry.caches:
            until += f" (caches such as {entry.caches[0]} go sooner if the trash is full)"
        parts.append(f"in {entry.path} until {until}{own}")
    return f"{subject} {', and '.join(parts)}" if parts else ""


def listed(names: Sequence[str]) -> str:
    more = len(names) - NAMES_IN_A_SENTENCE
    rest = f" and {more:,} more, which `longwatch trash` lists" if more > 0 else ""
    return ", ".join(names[:NAMES_IN_A_SENTENCE]) + rest
