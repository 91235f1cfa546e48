"""The words of a report, for the terminal and for a notice, from the API's JSON."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import groupby
from typing import Any

from . import pause_facts
from .stage_facts import Stage
from .text import one_line

Json = dict[str, Any]

ORDER: tuple[Stage, ...] = (
    "needs you",
    "failed",
    "ready",
    "blocked",
    "paused",
    "in review",
    "queued to land",
    "working",
    "landed",
    "no changes",
)
_COMMANDS = {"decide": "approve", "resume": "resume", "retry": "retry", "review": "diff"}


def headline(counts: Mapping[Stage, int]) -> str:
    words: dict[Stage, str] = {"needs you": "need you"} if counts.get("needs you", 0) > 1 else {}
    parts = (f"{counts[each]:,} {words.get(each, each)}" for each in ORDER if counts.get(each))
    return ", ".join(parts) or "nothing has happened"


def heading(report: Json) -> list[str]:
    start = pause_facts.when(datetime.fromisoformat(report["since"]))
    return [f"Since {start}: {report['headline']}", report["cost"].capitalize()]


def lines(report: Json, most: int) -> Iterator[str]:
    """Each stage lists at most so many tasks."""
    for stage, group in groupby(report["tasks"], lambda task: task["stage"]):
        tasks = [*group]
        yield from ("", stage.capitalize())
        for task in tasks[:most]:
            where = ", ".join(filter(None, (task["project"], task["session"])))
            yield f"  {one_line(task['title'], 80)} ({one_line(where, 200)})"
            yield from (f"    {one_line(text, 400)}" for text in _more(task) if text)
        if len(tasks) > most:
            yield f"  …and {len(tasks) - most:,} more"
    yield from ("", report["gap"]) * bool(report["gap"])


def _more(task: Json) -> tuple[str, ...]:
    command = task["action"] and f"longwatch {_COMMANDS.get(task['action'], 'show')}"
    return task["detail"], task["pull_url"], f"→ {command} {task['session']}" if command else ""
