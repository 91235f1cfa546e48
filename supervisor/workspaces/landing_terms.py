"""What a landing is asked to do, and what comes of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from longwatch.store.worktrees.queue_entries import Trial
from longwatch.store.worktrees.snapshots import Changes

from ..errors import ConflictError
from .conflicts import Choice, Side
from .copied_secrets import Copied

Outcome = Literal[
    "landed", "already_landed", "nothing", "conflict", "resolving", "pushed", "queued"
]


class NeedsForceError(ConflictError):
    """It names every reason at once, so that forcing passes over none that was not read."""

    code = "needs_force"

    @classmethod
    def of(cls, reasons: Sequence[str]) -> "NeedsForceError":
        lines = (f"- {reason}" for reason in reasons)
        return cls("\n".join(["nothing was landed, since this needs --force:", *lines]))


class Checked(NamedTuple):
    """The session's last check, which passed."""

    command: str
    trees: Sequence[str]  # It ran on these files. There are none if they were not recorded.


class Wish(NamedTuple):
    message: str  # With none, it comes from the agent's commits, the `summary` or the files.
    summary: str = ""
    onto: str = ""
    keeps_commits: bool = False
    resolves: bool = False
    force: bool = False
    keep: Mapping[str, Side] = {}
    if_tree: str | None = None
    copied: Copied | None = None
    checked: Checked | None = None
    failures: Sequence[str] = ()  # These say how the work went wrong.
    objections: Callable[[str], list[str]] = lambda tree: []  # Reviews have these to a tree.
    running: Sequence[str] = ()  # These name what may still be writing files.
    host: str = ""  # The branch to land on is this session's.
    last_turn_id: str = ""  # The work goes up to this answer or check.
    # The rest is from the merge queue.
    entry_id: str = ""
    is_first: bool = True  # Nothing is ahead of it, so the base may move.
    gate: str = ""  # This command must have passed on the tree that the base is to have.
    is_projects_gate: bool = False
    has_passed: Callable[[str], bool] = lambda tree: False
    await_review: Callable[[str], None] = lambda tree: None  # It raises if a review is to come.
    trial: Trial | None = None  # This one has passed.


class Landed(Struct, frozen=True, kw_only=True):
    """What came of a request to land."""

    outcome: Outcome
    branch: str  # The work has landed on this one, or is meant for it.
    commit: str | None = None
    changes: Changes | None = None
    conflicts: tuple[str, ...] = ()
    choices: tuple[Choice, ...] = ()  # These conflicts have no markers, and need `keep`.
    has_markers: bool = False  # The conflict was handed to the agent, and is still in the files.
    message_id: str | None = None  # This message asks the agent to resolve the conflict.
    pull_request: str | None = None  # This is its address.
    is_new_pull_request: bool = False
    notes: tuple[str, ...] = ()  # These are for a person, such as that a hook rewrote a file.
    detail: str = ""  # While it is queued, this says what goes on.
    needs_person: bool = False  # It is queued, and waits for something that only a person can do.
