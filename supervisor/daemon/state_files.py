"""Every kind of file in the state directory, with how fsck reads it. Everything here blocks.

`store/fsck.py` checks a session's logs against each other. A `RecordFile` declares how it is read.
The table here has the rest.
"""

import contextlib
import functools
import importlib
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from longwatch.store import Layout, disk, fsck, record_file, spent
from longwatch.store.catalog import Worktree
from longwatch.store.errors import CorruptError, NewerFormatError, StoreError
from longwatch.store.fsck import Fault, Finding
from longwatch.store.journal import SessionEvent
from longwatch.store.jsonl import Reader
from longwatch.store.record_file import set_aside
from longwatch.store.records import Attachment
from longwatch.store.runs import RunDirectory
from longwatch.store.search.index import Index, is_damage

from ..errors import LongwatchError
from ..fleet.records import check_letter
from ..workspaces import objects

Check = Callable[[Path], object]

_BY_THE_DAEMON = "the daemon sets it aside and makes up for it when it next starts"


class Kind(NamedTuple):
    pattern: str  # `*` stands for any part of one name, and `{a,b}` for either.
    read: Check | None = None  # With none, it has no form to check. A folder is then not entered.
    remedy: str = ""  # This says what a repair does, or what to do if there is none.
    mend: Callable[[Path], object] | None = None
    is_in_use: bool = False  # A running daemon has it open, so it is not mended then.


def _json(kind: Any) -> Check:
    return partial(disk.read_json, kind=kind)


def _lines(kind: type[object], path: Path) -> None:
    """A torn last line is no fault, since it was never relied on and its writer removes it."""
    with Reader(path, kind, salvage=True) as reader:
        for _ in reader:
            pass
    if damaged := reader.report.skipped:
        raise CorruptError(path, damaged[0].line, damaged[0].reason)


def _index(path: Path) -> None:
    # Without a WAL, even a reader would make one, and fsck must not change a backup.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as db:
            verdict = db.execute("PRAGMA quick_check(1)").fetchone()[0]
    except sqlite3.Error as error:
        verdict = str(error) if is_damage(error) else "ok"
    if verdict != "ok":
        raise CorruptError(path, None, verdict)


def _git_objects(store: Path) -> None:
    result = objects.alone(store).attempt("fsck", "--no-dangling", "--no-progress")
    if result.returncode and (store / "HEAD").exists():
        said = result.stderr.decode(errors="replace").strip().splitlines()
        faults = (line for line in said if not line.startswith("notice"))
        raise CorruptError(store, None, next(faults, "git fsck failed"))


_SESSION, _PACK = "sessions/*/", "{archives,trash}/*/"
KINDS = (
    # These hold nothing that is read back, or nothing with a form.
    Kind("{daemon.*,token,web-address,chat-history,events.*,importing,index.sqlite-*}"),
    Kind("{worktrees/*,trials/*,notify/unsent.txt,sessions/.uploading}"),
    Kind(_PACK + "{files,staged,git,status,*.bundle}"),
    Kind(
        _SESSION
        + "{removed,undone,outlines,index-cache,setup.log,trial.log,unfinished,inbox-repaired}"
    ),
    Kind(_SESSION + ".*.lock"),
    Kind(_SESSION + "{freed,teardown.log,teardown.begun}"),
    Kind(_SESSION + "confined/{own,given,git,git-given,guarded,merging,agents,run-inside}"),
    Kind(_SESSION + "confined/{walls.json,guard.gitconfig,hosts.log,*.lock,*.sock}"),
    Kind(_SESSION + "{runs,checks,setup,trial}/*/{stdin*,stdout,stderr,status}"),
    # `store/fsck.py` reads these.
    Kind(_SESSION + "{meta.json,agents.json,seal.json,stopped,blobs,uploads,runs/*/run.json}"),
    Kind(_SESSION + "{" + ",".join(fsck.LOGS) + "}"),
    # A session's other records
    Kind(_SESSION + "raw.1.jsonl", partial(_lines, object), "it was only a mirror", set_aside),
    Kind(
        _SESSION + "{checks,setup,trial}/*/run.json",
        lambda path: RunDirectory(path.parent).read(),
        "the daemon ends that command, and runs it again",
        set_aside,
    ),
    Kind(_SESSION + "worktree.json", _json(Worktree), "it was a copy from meta.json", set_aside),
    Kind(
        _SESSION + "snapshots.git",
        _git_objects,
        "the worktree's files are unharmed; restore this from a backup, or delete it to start anew",
    ),
    Kind("trash/*/*"),
    # The daemon's own
    Kind(
        "index.sqlite",
        _index,
        "it is a cache, and is made again",
        lambda path: Index(Layout(path.parent)).discard(),
        is_in_use=True,
    ),
    Kind("spent.jsonl", partial(_lines, spent.Spent), "", spent.drop_damaged_lines, True),
    Kind(
        "events/*.jsonl",
        partial(_lines, SessionEvent),
        "readers pass over it, and the file expires within eight days",
    ),
    Kind("staged/.*.json", _json(Attachment), "that file must be attached again", set_aside),
    Kind("staged/*"),
    Kind("fleet/outbox/*.letter", check_letter, _BY_THE_DAEMON),
    Kind("fleet/outbox/tried"),
)
_SET_ASIDE = re.compile(r".*\.damaged|\..*\.tmp", re.DOTALL)
_WILDCARDS = {"*": "[^/]*", "{": "(?:", "}": ")", ",": "|"}


