"""`queued.json`: a session's entry in the merge queue of its base, and how the last one ended."""

import contextlib
from typing import Literal

from msgspec import Struct

from ..errors import StoreError
from ..layout import Layout
from ..record_file import RecordFile
from ..records import Moment

# awaiting: its work has yet to pass, or other sessions must land first
# in_line:  it is checked, and lands when those ahead of it have
# rejected: it failed, and whose fault that is has yet to be settled
# parked:   it cannot go on until something else changes
# ended:    it has landed, or was refused or cancelled
State = Literal["awaiting", "in_line", "rejected", "parked", "ended"]
Mendable = Literal["conflict", "setup", "hook", "check"]  # The agent can mend these.
Passing = Literal["obstacle", "red_base", "blocked"]  # These are not the work's, and may go away.
FaultKind = Literal[Mendable, Passing, "work", "refusal", "cancelled"]
Step = Literal["checkout", "setup", "hooks", "check", "over"]


class Terms(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What was asked for."""

    message: str = ""
    keeps_commits: bool = False
    resolves: bool = False
    force: bool = False
    keep: dict[str, Literal["session", "base"]] = {}
    if_tree: str | None = None
    rounds: int = 0  # It may go back to the agent so often. With none, it waits for nothing either.
    stands: bool = False  # The consent also holds for the session's later work.


class Fault(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: FaultKind
    text: str  # Its first paragraph says what is wrong, and any other is a command's output.
    code: str = "conflict"  # This is the code of the error that tells of it.
    tip: str = ""  # The base was at this commit,
    tip_tree: str = ""  # with these files,
    gate: str = ""  # and this names the check and the setup of that time.
    paths: tuple[str, ...] = ()


class Trial(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One run of the setup, the hooks and the check on what the base would be."""

    id: str
    gate: str
    parent: str  # This commit stands for the base, with all that is ahead in the line,
    parent_tree: str
    given_tree: str  # and this tree has the entry's work on top of it.
    given_message: str
    is_of_base: bool = False  # It has none of the entry's work, and no hooks run.
    directory: str = ""
    step: Step = "checkout"
    # The hooks may make these differ from what was given.
    commit: str
    tree: str
    message: bytes
    fault: Fault | None = None


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    repository: str  # This is the directory that all worktrees of the repository share.
    branch: str
    host: str = ""  # The branch is this session's.
    terms: Terms
    state: State
    asked_at: Moment
    since: Moment  # It came into its state then, which also orders the line.
    message_ids: tuple[str, ...] = ()  # These messages gave the consent.
    waits_for: tuple[str, ...] = ()  # These sessions land first.
    last_turn_id: str = ""  # The work goes up to this answer or check.
    tree: str = ""  # These are the files that a person meant.
    round: int = 0  # It has gone back to the agent so often.
    reviews: tuple[str, ...] = ()  # It has asked for these, which may be as many as its rounds.
    began_red: bool = False  # The work began on a base that fails the gate, so only a trial counts.
    owed_message: str = ""  # The message of this round has this id, and is not yet accepted.
    trial: Trial | None = None
    passed: tuple[str, ...] = ()  # Each names a tree together with a check that passed on it.
    fault: Fault | None = None
    answer: dict[str, object] | None = None
    told: str = ""  # This names the news that a person was last given.

    @property
    def is_open(self) -> bool:
        return self.state != "ended"

    @property
    def is_patient(self) -> bool:
        """Whether it sees itself through, where another would be refused."""
        return self.terms.rounds > 0

    @property
    def headline(self) -> str:
        return self.fault.text.partition("\n\n")[0] if self.fault else ""

    @property
    def is_under_way(self) -> bool:
        """Whether it will land or fail with no word from a person."""
        if self.state == "parked":
            return bool(self.fault and self.fault.kind == "obstacle")
        return self.is_open


ENTRY = RecordFile(
    "sessions/*/queued.json",
    Entry,
    "the session is no longer in the merge queue, so land it again",
    has_checksum=True,
    is_in_use=True,
)


def read_entry(layout: Layout, session_id: str) -> Entry | None:
    """One that cannot be read counts as none here. The queue reports it when the daemon starts."""
    with contextlib.suppress(StoreError, OSError):
        return ENTRY.find(layout.queue_entry(session_id))
    return None
