"""What `longwatch.client` gives of a report."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ..wording.stage_facts import Stage
from .results import Changes, as_changes
from .transport import Json


@dataclass(frozen=True, kw_only=True)
class Task:
    session: str
    title: str
    project: str
    stage: Stage
    detail: str  # This says why it is at that stage, or until when.
    action: Literal["decide", "resume", "retry", "review", "open"] | None
    changes: Changes | None
    after: tuple[str, ...]
    pull_url: str


@dataclass(frozen=True, kw_only=True)
class Report:
    since: datetime
    headline: str
    cost: str
    tasks: tuple[Task, ...]  # They are by stage, with what needs a person first.
    is_partial: bool
    silent: dict[str, str]  # By host, this says why nothing is known of it.


def as_report(report: Json) -> Report:
    return Report(
        since=datetime.fromisoformat(report["since"]),
        tasks=tuple(map(_as_task, report["tasks"])),
        silent=report.get("silent", {}),
        **{name: report[name] for name in ("headline", "cost", "is_partial")},
    )


def _as_task(task: Json) -> Task:
    plain = ("session", "title", "project", "stage", "detail", "action", "pull_url")
    return Task(
        changes=task["changes"] and as_changes(task["changes"]),
        after=tuple(task["after"]),
        **{name: task[name] for name in plain},
    )
