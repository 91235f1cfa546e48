"""What `longwatch.client` gives of a session's files. Each is made from the API's JSON here."""

from dataclasses import dataclass
from typing import Literal

from ..wording.stage_facts import Stage
from .patches import exact_patch
from .results import Changes, Message, as_changes
from .transport import Json


@dataclass(frozen=True, kw_only=True)
class ChangedFile:
    path: str  # It starts at the top of the repository.
    old_path: str | None  # Only a renamed file has one.
    status: Literal["added", "deleted", "modified", "renamed", "type_changed"]
    is_binary: bool
    added: int
    removed: int
    is_cut: bool  # Its part of the patch is over a limit, and is left out.


@dataclass(frozen=True, kw_only=True)
class Diff:
    changes: Changes
    files: tuple[ChangedFile, ...]
    patch: bytes  # `git apply` takes it.
    notes: tuple[str, ...]  # These are for a person, such as that a file is not shown.


@dataclass(frozen=True, kw_only=True)
class Undone:
    changes: Changes  # It has no files if there was nothing to undo.
    kept: tuple[str, ...]  # These differ, but no snapshot holds them, so they stay.


@dataclass(frozen=True, kw_only=True)
class Landing:
    outcome: Literal[
        "landed", "already_landed", "nothing", "conflict", "resolving", "pushed", "queued"
    ]
    branch: str  # The work has landed on this one, or is meant for it.
    commit: str | None
    changes: Changes | None
    conflicts: tuple[str, ...]
    choices: tuple[str, ...]  # These conflicts have no markers, so `keep` must name a side.
    resolving: Message | None  # This asks the agent to resolve the conflict.
    pull_request: str | None
    notes: tuple[str, ...]  # These are for a person, such as that a hook changed a file.

    @property
    def ok(self) -> bool:
        return self.outcome not in ("conflict", "resolving", "queued")


@dataclass(frozen=True, kw_only=True)
class QueueEntry:
    session: str
    branch: str
    place: int | None  # This is its number in the line, if it has one yet.
    stage: Stage
    detail: str


def as_queue_entry(entry: Json) -> QueueEntry:
    return QueueEntry(
        **{key: entry[key] for key in ("session", "place", "stage")},
        **{key: entry["landing"][key] for key in ("branch", "detail")},
    )


def as_diff(change_set: Json) -> Diff:
    files = change_set["files"]
    keys = ("path", "old_path", "status", "is_binary", "added", "removed", "is_cut")
    return Diff(
        changes=as_changes(change_set["totals"]),
        files=tuple(ChangedFile(**{key: file[key] for key in keys}) for file in files),
        patch=b"".join(map(exact_patch, files)),
        notes=tuple(change_set["notes"]),
    )


def as_undone(undone: Json) -> Undone:
    return Undone(changes=as_changes(undone["changes"]), kept=tuple(undone["kept"]))


def as_landing(session: str, landed: Json) -> Landing:
    return Landing(
        **{key: landed[key] for key in ("outcome", "branch", "commit", "pull_request")},
        changes=landed["changes"] and as_changes(landed["changes"]),
        conflicts=tuple(landed["conflicts"]),
        choices=tuple(choice["path"] for choice in landed["choices"]),
        notes=tuple(landed["notes"]),
        resolving=landed["message_id"] and Message(session, landed["message_id"]),
    )
