"""A request to land, and what the session's own records add to it."""

import contextlib
from typing import Annotated

import msgspec

from longwatch.store import ConversationTurn, Layout, catalog, history, setbacks
from longwatch.store.errors import StoreError
from longwatch.store.records import as_moment
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.landings import Intent
from longwatch.store.worktrees.snapshots import find_turn, read_workspace

from ...config.keys import Config
from ...errors import BadRequestError
from ...sessions.project_folders import project_folders
from ...wording.text import one_line
from ...workspaces.conflicts import Side
from ...workspaces.copied_secrets import Copied
from ...workspaces.landing_terms import Checked, Wish
from .. import schemas
from ..sessions import guests, summaries

MAX_MESSAGE_CHARS = 60_000
MAX_CAUSE_CHARS = 300
PUSHED = "pushed-"  # The id of the notice of a push starts so. That work has not landed yet.
_UP_TO = "-up-to-"


class LandRequest(schemas.Request, frozen=True, kw_only=True):
    # The session's title is the default.
    message: Annotated[str, msgspec.Meta(max_length=MAX_MESSAGE_CHARS)] | None = None
    onto: schemas.Label | None = None  # The session's base is the default.
    merge: bool = False
    resolve: bool = False
    pr: bool = False
    force: bool = False  # It passes over all that the error `needs_force` names.
    keep: dict[str, Side] | None = None  # It has a side for each conflict with no markers.
    id: schemas.Label | None = None  # Repeating the last landing's id gives its answer again.
    if_tree: schemas.Label | None = None  # It is refused unless the files are this tree.


def check(request: LandRequest) -> None:
    if request.pr and (request.merge or request.resolve):
        raise BadRequestError("a pull request is merged on GitHub, so it takes no merge or resolve")
    if request.keep and request.resolve:
        raise BadRequestError("resolve lands nothing, so say what to keep when you land after it")
    if request.message is not None and not request.message.strip():
        raise BadRequestError("the commit message is empty")
    if "\0" in (request.message or ""):
        raise BadRequestError("a commit message cannot hold a NUL character")


def wish(config: Config, session_id: str, request: LandRequest) -> Wish:
    """It blocks."""
    layout, message = Layout(config.state_dir), request.message
    if not message:
        summary = summaries.stored_summary(layout, session_id)
        message = (summary and summary.title) or f"Land session {session_id}"
    meta = catalog.read_meta(layout, session_id)
    project = config.projects.get(meta.project)
    folders = project_folders(config, session_id, meta)
    failures, checked = _verdict(layout, session_id, _unlanded(layout, session_id))
    failures += _failures_of_guests(layout, session_id, meta)
    turns = (line.record for line in history.skim(layout, session_id))
    return Wish(
        message.strip(),
        onto=request.onto or "",
        keeps_commits=request.merge,
        resolves=request.resolve,
        force=request.force,
        keep=request.keep or {},
        if_tree=request.if_tree,
        copied=Copied(*folders, project.copy if project else None),
        checked=checked,
        failures=failures,
        last_turn_id=next((turn.id for turn in turns if turn.outcome), ""),
    )


def notice_id(intent: Intent) -> str:
    """A landing that was cut off is announced after later turns, so its notice names its last.

    That is in the conversation, so a fork knows it too.
    """
    return intent.id if intent.last_turn_id is None else f"{intent.id}{_UP_TO}{intent.last_turn_id}"


def last_check(layout: Layout, session_id: str) -> schemas.NewUntil | None:
    """The check that the work which has not landed was last given. It blocks."""
    turns = _unlanded(layout, session_id)
    if not (until := next((turn.until for turn in turns if turn.until), None)):
        return None
    return schemas.NewUntil(command=until.command, rounds=until.rounds, timeout=until.timeout)


def _failures_of_guests(layout: Layout, host_id: str, meta: catalog.Meta) -> list[str]:
    """What another session wrote in the worktree lands with the host's own work."""
    landed, found = landings.read_landings(layout, host_id).landed, list[str]()
    since = as_moment((landed and landed.began_at) or meta.created_at)
    for guest in guests.active_since(layout, host_id, since):
        with contextlib.suppress(StoreError):  # It may have been removed meanwhile.
            turns = [turn for turn in _unlanded(layout, guest) if as_moment(turn.ts) > since]
            failures, _ = _verdict(layout, guest, turns)
            found += (f"in session {guest}, which shares the worktree, {one}" for one in failures)
    return found


def _verdict(
    layout: Layout, session_id: str, turns: list[ConversationTurn]
) -> tuple[list[str], Checked | None]:
    """How the work went wrong, and its check if that passed. A later answer mends no check."""
    failures = []
    if turns and (setback := setbacks.stored(layout, session_id)):
        ending = "failed" if setback.status == "failed" else "was interrupted"
        cause = f": {one_line(setback.cause, MAX_CAUSE_CHARS)}" * bool(setback.cause)
        failures.append(f"the last work {ending}{cause}")
    asked = [turn for turn in turns if turn.until]
    if not asked or not (until := asked[0].until):
        return failures, None
    if not (asked[0].check and asked[0].check.outcome == "passed"):
        if not (failures and asked[0] is turns[0]):
            failures.append(f"the last check, `{one_line(until.command, 200)}`, did not pass")
        return failures, None
    answer_id = next((turn.id for turn in asked if turn.role == "assistant"), "")
    recorded = find_turn(layout, session_id, answer_id)
    workspace = read_workspace(layout, session_id)
    trees = [recorded.after.tree] if recorded and recorded.after else []
    if workspace.checked_id == answer_id and workspace.checked_tree:
        trees.append(workspace.checked_tree)  # The check may have formatted the files.
    return failures, Checked(until.command, trees)


def _unlanded(layout: Layout, session_id: str) -> list[ConversationTurn]:
    """Since the last landing: the newest outcome, and then the newest check with its answer."""
    found: list[ConversationTurn] = []
    landed = set[str]()
    for turn in (line.record for line in history.skim(layout, session_id)):
        if turn.notice == "landed" and not turn.id.startswith(PUSHED):
            landed.add(turn.id.rpartition(_UP_TO)[2])  # An older notice names only itself.
        if turn.id in landed:
            break
        if turn.outcome and (turn.until or not found):
            found.append(turn)
            if turn.until and turn.role == "assistant":
                break
    return found
