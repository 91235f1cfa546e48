"""`confined/git.json`: how a confined session's own git directory stood to the real one."""

from msgspec import Struct

from ..record_file import RecordFile


class Synced(Struct, frozen=True, kw_only=True, omit_defaults=True):
    checkout: str
    # The private side had this HEAD and this staged tree.
    ref: str = ""
    head: str = ""
    tree: str = ""
    has_conflicts: bool = False
    fingerprint: str = ""  # It changes when git writes there.
    is_due: bool = False  # We wrote there ourselves, so the fingerprint proves nothing.
    is_owed: bool = False  # What it has could not be taken in yet.
    # The real side had these.
    real_ref: str = ""
    real_head: str = ""
    real_index: str = ""
    refs: dict[str, str] = {}  # Where an update has failed, this has what the ref was left at.
    sent: dict[str, tuple[str, ...]] = {}  # An update that was cut off may have put these there.
    settings: str = ""
    # HEAD was last handed out on this branch and at this commit, which the agent cannot take away.
    branch: str = ""
    floor: str = ""
    put: str = ""  # We last put this commit on that branch. Any other is the user's.
    taken: tuple[str, ...] = ()  # A real branch has had each of these commits of the agent's.
    offered: tuple[str, ...] = ()  # We handed these out, and a failed update may have left them.
    others: dict[str, str] = {}  # These private refs have commits that the repository lacks.
    left_behind: tuple[str, ...] = ()  # This says in words all that was not taken in.


FILE = RecordFile(
    "sessions/*/confined/git.json", Synced, "it is made again when the session next starts"
)
