"""Whether what changed in a worktree during a check or a setup is that command's. It all blocks."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from longwatch.store import ConversationTurn, Layout, history
from longwatch.store.runs import RunDirectory

from ..processes import strays
from ..processes.process import readable_record

STORING_SECONDS = 5  # A result is stored this long after its check was timed, at most.


def ended_at(runs: Iterable[RunDirectory]) -> int | None:
    """Just after the last of them wrote its exit status, which may be long before anyone looks."""
    times = []
    for run in runs:
        with contextlib.suppress(OSError):
            if run.status.read_bytes().strip():
                times.append(run.status.stat().st_mtime_ns + 1)
    return max(times, default=None)


def time_of_check(
    layout: Layout, session_id: str, answer: ConversationTurn, ended_ns: int | None
) -> range:
    """The nanoseconds in which only this answer's check was writing files."""
    last = history.last_outcome(layout, session_id)
    if not (last and last.record.check) or _had_company(layout, session_id, answer):
        return range(0)
    stored = last.record.ts.timestamp()
    start = stored - last.record.check.seconds - STORING_SECONDS
    return range(int(start * 1e9), ended_ns or int(stored * 1e9))


def _had_company(layout: Layout, session_id: str, answer: ConversationTurn) -> bool:
    """Whether another session has worked in this one's worktree since that answer."""
    top = layout.worktree(session_id).resolve()
    for run in strays.find_runs(layout.sessions):
        other, record = run.path.parent.parent.name, readable_record(run)
        cwd = record.options.cwd if record else None
        if other != session_id and cwd and Path(cwd).resolve().is_relative_to(top):
            last = history.last_answer(layout, other)
            if layout.inflight(other).exists() or (last and last.ts >= answer.ts):
                return True
    return False