@functools.cache
def _patterns() -> list[tuple[re.Pattern[str], Kind]]:
    """A record has declared itself once its module is imported."""
    for module in declaring_modules():
        importlib.import_module(module)
    return [
        (re.compile("".join(_WILDCARDS.get(c) or re.escape(c) for c in kind.pattern)), kind)
        for kind in (*map(_kind_of_record, record_file.DECLARED), *KINDS)
    ]


def declaring_modules() -> Iterator[str]:
    """Any module of the store may declare a record, and of the daemon those named `…records`."""
    for package, pattern in (("store", "[!_]*.py"), ("supervisor", "*records.py")):
        top = Path(*importlib.import_module(f"longwatch.{package}").__path__)
        for path in top.rglob(pattern):
            yield ".".join(("longwatch", package, *path.relative_to(top).with_suffix("").parts))


def _kind_of_record(file: record_file.RecordFile[Any]) -> Kind:
    remedy = _BY_THE_DAEMON if file.mended_by == "daemon" else file.remedy
    mend = file.mend if file.mended_by == "fsck" else None
    return Kind(file.pattern, file.read, remedy, mend, file.is_in_use)


def kind_of(name: str) -> Kind | None:
    """`name` is a path within the state directory."""
    if _SET_ASIDE.fullmatch(name.rpartition("/")[2]):
        return Kind(name)
    return next((kind for pattern, kind in _patterns() if pattern.fullmatch(name)), None)


def walk(root: Path, folder: str = "") -> Iterator[tuple[str, Kind | None]]:
    """Each file with its kind, which is None for one that is none of ours."""
    for name in (folder + each for each in disk.list_names(root / folder)):
        if (kind := kind_of(name)) or not os.path.isdir(root / name):
            yield name, kind
        elif name.count("/") < 5:  # No kind lies deeper, and a link may lead in a circle.
            yield from walk(root, f"{name}/")


def check(layout: Layout, *, repair: bool, daemon_is_running: bool) -> Iterator[Finding]:
    yield from fsck.check(layout, repair=repair, daemon_is_running=daemon_is_running)
    for name, kind in walk(layout.root):
        if kind and (fault := _fault_of(layout.root / name, kind, daemon_is_running)):
            session_id = name.split("/")[1] if name.startswith(("sessions/", "archives/")) else ""
            yield fsck.attempt(session_id, fault, repair)


def _fault_of(path: Path, kind: Kind, daemon_is_running: bool) -> Fault | None:
    try:
        if kind.read:
            kind.read(path)
    except NewerFormatError as error:
        return Fault(str(error))
    except (StoreError, LongwatchError, OSError) as error:
        if not os.path.lexists(path):  # The daemon has removed it meanwhile.
            return None
        if kind.is_in_use and daemon_is_running:
            return Fault(str(error), note="shut the daemon down to repair it")
        return Fault(str(error), kind.mend and partial(kind.mend, path), kind.remedy)
    return None
