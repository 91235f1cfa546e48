"""Where everything lives under a state directory."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from . import disk
from .errors import InvalidIdError

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


def is_id(name: str) -> bool:
    return _ID.fullmatch(name) is not None


def check_id(name: str, what: str = "session id") -> str:
    if not is_id(name):
        raise InvalidIdError(
            f"{name[:140]!r} is not a valid {what}: use 1 to 128 letters, digits, dots, dashes "
            "and underscores, starting with a letter or digit"
        )
    return name


def _in_session(name: str) -> Callable[["Layout", str], Path]:
    """A method that takes a session's id, and gives the path of this name in its directory."""

    def path(self: "Layout", session_id: str) -> Path:
        return self._within(session_id, name)

    return path


class Layout:
    meta = _in_session("meta.json")
    agents = _in_session("agents.json")
    conversation = _in_session("conversation.jsonl")
    inflight = _in_session("inflight.jsonl")
    inbox = _in_session("inbox.jsonl")
    settled = _in_session("settled.jsonl")
    seal = _in_session("seal.json")
    # This empty file stands for a stop that the disk had no room to record.
    stop_mark = _in_session("stopped")
    outlines = _in_session("outlines")
    raw = _in_session("raw.jsonl")
    uploads = _in_session("uploads")
    blobs = _in_session("blobs")
    runs = _in_session("runs")
    checks = _in_session("checks")
    setups = _in_session("setup")
    # This has the home, the git directory and the network's files of a confined session.
    confined = _in_session("confined")
    # This repeats what `meta.json` says of the worktree, so that fsck can rebuild that.
    worktree_copy = _in_session("worktree.json")
    # This is there only while a landing is under way.
    landing_intent = _in_session("landing.json")
    landings = _in_session("landed.json")
    queue_entry = _in_session("queued.json")
    # The merge queue's setup or check runs from here, and the output of one that failed is kept.
    trial_runs = _in_session("trial")
    trial_log = _in_session("trial.log")
    copies = _in_session("copied.json")
    pull = _in_session("pull.json")
    # The first is there only while a review is under way.
    open_review = _in_session("reviewing.json")
    reviews = _in_session("reviews")
    # This has copies of the worktree's git index, which may be deleted at any time.
    index_cache = _in_session("index-cache")
    # This has the bytes that a repair took out of a file.
    removed = _in_session("removed")
    # This empty file is there from before a message or agent exists until after both are gone.
    unfinished_mark = _in_session("unfinished")
    # This is there while a repaired inbox has yet to be checked against the whole conversation.
    inbox_doubt_mark = _in_session("inbox-repaired")

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).absolute()
        self.sessions = self.root / "sessions"
        self.events = self.root / "events"
        self.spent = self.root / "spent.jsonl"
        self.archives, self.trash = self.root / "archives", self.root / "trash"
        self.trials = self.root / "trials"  # The merge queue checks work in these directories.
        self.staged = self.root / "staged"  # These uploads wait for a session to be made.
        # All unfinished uploads are in one place, so that a boot can clear them away.
        self.uploading = self.sessions / ".uploading"
        self._recent: tuple[str, dict[str, Path]] = "", {}  # Any thread may replace it, as a whole.

    def session_ids(self) -> list[str]:
        return [name for name in disk.list_names(self.sessions) if is_id(name)]

    def session(self, session_id: str) -> Path:
        return self._within(session_id, "")

    def _within(self, session_id: str, name: str) -> Path:
        """Making a `Path` costs more than a `stat` of it, so the last session's are kept."""
        known_id, paths = self._recent
        if known_id != session_id or not paths:
            paths = {"": self.sessions / check_id(session_id)}
            self._recent = session_id, paths
        if name not in paths:
            paths[name] = paths[""] / name
        return paths[name]

    @property
    def worktrees(self) -> Path:
        return self.root / "worktrees"

    def intake(self, key: str) -> Path:
        return self.root / "forges" / f"{key}.json"

    def worktree(self, session_id: str) -> Path:
        return self.worktrees / check_id(session_id)

    def archive(self, session_id: str) -> Path:
        return self.archives / check_id(session_id)

    def workspace(self, session_id: str) -> Path:
        return self.session(session_id) / "files" / "workspace.json"

    def turn_files(self, session_id: str, number: int) -> Path:
        return self.session(session_id) / "files" / f"turn-{number}.json"

    def unfinished_session_ids(self) -> list[str]:
        """The sessions that a boot must look at."""
        return self.session_ids_with("unfinished", "inflight.jsonl")

    def session_ids_with(self, *names: str) -> list[str]:
        """The sessions that have any of these files. It opens none, and builds no `Path`."""
        root, every = os.fspath(self.sessions), self.session_ids()
        found = {k for name in names for k in every if os.access(f"{root}/{k}/{name}", os.F_OK)}
        return sorted(found)
