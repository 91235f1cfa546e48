"""An answer's number, and what it changed in the files. Everything here blocks."""

from longwatch.store import Layout, history
from longwatch.store.worktrees.snapshots import Changes, read_turn

from ...errors import MissingError
from ..schemas import Turn, TurnPlace


def number_answers(layout: Layout, session_id: str, turns: list[Turn], before: int) -> None:
    """The turns are the oldest first, and follow `before` answers."""
    answers = (turn for turn in turns if turn.role == "assistant")
    for number, turn in enumerate(answers, before + 1):
        turn.number, turn.changes = number, _changes(layout, session_id, number, turn.id)


def find_turn(layout: Layout, session_id: str, turn_id: str, end: int) -> TurnPlace:
    """It looks at the newest first."""
    lines = history.skim(layout, session_id, end)
    if not (line := next((line for line in lines if line.record.id == turn_id), None)):
        raise MissingError(f"session {session_id} has no finished turn {turn_id[:60]!r}")
    place = TurnPlace(id=turn_id, cursor=str(line.start))
    if line.record.role == "assistant":
        place.number = history.count_answers(layout, session_id, line.end)
        place.changes = _changes(layout, session_id, place.number, turn_id)
    return place


def _changes(layout: Layout, session_id: str, number: int, turn_id: str) -> Changes | None:
    files = read_turn(layout, session_id, number)
    return files.changes if files and files.turn_id == turn_id else None
