"""Whether what changed in a worktree during a check or a setup is that command's. It all blocks."""

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path

from longwatch.store import ConversationTurn, Layout, history
from longwatch.store.runs import RunDirectory

from ..processes import strays
from ..processes.process import readable_record


def ended_at(runs: Iterable[RunDirectory]) -> int | None:
    """When the last of them wrote its exit status, which may be long before a daemon looks."""
    times = []
    for run in runs:
        with contextlib.suppress(OSError):
            if run.status.read_bytes().strip():
                times.append(run.status.stat().st_mtime_ns)
    return max(times, default=None)


def check_ended_at(layout: Layout, session_id: str) -> int:
    last = history.last_outcome(layout, session_id)
    return int(last.record.ts.timestamp() * 1e9) if last else time.time_ns()


def had_company(layout: Layout, session_id: str, answer: ConversationTurn) -> bool:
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
