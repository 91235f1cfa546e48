"""Where everything lives under a state directory."""

import os
import re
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


class Layout:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).absolute()
        self.sessions = self.root / "sessions"
        self.events = self.root / "events"
        self.spent = self.root / "spent.jsonl"
        self.archives, self.trash = self.root / "archives", self.root / "trash"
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

    def meta(self, session_id: str) -> Path:
        return self._within(session_id, "meta.json")

    def agents(self, session_id: str) -> Path:
        return self._within(session_id, "agents.json")

    def conversation(self, session_id: str) -> Path:
        return self._within(session_id, "conversation.jsonl")

    def inflight(self, session_id: str) -> Path:
        return self._within(session_id, "inflight.jsonl")

    def inbox(self, session_id: str) -> Path:
        return self._within(session_id, "inbox.jsonl")

    def settled(self, session_id: str) -> Path:
        return self._within(session_id, "settled.jsonl")

    def seal(self, session_id: str) -> Path:
        return self._within(session_id, "seal.json")

    def outlines(self, session_id: str) -> Path:
        return self._within(session_id, "outlines")

    def raw(self, session_id: str) -> Path:
        return self._within(session_id, "raw.jsonl")

    def uploads(self, session_id: str) -> Path:
        return self._within(session_id, "uploads")

    def blobs(self, session_id: str) -> Path:
        return self._within(session_id, "blobs")

    def runs(self, session_id: str) -> Path:
        return self._within(session_id, "runs")

    def checks(self, session_id: str) -> Path:
        return self._within(session_id, "checks")

    def setups(self, session_id: str) -> Path:
        return self._within(session_id, "setup")

    @property
    def worktrees(self) -> Path:
        return self.root / "worktrees"

    def worktree(self, session_id: str) -> Path:
        return self.worktrees / check_id(session_id)

    def archive(self, session_id: str) -> Path:
        return self.archives / check_id(session_id)

    def worktree_copy(self, session_id: str) -> Path:
        """A copy of what `meta.json` says of the worktree, from which fsck can rebuild that."""
        return self._within(session_id, "worktree.json")

    def workspace(self, session_id: str) -> Path:
        return self.session(session_id) / "files" / "workspace.json"

    def turn_files(self, session_id: str, number: int) -> Path:
        return self.session(session_id) / "files" / f"turn-{number}.json"

    def landing_intent(self, session_id: str) -> Path:
        """It is there only while a landing is under way."""
        return self._within(session_id, "landing.json")

    def landings(self, session_id: str) -> Path:
        return self._within(session_id, "landed.json")

    def copies(self, session_id: str) -> Path:
        return self._within(session_id, "copied.json")

    def index_cache(self, session_id: str) -> Path:
        """Copies of the worktree's git index, which may be deleted at any time."""
        return self._within(session_id, "index-cache")

    def removed(self, session_id: str) -> Path:
        """Bytes that a repair took out of a file."""
        return self._within(session_id, "removed")

    def unfinished_mark(self, session_id: str) -> Path:
        """An empty file, there from before a message or agent exists until after both are gone."""
        return self._within(session_id, "unfinished")

    def inbox_doubt_mark(self, session_id: str) -> Path:
        """There while a repaired inbox has yet to be checked against the whole conversation."""
        return self._within(session_id, "inbox-repaired")

    def unfinished_session_ids(self) -> list[str]:
        """The sessions that a boot must look at."""
        return self.session_ids_with("unfinished", "inflight.jsonl")

    def session_ids_with(self, *names: str) -> list[str]:
        """The sessions that have any of these files. It opens none, and builds no `Path`."""
        root, every = os.fspath(self.sessions), self.session_ids()
        found = {k for name in names for k in every if os.access(f"{root}/{k}/{name}", os.F_OK)}
        return sorted(found)
