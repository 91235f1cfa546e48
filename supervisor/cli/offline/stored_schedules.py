"""Reads schedules straight from disk, so that looking needs no daemon and starts nothing."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from longwatch.store import Layout, catalog
from longwatch.store.errors import StoreError

from ...automation.schedules.files import Files
from ...automation.schedules.records import Record
from ...automation.schedules.views import damaged_view, view_of
from ...client.transport import Json
from ...config.host_names import split
from ...config.keys import Config
from ...config.loader import explain_unknown
from ...config.locations import MEMBERSHIP
from ...errors import DiskError, MissingError
from ...wording.findings import Check


def list_all(config: Config) -> list[Json]:
    found = Files(config.state_dir).read_all()
    return [_view(name, found[name], is_whole=False) for name in sorted(found)]


def get(config: Config, name: str) -> Json:
    if name not in (found := Files(config.state_dir).read_all()):
        raise MissingError(f"there is no schedule {name[:140]}")
    return _view(name, found[name], is_whole=True)


def examine(config: Config) -> Iterator[Check]:
    """What `doctor` says of the schedules."""
    try:
        found = Files(config.state_dir).read_all()
    except DiskError as error:
        yield Check("schedules", "failed", str(error), "make that directory yours")
        return
    sound = 0
    for name, record in found.items():
        if fault := record if isinstance(record, str) else _obstacle(config, record):
            is_paused = isinstance(record, Record) and record.is_paused
            remedy = f"add it again, or run `longwatch schedule rm {name}`"
            yield Check(f"schedule {name}", "warning" if is_paused else "failed", fault, remedy)
        else:
            sound += 1
    if sound:
        yield Check("schedules", "ok", f"{sound:,} of {len(found):,}")


def _view(name: str, record: Record | str, *, is_whole: bool) -> Json:
    if isinstance(record, str):
        return dict(msgspec.to_builtins(damaged_view(name, record)))
    return dict(msgspec.to_builtins(view_of(record, is_whole=is_whole)))


def _obstacle(config: Config, record: Record) -> str:
    """Why its next run could not start, or nothing."""
    job, cwd = record.job, record.job.cwd
    if view_of(record).state == "done":
        return ""
    if job.host or split(job.session or "")[0]:  # Only that host knows its projects and folders.
        is_in_fleet = Path(config.state_dir, MEMBERSHIP).exists()
        return "" if is_in_fleet else "it is for another host, and this one is in no fleet"
    if job.provider and job.provider not in config.providers:
        return explain_unknown(config, "provider", job.provider)
    if job.project:
        if job.project not in config.projects:
            return explain_unknown(config, "project", job.project)
        cwd = config.projects[job.project].cwd
    if job.session:
        try:
            meta = catalog.read_meta(Layout(config.state_dir), job.session)
        except (StoreError, OSError):
            return f"its session {job.session} is gone, or cannot be read"
        if record.session_created_at not in (None, meta.created_at):
            return f"its session {job.session} was removed and made again, in {meta.cwd}"
        cwd = meta.cwd
    return f"its directory {cwd} does not exist" if cwd and not os.path.isdir(cwd) else ""
