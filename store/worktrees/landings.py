"""The landing that is under way, and what a session's earlier ones left to remember."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from .. import record_file
from ..errors import StoreError
from ..layout import Layout
from ..record_file import RecordFile
from ..records import Moment
from .snapshots import Changes

# commit: the hooks run and the commit is made, which changes no branch
# move:   the base, and its checkout, move to the commit
# follow: the session's branch and files move to the commit
# tell:   the session's records, and its agent, learn of it
Step = Literal["commit", "move", "follow", "tell"]


class Intent(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """It is written before each step, so that the next daemon can finish or take back that step."""

    id: str  # It marks the landing's processes, and is the id of a message about a conflict.
    kind: Literal["land", "resolve", "pull_request"]
    step: Step
    branch: str  # This is the base's name, without `refs/heads/`.
    tip: str = ""  # The base was at this commit.
    commit: str = ""
    old_files: str = ""  # The worktree goes from this tree to the next.
    new_files: str = ""
    changes: Changes | None = None
    conflicts: tuple[str, ...] = ()
    explanation: str = ""  # This is what git said of the conflicts.
    # git was to write in this checkout, or in none if it is empty. Earlier releases did not say.
    checkout: str | None = None
    host: str = ""  # The base is this session's branch.
    notes: tuple[str, ...] = ()
    # The work goes up to this answer or check, and this undo. Earlier releases did not say.
    last_turn_id: str | None = None
    last_undo_id: str = ""
    began_at: Moment | None = None  # It has what guests in the worktree had done by then.
    entry_id: str = ""  # This entry of the merge queue asked for it.
    is_a_round: bool = False  # The queue, and not the landing, tells the agent of this merge.
    # For a pull request, the session's base becomes this ref and this commit.
    base: tuple[str, str] | None = None
    is_of_others: bool = False  # `tip` is what others have pushed to the session's branch.


class StoredClash(Struct, frozen=True):
    """A conflict with no markers. Each version is a mode and a blob, if it has the file."""

    path: str  # It can be any bytes, so it is written as in a URL.
    ours: tuple[str, str] | None
    theirs: tuple[str, str] | None
    left: tuple[str, str] | None


class Landings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    landed: Intent | None = None  # This is the last one.
    handed_over: Intent | None = None  # The agent was asked to resolve this conflict.
    pushed: str = (
        ""  # This commit was the last to be pushed for a pull request, or taken in from it.
    )
    approved: str = ""  # This commit has passed all that a push needs.
    of_others: str = ""  # This one has all that others have pushed, and no push may drop it.
    request_id: str = ""  # This is the last request for a pull request that had an id.
    answer: dict[str, object] = {}
    # A landing last brought the branch and the files to this commit. A backup restores this with
    # the files, while the branch stays where it is.
    reached: str = ""
    clashes: tuple[StoredClash, ...] = ()  # These arose when the worktree was made again.
    # git forgets HEAD's reflog with a worktree. These are its commits and messages, newest first.
    earlier_reflog: tuple[tuple[str, str], ...] = ()


class Copy(Struct, frozen=True):
    """A file that a project's `copy` brought, known only by digests."""

    name: str  # It starts at the session's directory.
    size: int
    digest: str
    pieces: tuple[str, ...] = ()  # These are of its lines and its long words.


class Copies(Struct, frozen=True):
    files: tuple[Copy, ...] = ()


_LOOK_FIRST = "look at the base, its checkout and `longwatch diff` before you land again"
INTENT = RecordFile(
    "sessions/*/landing.json", Intent, f"a landing was cut off, so {_LOOK_FIRST}", oldest=0
)
LANDINGS = RecordFile(
    "sessions/*/landed.json",
    Landings,
    f"what was last landed is forgotten, so {_LOOK_FIRST}",
    oldest=0,
)
COPIES = RecordFile(
    "sessions/*/copied.json",
    Copies,
    "which files `copy` brought is forgotten, so look at `diff` for secrets before you land again",
    oldest=0,
)


def read_intent(layout: Layout, session_id: str) -> Intent | None:
    return INTENT.find(layout.landing_intent(session_id))


def write_intent(layout: Layout, session_id: str, intent: Intent) -> None:
    INTENT.write(layout.landing_intent(session_id), intent)


def clear_intent(layout: Layout, session_id: str) -> None:
    record_file.remove(layout.landing_intent(session_id))


def read_landings(layout: Layout, session_id: str) -> Landings:
    return LANDINGS.find(layout.landings(session_id)) or Landings()


def write_landings(layout: Layout, session_id: str, landings: Landings) -> None:
    LANDINGS.write(layout.landings(session_id), landings)


def remember(layout: Layout, session_id: str, **facts: object) -> None:
    """Change these fields of its `Landings`."""
    write_landings(layout, session_id, replace(read_landings(layout, session_id), **facts))


def read_copies(layout: Layout, session_id: str) -> Copies:
    return COPIES.find(layout.copies(session_id)) or Copies()


def add_copies(layout: Layout, session_id: str, files: Collection[Copy]) -> None:
    if files:
        known = read_copies(layout, session_id).files
        COPIES.write(layout.copies(session_id), Copies(tuple(dict.fromkeys((*known, *files)))))


def sessions_to_recover(layout: Layout) -> list[str]:
    """Those whose landing was cut off, or that have a damaged record of one."""
    cut = layout.session_ids_with(layout.landing_intent("any").name)
    others = layout.session_ids_with(layout.landings("any").name)
    return [*cut, *(one for one in others if one not in cut and _is_damaged(layout, one))]


def _is_damaged(layout: Layout, session_id: str) -> bool:
    try:
        read_landings(layout, session_id), read_copies(layout, session_id)
    except StoreError:
        return True
    return False
