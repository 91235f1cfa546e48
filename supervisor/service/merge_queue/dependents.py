"""Lets a session begin once the work that it depends on has passed."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from longwatch.store import catalog
from longwatch.store.catalog import Confined, Dependency, Meta
from longwatch.store.journal import key_of
from longwatch.store.records import utc_now

from ...background.loops import Background
from ...background.retried_task import RetriedTask
from ...errors import BadRequestError, ConflictError, LongwatchError, MissingError
from ...sessions.registry import Registry
from ...sessions.shared import Hindrance
from ...wording.text import one_line
from ...workspaces.threads import in_git_thread
from ..access import in_thread, using
from ..patience import Patience
from ..schemas import SessionSummary
from ..sessions import unlanded
from . import dependencies
from .followers import Followers

MAX_CAUSE_CHARS = 200
WITHOUT_THE_CLOSED = "This begins without the work of {}, whose pull request was closed unmerged."


class Dependents:
    """Owns a task for each session that has a message and has yet to begin."""

    def __init__(
        self,
        registry: Registry,
        background: Background,
        summary_of: Callable[[str], Awaitable[SessionSummary]],
    ) -> None:
        self._registry, self._layout, self._background = registry, registry.layout, background
        self._summary_of, self._hindrances = summary_of, registry.hindrances
        self._tasks: dict[str, RetriedTask] = {}
        self._followers, self._running = Followers(), set[str]()

    def start(self) -> None:
        self._registry.news.listeners.append(self._note)
        for session_id in self._registry.snapshots():
            self._note(session_id)

    def _note(self, session_id: str) -> None:
        live = self._registry.snapshot(session_id)
        is_waiting = bool(live and live.awaits and live.state != "idle")
        if task := self._tasks.get(session_id):
            if not is_waiting:
                task.request()
        elif is_waiting:
            work = partial(self._look_after, session_id, Patience())
            self._tasks[session_id] = self._background.start("after", work, subject=session_id)
        if not (live and live.state == "running"):
            self._running.discard(session_id)
        elif session_id in self._running:
            return  # A step within a turn changes nothing for those that wait.
        else:
            self._running.add(session_id)
        self._followers.note(session_id)

    async def go_on_without_the_removed(self, session_id: str) -> bool:
        """A person has asked for that. It returns whether there were any."""
        meta = await in_thread(catalog.read_meta, self._layout, session_id)
        needed = [one for one in meta.after if one.state != "done" and not one.is_excused]
        lost = [o.id for o in needed if not await in_thread(dependencies.meta_of, self._layout, o)]
        if lost:
            await self._change(session_id, partial(dependencies.excusing, lost))
            self._hindrances.pop(session_id, None)  # Whoever looks next must not find it stuck.
            self._registry.news.changed(session_id)
            if task := self._tasks.get(session_id):
                task.request()
        return bool(lost)

    async def _look_after(self, session_id: str, patience: Patience) -> None:
        if not (task := self._tasks.get(session_id)):
            return
        live, hindrance = self._registry.snapshot(session_id), None
        if live and live.awaits and live.state != "idle":
            with contextlib.suppress(MissingError):
                self._followers.follow(task.request, live.awaits)
                hindrance = await self._try_to_begin(session_id, patience)
        if not hindrance:
            self._followers.follow(task.request, ())
            del self._tasks[session_id]
        before = self._hindrances.pop(session_id, None)
        if hindrance:
            self._hindrances[session_id] = hindrance
        if hindrance != before:
            self._registry.news.changed(session_id)

    async def _try_to_begin(self, session_id: str, patience: Patience) -> Hindrance | None:
        meta = await in_thread(catalog.read_meta, self._layout, session_id)
        awaited = [one for one in meta.after if one.state == "awaited"]
        unfinished, finished, problems = list[str](), list[str](), list[str]()
        is_landing, closed = False, list[str]()
        for one in awaited:
            summary = await self._look_at(one)
            if not summary:
                problems += [dependencies.removed(session_id, one.id)] * (not one.is_excused)
            elif _is_closed(summary):
                closed.append(one.id)
            elif problem := await self._problem_of(summary):
                problems.append(problem)
            elif not _has_passed(summary):
                unfinished.append(f"{one.id}'s pull request" if summary.pull_request else one.id)
            elif not (one.is_excused or (summary.changes and summary.changes.files)):
                finished.append(one.id)
            is_landing |= bool(summary and summary.landing and summary.landing.is_under_way)
        if problems or unfinished:
            if finished:
                await self._change(session_id, partial(dependencies.excusing, finished))
            text = "; ".join(problems) or f"it begins once {', '.join(unfinished)} has passed"
            return Hindrance(text, is_stuck=bool(problems))
        try:
            passed = [one for one in awaited if one.id not in closed]
            start = await in_git_thread(
                session_id, dependencies.start_of, self._layout, meta, passed
            )
        except (ConflictError, BadRequestError) as error:
            if patience.waits_out(error):
                raise
            return Hindrance(f"it cannot begin until more has landed: {error}", not is_landing)
        if closed:
            with using(self._registry, session_id) as session:
                text = WITHOUT_THE_CLOSED.format(", ".join(closed))
                await session.announce("worktree", text, key_of(session_id, "closed"))
        await self._change(session_id, partial(_begun, start))
        # The branch keeps the start from `git gc`. The first message reports any failure.
        with contextlib.suppress(LongwatchError), using(self._registry, session_id) as session:
            if meta.worktree:
                await session.make_worktree()
        return None

    async def _look_at(self, dependency: Dependency) -> SessionSummary | None:
        with contextlib.suppress(MissingError):
            if await in_thread(dependencies.meta_of, self._layout, dependency):
                return await self._summary_of(dependency.id)
        return None

    async def _problem_of(self, summary: SessionSummary) -> str:
        """What keeps its work from passing until a person has seen to it, if anything does."""
        if summary.is_stuck:
            return f"{summary.id} is blocked"
        cause = summary.error or summary.last_error or summary.last_status
        if summary.state == "idle" and summary.review and summary.review.objects:
            cause = "a review asked for changes"
        elif summary.stage in ("ready", "no changes") and summary.branch:
            failures = await in_thread(unlanded.failures_of, self._layout, summary.id)
            cause = next(iter(failures), None)
        elif summary.stage != "failed" and (summary.state, summary.last_status) != (
            "idle",
            "failed",
        ):
            cause = None
        # The queue may know better, as when the check has failed because the base is red.
        if cause and (landing := summary.landing) and landing.stage == "needs you":
            return f"{summary.id} needs you: {one_line(landing.detail, MAX_CAUSE_CHARS)}"
        return f"{summary.id} has failed: {one_line(cause, MAX_CAUSE_CHARS)}" if cause else ""

    async def _change(self, session_id: str, edit: Callable[[Meta], Meta]) -> None:
        with using(self._registry, session_id) as session:
            await session.change(lambda meta, _: edit(meta))


def _is_closed(summary: SessionSummary) -> bool:
    """A person has turned its work down, and none has followed."""
    pull = summary.pull_request
    return bool(pull and pull.state == "closed" and summary.last_error == pull.detail)


def _has_passed(summary: SessionSummary) -> bool:
    """Work that has been sent back from the merge queue is about to change."""
    is_at_work = summary.stage in ("working", "paused", "blocked") or summary.state == "waiting"
    is_sent_back = summary.landing and summary.landing.is_under_way and summary.landing.round
    is_answered = summary.last_status == "answered" or summary.stage == "ready"
    pull = summary.pull_request  # Its review may change the work, so only its merge counts.
    is_in_review = pull and (pull.state in ("working", "open") or pull.is_under_way)
    return is_answered and not (is_at_work or is_sent_back or is_in_review)


def _begun(start: dependencies.Start, meta: Meta) -> Meta:
    now, named = utc_now(), {one.id: one for one in meta.after}
    taken = [
        Dependency(
            id=one.id,
            created_at=one.created_at,
            state="taken",
            taken_at=now,
            is_indirect=named.pop(one.id, None) is None,
        )
        for one in start.taken
    ]
    done = (replace(one, state="done") for one in named.values())
    meta = replace(meta, after=(*taken, *done))
    if not meta.worktree:
        return meta
    base = start.base or meta.worktree.base
    meta = replace(meta, worktree=replace(meta.worktree, base=base, base_commit=start.commit))
    # What a confined agent wrote stays within walls until it has landed.
    return replace(meta, confined=Confined(has_run=True)) if start.is_confined else meta
