"""`pull.json`: a session's pull request, and the issue that it is for. And `forges/`."""

import contextlib
from typing import Any, Literal

from msgspec import Struct

from .errors import StoreError
from .layout import Layout
from .record_file import RecordFile
from .records import Moment

# working: an issue is being worked on, and has no pull request yet
# stopped: its issue was closed or lost its label, or its session was archived
State = Literal["working", "open", "merged", "closed", "stopped"]
Ci = Literal["none", "pending", "green", "red"]
Approval = Literal["none", "approved", "changes_requested"]


class Place(Struct, frozen=True, kw_only=True):
    """A repository on a forge."""

    type: Literal["github", "gitea"]
    url: str
    repo: str  # This is OWNER/NAME.
    token_file: str = ""  # With none, `gh` gives the token.


class Route(Struct, frozen=True, kw_only=True):
    """The way from a checkout to a pull request."""

    place: Place
    remote: str
    base: str  # This is the branch's name there.
    push_remote: str
    head_repo: str  # The branch is pushed to this one, which may be a fork.
    branch: str = ""


class Round(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One message to the agent, the push of its changes, and the posting of its answer."""

    id: str  # This is the message's id too.
    # For the last two, the base or others' commits are first merged into its files.
    kind: Literal["task", "ci", "feedback", "base", "branch"]
    step: Literal["owed", "sent", "pushed"] = "owed"
    after: str = ""  # This was the last answer or check when it began.
    text: str = ""
    until: dict[str, Any] | None = None
    answer_on: int = 0  # The answer goes to this issue or pull request, if to any.
    commit: str = ""  # This was pushed, unless nothing had changed.


class Take(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One giving of an issue to longwatch, with its text at that time."""

    id: str
    issue: int
    title: str
    text: str = ""
    added: str = ""  # This names what a person has added to it.
    host: str = "own"  # This host has claimed it under this name.
    label: str = ""  # The work stops if this comes off.
    count: int = 1  # It has had the label so often.
    at: Moment | None = None
    is_doubted: bool = False  # A stranger may have edited it since then.


class Pull(Struct, frozen=True, kw_only=True, omit_defaults=True):
    route: Route
    state: State
    id: str
    changed_at: Moment
    take: Take | None = None  # With one, all work that passes is pushed unasked.
    # The forge last said this of it.
    number: int = 0
    url: str = ""
    is_draft: bool = False
    ci: Ci = "none"
    review: Approval = "none"
    merge_commit: str = ""
    merge_refusal: str = ""
    is_left_open: bool = False  # Its work is in the base, but the forge has not noticed.
    # We have done this about it.
    head: str = ""  # This commit was last pushed or taken in,
    files: str = ""  # and the session then had this tree.
    heard: tuple[str, ...] = ()  # These comments and reviews have been dealt with,
    red_heard: tuple[str, ...] = ()  # and so has the CI of these commits.
    skips_earlier: bool = False  # It was there before, and what was said until then is not news.
    rounds: int = 0
    round: Round | None = None
    earlier: tuple[int, ...] = ()  # The session had these pull requests before.
    # A person is told this.
    fault: str = ""  # This is why it needs one, or why it has ended.
    why: str = ""  # The forge is told only this much of it.
    refused: str = ""  # This names the work that could not be pushed,
    refusal: str = ""  # and this says why.
    settled_turn: str = ""  # All that follows from this answer or check is done.
    told: tuple[str, ...] = ()
    status_id: int = 0
    status_key: str = ""  # This names what the issue's status comment says.
    is_tidied: bool = False

    @property
    def is_followed(self) -> bool:
        return self.state in ("working", "open")

    @property
    def pushes_next(self) -> bool:
        """Whether the work that the session is doing is pushed once it has passed."""
        return self.is_followed and bool(self.take or self.round)


class Intake(Struct, frozen=True, kw_only=True):
    """The labelled issues of one project that wait for room."""

    host: str  # Other hosts tell our claims from theirs by this.
    waiting: tuple[Take, ...] = ()


PULL = RecordFile(
    "sessions/*/pull.json",
    Pull,
    "its pull request is no longer followed, until `land --pr` is run again",
    has_checksum=True,
    is_in_use=True,
)
INTAKE = RecordFile(
    "forges/*.json",
    Intake,
    "an issue that was claimed and not begun needs its label again",
    has_checksum=True,
    is_in_use=True,
)


def read_pull(layout: Layout, session_id: str) -> Pull | None:
    """One that cannot be read counts as none here. It is reported when the daemon starts."""
    with contextlib.suppress(StoreError, OSError):
        return PULL.find(layout.pull(session_id))
    return None
