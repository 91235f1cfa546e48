"""What `GET /v1/report` and `GET /v1/limits` answer."""

from datetime import datetime
from typing import Literal

from msgspec import UNSET, Struct

from longwatch.parsers import Window
from longwatch.store.records import SessionName
from longwatch.store.worktrees.snapshots import Changes

from ..wording.stage_facts import Stage
from .schemas import Pause, Silent

Action = Literal["decide", "resume", "retry", "review", "open"]


class Task(Struct, kw_only=True):
    session: SessionName
    title: str
    project: str
    folder: str
    stage: Stage
    detail: str  # This says why it is at that stage, or until when.
    action: Action | None  # This moves it on. With none, nothing is asked of a person.
    changes: Changes | None
    last_active: datetime | None
    after: tuple[SessionName, ...]
    after_titles: tuple[str, ...]
    pull_url: str


class Report(Struct, kw_only=True):
    since: datetime
    headline: str  # This counts the tasks at each stage.
    cost: str
    tasks: list[Task]  # They are by stage, with what needs a person first.
    is_partial: bool  # There were more tasks than fit, or the cost is still being counted.
    gap: str  # This says so, for a person.
    silent: Silent = UNSET


class ProviderLimits(Struct):
    name: str
    windows: tuple[Window, ...]
    paused: Pause | None


class Limits(Struct):
    providers: list[ProviderLimits]
    daily: str  # This says how much of the daily limit is used, if there is one.
