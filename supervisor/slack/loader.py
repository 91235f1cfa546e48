"""Opens one workspace's records at start-up. A bad one affects nothing but its own thread."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from longwatch.store import Repair, disk

from ..errors import DamagedError
from . import record_files
from .record_files import NewerRecordError
from .records import (
    FILE_STEM,
    LIVE_THREAD_SECONDS,
    VERSION,
    ThreadRecord,
    Watermarks,
    stand_in,
    when,
)

MARKS_FILE = "channels.json"
REBUILT = "the record is rebuilt from the thread and the session, and no message runs again"


@dataclass
class Loaded:
    marks: Watermarks
    threads: list[ThreadRecord] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    too_new: dict[str, str] = field(default_factory=dict)  # why, by thread


def load(directory: Path, now: str) -> Loaded:
    """This blocks. It raises `NewerRecordError` if the file that all threads share is too new."""
    disk.make_directory(directory)
    loaded = Loaded(Watermarks(version=VERSION, since=now))
    marks_fault = ""
    try:
        loaded.marks = record_files.read(directory / MARKS_FILE, Watermarks)
    except FileNotFoundError as error:
        marks_fault = f"{error.filename} is missing"
    except DamagedError as error:
        marks_fault = str(error)
        record_files.set_aside(directory / MARKS_FILE)
    disk.sweep(directory)
    for path in sorted(directory.glob("slack-*.json")):
        _load_thread(path, now, loaded)
    if marks_fault and (loaded.threads or "is damaged" in marks_fault):
        loaded.marks.since = _last_activity(loaded.threads, now)
        since = time.strftime("%F %T UTC", time.gmtime(float(loaded.marks.since)))
        action = f"Slack's history is read from {since}; a mention missed before that does not run"
        loaded.repairs.append(Repair("slack", marks_fault, action))
    return loaded


def _load_thread(path: Path, now: str, loaded: Loaded) -> None:
    if not (named := FILE_STEM.fullmatch(path.stem)):
        loaded.repairs.append(Repair(path.stem, f"{path} is named for no thread", "ignored it"))
        return
    try:
        loaded.threads.append(record_files.read(path, ThreadRecord))
    except NewerRecordError as error:
        loaded.too_new[named["name"]] = str(error)
    except (DamagedError, OSError) as error:
        record_files.set_aside(path)
        loaded.threads.append(stand_in(named["channel"], named["ts"], now, named["guest"] or ""))
        loaded.repairs.append(
            Repair(loaded.threads[-1].session, str(error), f"set it aside; {REBUILT}")
        )


def _last_activity(threads: list[ThreadRecord], now: str) -> str:
    """A message after this time that was ever taken has a record that says so."""
    oldest_kept = str(when(now) - LIVE_THREAD_SECONDS)
    last = max((record.last_activity for record in threads), key=when, default=now)
    return min(max(last, oldest_kept, key=when), now, key=when)
