"""A session's turns since its last landing, and what they say of its work."""

from collections.abc import Iterator

from longwatch.store import ConversationTurn, Layout, history, setbacks
from longwatch.store.worktrees.landings import Intent
from longwatch.store.worktrees.snapshots import find_turn, read_workspace

from ...wording.text import one_line
from ...workspaces.landing_terms import Checked

MAX_CAUSE_CHARS = 300
PUSHED = "pushed-"  # The id of the notice of a push starts so. That work has not landed yet.
_UP_TO = "-up-to-"


def failures_of(layout: Layout, session_id: str) -> list[str]:
    """How the work that has not landed went wrong. It blocks."""
    return verdict(layout, session_id, outcomes(layout, session_id))[0]


def verdict(
    layout: Layout, session_id: str, turns: list[ConversationTurn]
) -> tuple[list[str], Checked | None]:
    """How the work went wrong, and its check if that passed. A later answer mends no check."""
    failures = []
    if turns and (setback := setbacks.stored(layout, session_id)):
        ending = "failed" if setback.status == "failed" else "was interrupted"
        cause = f": {one_line(setback.cause, MAX_CAUSE_CHARS)}" * bool(setback.cause)
        failures.append(f"the last work {ending}{cause}")
    elif turns and met_full_disk(layout, session_id):
        failures.append("a command of the last turn met a full disk, so a file may be cut short")
    asked = [turn for turn in turns if turn.checked_command]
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


def met_full_disk(layout: Layout, session_id: str) -> bool:
    """No base is to blame for that, and no check that passes makes up for it."""
    return bool((answer := history.last_answer(layout, session_id)) and answer.met_full_disk)


def outcomes(layout: Layout, session_id: str) -> list[ConversationTurn]:
    """Since the last landing: the newest outcome, and then the newest check with its answer."""
    found: list[ConversationTurn] = []
    for turn in since_landing(layout, session_id):
        if turn.outcome and (turn.checked_command or not found):
            found.append(turn)
            if turn.checked_command and turn.role == "assistant":
                break
    return found


def since_landing(layout: Layout, session_id: str) -> Iterator[ConversationTurn]:
    """The newest comes first."""
    landed = set[str]()
    for turn in (line.record for line in history.skim(layout, session_id)):
        if turn.notice == "landed" and not turn.id.startswith(PUSHED):
            landed.add(turn.id.rpartition(_UP_TO)[2])  # An older notice names only itself.
        if turn.id in landed:
            return
        yield turn


def notice_id(intent: Intent) -> str:
    """A landing that was cut off is announced after later turns, so its notice names its last.

    That is in the conversation, so a fork knows it too.
    """
    return intent.id if intent.last_turn_id is None else f"{intent.id}{_UP_TO}{intent.last_turn_id}"
