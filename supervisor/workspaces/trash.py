"""`trash/`: the only place in which a worktree's files are ever deleted. Everything here blocks.

A file with no other copy is deleted only on the date that a person was told, or when a person
empties the trash. So the bound on its size takes nothing but caches.
"""

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from longwatch.store import Layout, disk
from longwatch.store.records import utc_now
from longwatch.store.worktrees import put_away
from longwatch.store.worktrees.put_away import FILES, Trashed

from ..config.keys import TrashSettings
from . import folders, inventory
from .inventory import Contents

_STAMP = "%Y%m%dT%H%M%SZ"
_NAME = re.compile(r"(?P<session>[^@]+)@(?P<at>[0-9]{8}T[0-9]{6}Z)(-[0-9]+)?")
_LONGEST = timedelta(days=100 * 365)
_deleting = threading.Lock()  # Nothing is deleted from an entry while it is being brought back.


class Entry(NamedTuple):
    path: Path
    session: str
    at: datetime
    record: Trashed | None

    @property
    def files(self) -> Path:
        return self.path / FILES if self.record and (self.path / FILES).exists() else self.path

    def deleted_at(self, settings: TrashSettings) -> datetime | None:
        """It is None for one that stays until a person empties the trash."""
        if not self.record or (self.record.only_here and not self.record.was_shown):
            return None
        is_endless = settings.max_age > _LONGEST.total_seconds()
        return None if is_endless else self.at + timedelta(seconds=settings.max_age)

    def described(self) -> Trashed:
        """An entry whose record is lost is looked at afresh."""
        if self.record:
            return self.record
        only_here = inventory.all_of(self.path).only_here
        return Trashed(size=folders.size_of(self.path), only_here=only_here)


def entries(layout: Layout, session_id: str = "") -> list[Entry]:
    """The oldest comes first."""
    found = []
    for name in disk.list_names(layout.trash):
        if (named := _NAME.fullmatch(name)) and session_id in ("", named["session"]):
            with contextlib.suppress(ValueError):
                at = datetime.strptime(named["at"], _STAMP).replace(tzinfo=UTC)
                path = layout.trash / name
                found.append(Entry(path, named["session"], at, put_away.find(path, Trashed)))
    return sorted(found, key=lambda entry: entry.at)


def new_place(layout: Layout, session_id: str) -> Path:
    """A name that is free. The caller holds the lock on the session's worktree."""
    disk.make_directory(layout.trash)
    name = f"{session_id}@{utc_now():{_STAMP}}"
    places = (layout.trash / (f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))
    return next(place for place in places if not os.path.lexists(place))


def label(place: Path, contents: Contents) -> None:
    """It comes last. If a full disk or a crash prevents it, the entry merely gets no date."""
    size, (only_here, caches) = folders.size_of(place), contents
    _write(place, Trashed(size=size, only_here=only_here, caches=caches))


def add(layout: Layout, session_id: str, folder: Path) -> Path:
    """Move a folder there of which nothing is known, so that all of its files count."""
    place = new_place(layout, session_id)
    try:
        disk.make_directory(place)
    except OSError:  # A full disk has room for no more than the rename.
        folders.move(folder, place)
    else:
        folders.move(folder, place / FILES)
        label(place, inventory.all_of(place / FILES))
    return place


def note_only_copy(place: Path, what: str) -> None:
    if record := put_away.find(place, Trashed):
        _write(place, replace(record, only_here=(*record.only_here, what)))


def note_shown(entry: Entry) -> Entry:
    if entry.record:
        _write(entry.path, replace(entry.record, was_shown=True))
    return entry._replace(record=put_away.find(entry.path, Trashed))


def bring_back(place: Path, top: Path) -> bool:
    """Put an entry's files where `top` has none. It returns whether the entry was still whole.

    One that is not whole keeps a copy, since the project's setup then runs and may replace files.
    """
    with _deleting:
        # In `top`, what a crash left of a copy would count as work.
        partial = None if is_whole(place) else place / f".copy{disk.TEMPORARY_SUFFIX}"
        folders.fill_in(place / FILES, top, copying_via=partial)
        return is_whole(place)


def is_whole(place: Path) -> bool:
    record = put_away.find(place, Trashed)
    return place.exists() and not (record and record.has_lost_caches)


def delete_if_empty(place: Path) -> None:
    if place.exists() and next(folders.files_under(place / FILES), None) is None:
        delete([place])


def delete(places: Iterable[Path]) -> None:
    """Each is renamed first, so that a crash leaves no half of it to be taken for the whole."""
    for place in places:
        with _deleting, contextlib.suppress(FileNotFoundError):
            os.rename(place, doomed := disk.temporary_name(place))
            disk.sync_directory(place.parent)
            folders.delete(doomed)


def sweep(layout: Layout, settings: TrashSettings) -> int:
    """Delete what is due, and then caches while it is too large. It returns the size left."""
    with _deleting:
        for name in disk.list_names(layout.trash):
            if disk.is_temporary(name):
                folders.delete(layout.trash / name)
    kept = []
    for entry in entries(layout):
        if (due := entry.deleted_at(settings)) and due <= utc_now():
            delete([entry.path])
        else:
            kept.append(entry)
    if (size := sum(entry.described().size for entry in kept)) <= settings.max_size:
        return size
    # A person may have taken files out, so the records are not trusted with this.
    sizes = {entry.path: folders.size_of(entry.path) for entry in kept}
    for place, _, _, record in kept:
        if record and record.caches and sum(sizes.values()) > settings.max_size:
            _drop_caches(place)
            sizes[place] = folders.size_of(place)
        if (record := put_away.find(place, Trashed)) and record.size != sizes[place]:
            _write(place, replace(record, size=sizes[place]))
    return sum(sizes.values())


def _drop_caches(place: Path) -> None:
    with _deleting:
        if record := put_away.find(place, Trashed):
            _write(place, record := replace(record, has_lost_caches=True))
            files = (place / FILES).resolve()
            for cache in (files / name for name in record.caches):
                if cache.resolve() == cache:  # Otherwise a link or a `..` leads out of the entry.
                    folders.delete(cache)
            _write(place, replace(record, caches=()))


def _write(place: Path, record: Trashed) -> None:
    with contextlib.suppress(OSError):  # Tidying is the cure for a full disk, so it goes on.
        put_away.write(place, record)
