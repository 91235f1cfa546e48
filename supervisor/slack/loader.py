"""Opens one workspace's records at start-up. A bad one affects nothing but its own thread."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from longwatch.store import Repair, disk
from longwatch.store.errors import CorruptError, NewerFormatError
from longwatch.store.record_file import set_aside

from .records import (
    FILE_STEM,
    LIVE_THREAD_SECONDS,
    MARKS_FILE,
    REBUILT,
    THREAD_FILE,
    ThreadRecord,
    Watermarks,
    stand_in,
    when,
)

MARKS_NAME = "channels.json"


@dataclass
class Loaded:
    marks: Watermarks
    threads: list[ThreadRecord] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    too_new: dict[str, str] = field(default_factory=dict)  # why, by thread


def load(directory: Path, now: str) -> Loaded:
    """This blocks. It raises `NewerFormatError` if the file that all threads share is too new."""
    disk.make_directory(directory)
    loaded = Loaded(Watermarks(since=now))
    marks_fault = ""
    try:
        loaded.marks = MARKS_FILE.read(directory / MARKS_NAME)
    except FileNotFoundError as error:
        marks_fault = f"{error.filename} is missing"
    except (CorruptError, IsADirectoryError, PermissionError) as error:
        marks_fault = _damage(directory / MARKS_NAME, error)
        set_aside(directory / MARKS_NAME)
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
        loaded.threads.append(THREAD_FILE.read(path))
    except NewerFormatError as error:
        loaded.too_new[named["name"]] = str(error)
    except (CorruptError, OSError) as error:
        set_aside(path)
        loaded.threads.append(stand_in(named["channel"], named["ts"], now, named["guest"] or ""))
        loaded.repairs.append(
            Repair(loaded.threads[-1].session, _damage(path, error), f"set it aside; {REBUILT}")
        )


def _last_activity(threads: list[ThreadRecord], now: str) -> str:
    """A message after this time that was ever taken has a record that says so."""
    oldest_kept = str(when(now) - LIVE_THREAD_SECONDS)
    last = max((record.last_activity for record in threads), key=when, default=now)
    return min(max(last, oldest_kept, key=when), now, key=when)


def _damage(path: Path, error: CorruptError | OSError) -> str:
    return str(error if isinstance(error, CorruptError) else CorruptError(path, None, str(error)))
