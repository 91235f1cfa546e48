"""What has happened since some time, and what needs a person. Every screen draws this one."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from math import inf

import trio
from msgspec import to_builtins

from longwatch.store.records import utc_now
from longwatch.store.search.queries import UsageFilters, UsageRow, parse_moment

from ..background.at_once import at_once
from ..config.host_names import split
from ..errors import BadRequestError, DiskError, LongwatchError, MissingError
from ..sessions.registry import Registry
from ..wording import pull_facts, report_facts
from ..wording.text import one_line, plural
from .access import explained
from .hosts.fan_out import HERE, FanOut
from .hosts.hosts import Hosts
from .hosts.other_hosts import require
from .hosts.session_names import qualify
from .report_schemas import Action, Limits, ProviderLimits, Report, Task
from .schemas import QueueView, SessionFilter, SessionSummary, UsageReport
from .sessions.summaries import shown_pause

USUAL_PERIOD = timedelta(days=1)
MAX_SESSIONS, FIRST_PAGE, PAGE = 5000, 50, 500
MAX_DETAIL_CHARS = 300
PARTIAL = "This is partial: there are more sessions, or their cost is still being counted."
MAX_REQUESTS, REQUEST_SECONDS = 20, 2.0  # So many of the requests that wait are spelt out.


@dataclass
class _Found:
    sessions: dict[str, SessionSummary] = field(default_factory=dict)
    silent: dict[str, str] = field(default_factory=dict)
    is_partial: bool = False


class Reports:
    """It owns nothing. On a fleet's control host, a report is of all hosts."""

    def __init__(self, registry: Registry, hosts: Hosts, fan_out: FanOut) -> None:
        self._registry, self._hosts, self._fan_out = registry, hosts, fan_out

    async def since(
        self,
        text: str,
        tz: str | None,
        projects: Collection[str],
        only: Collection[str] | None = None,
    ) -> Report:
        with explained():
            start = _moment(text, tz)
        known = self._registry.config.projects
        # In a fleet, a project may be another host's.
        if not self._hosts.others and (unknown := [each for each in projects if each not in known]):
            raise MissingError(f"there is no project {unknown[0][:100]}")
        return await self.make(start, projects, only)

    async def make(
        self, since: datetime, projects: Collection[str], only: Collection[str] | None = None
    ) -> Report:
        """Work that is under way or waits for a person is in it, however long ago it began.

        It is of some projects, or of `only` some sessions, or else of all.
        """

        def is_late(summary: SessionSummary) -> bool:
            return (summary.last_active or since) >= since

        found = _Found()
        await self._gather(found, SessionFilter(active=True), lambda _: True)
        await self._gather(
            found, SessionFilter(unseen=True), lambda each: is_late(each) or bool(_action(each))
        )
        await self._gather(
            found, SessionFilter(include_archived=True), is_late, is_sorted_by_it=True
        )
        sessions = {k: each for k, each in found.sessions.items() if only is None or k in only}
        own = (each for each in sessions.values() if not projects or each.project in projects)
        places = await self._places_in_queues(sessions.values())
        tasks = [
            _task(each, sessions, places.get(each.id))
            for each in own
            if each.title and not each.reviewer_of and not _is_put_away(each)
        ]
        tasks.sort(key=lambda task: task.last_active or since, reverse=True)
        tasks.sort(key=lambda t: (report_facts.ORDER.index(t.stage), places.get(t.session, inf)))
        await at_once(self._name_request, [t for t in tasks if t.action == "decide"][:MAX_REQUESTS])
        period, keys = UsageFilters(since=since.isoformat()), projects or only
        try:
            usage = await self._fan_out.usage("project" if only is None else "session", period)
            cost = _cost([row for row in usage.rows if keys is None or row.key in keys])
        except DiskError as error:  # A full disk is when the stages are needed most.
            usage, cost = UsageReport([], None), f"cost unknown: {error}"
        is_partial = found.is_partial or bool(usage.indexing)
        return Report(
            since=since,
            headline=report_facts.headline(Counter(task.stage for task in tasks)),
            cost=cost,
            tasks=tasks,
            is_partial=is_partial,
            gap=PARTIAL * is_partial,
            silent=found.silent | (usage.silent or {}),
        )

    async def _gather(
        self,
        found: _Found,
        wanted: SessionFilter,
        counts: Callable[[SessionSummary], bool],
        *,
        is_sorted_by_it: bool = False,
    ) -> None:
        """If those that count come first, it ends at the first page that has none."""
        after, read = None, 0
        while read < MAX_SESSIONS:
            size = PAGE if after else FIRST_PAGE
            page = await self._fan_out.sessions(wanted, size, after, "recent")
            kept = {each.id: each for each in page.sessions if counts(each)}
            found.sessions |= kept
            found.silent |= page.silent or {}
            after, read = page.next, read + len(page.sessions)
            if not after or (is_sorted_by_it and not kept):
                return
        found.is_partial = True

    async def _places_in_queues(self, sessions: Iterable[SessionSummary]) -> dict[str, int]:
        async def read(host: str) -> QueueView:
            if host == HERE:
                return await self._hosts.here.queue.describe()
            peers = require(self._hosts.others).peers
            return qualify(host, await peers.call(host, "GET", "/v1/queue", QueueView))

        hosts = {split(each.id)[0] for each in sessions if each.stage == "queued to land"}
        queues, _ = await self._fan_out.ask(read, hosts)
        return {e.session: e.place for each in queues.values() for e in each.entries if e.place}

    async def _name_request(self, task: Task) -> None:
        with trio.move_on_after(REQUEST_SECONDS), contextlib.suppress(LongwatchError):
            if asked := (await self._hosts.session(task.session).get_session()).approvals:
                task.detail = one_line(f"it asks: {asked[0].summary}", MAX_DETAIL_CHARS)

    def limits(self) -> Limits:
        """It starts no CLI."""
        pauses = self._registry.pauses
        providers = [
            ProviderLimits(name, pauses.windows_of(name), shown_pause(pauses.in_force(name)))
            for name in self._registry.config.providers
        ]
        return Limits(providers, pauses.spending.describe(utc_now()))


def _moment(text: str, tz: str | None) -> datetime:
    if not text:
        return utc_now() - USUAL_PERIOD
    if text.endswith("h") and text[:-1].isdecimal() and len(text) < 7:
        return utc_now() - timedelta(hours=int(text[:-1]))
    zone = UsageFilters(tz=tz).zone()
    try:
        return parse_moment(text, zone)
    except ValueError as error:
        raise BadRequestError(f"{error} or 12h") from None


def _task(summary: SessionSummary, others: Mapping[str, SessionSummary], place: int | None) -> Task:
    in_line = f"number {place} in the queue; " if place else ""
    return Task(
        session=summary.id,
        title=summary.title,
        project=summary.project,
        folder=summary.repository or summary.cwd,
        stage=summary.stage,
        detail=one_line(in_line + _detail(summary), MAX_DETAIL_CHARS),
        action=_action(summary),
        changes=summary.changes if summary.changes and summary.changes.files else None,
        last_active=summary.last_active,
        after=summary.after,
        after_titles=tuple(
            one_line(others[n].title if n in others else n, 40) for n in summary.after
        ),
        pull_url=summary.pull_request.url if summary.pull_request else "",
    )


def _detail(summary: SessionSummary) -> str:
    held = summary.held and f"{plural(summary.held, 'message')} held"
    pull, landing, check = summary.pull_request, summary.landing, summary.checking
    causes = (
        summary.error,
        summary.state == "waiting" and "a request waits",
        summary.paused and summary.paused.reason,
        check and f"check {check.round} of {check.rounds} runs",
        summary.state != "running" and summary.blocked,
        pull and pull_facts.line(to_builtins(pull) | {"url": ""}),
        landing and landing.detail,
        summary.stage == "failed" and (summary.last_error or f"it was {summary.last_status}"),
        summary.review and summary.review.objects and "a review asked for changes",
    )
    cause = next((each for each in causes if each and isinstance(each, str)), "")
    return "; ".join(filter(None, (cause, held or "")))


def _is_put_away(summary: SessionSummary) -> bool:
    """A landing stays news, and so does a pull request, whose end archives its session."""
    return summary.archived and not (summary.stage == "landed" or summary.pull_request)


def _action(summary: SessionSummary) -> Action | None:
    if summary.archived:
        return None
    if summary.state == "waiting":
        return "decide"
    if summary.paused:
        return "resume"
    if summary.stage == "failed":
        is_of_a_turn = not (summary.error or summary.landing or summary.pull_request)
        is_unfinished = summary.last_status in ("failed", "interrupted")
        return "retry" if is_of_a_turn and is_unfinished else "open"
    if summary.stage == "ready":
        return "review" if summary.branch else "open"
    if summary.stage == "needs you" and summary.review and summary.review.objects:
        return "review"
    # Work that has begun may be held up at its landing instead.
    is_held_up = summary.landing and summary.landing.stage == "blocked"
    return "open" if summary.stage == "needs you" or summary.is_stuck or is_held_up else None


def _cost(rows: list[UsageRow]) -> str:
    """A cost that a CLI did not report is never taken for zero."""
    if not (turns := sum(row.turns for row in rows)):
        return "no turns"
    costs = [row.cost_usd for row in rows if row.cost_usd is not None]
    least = "at least " * any(row.unpriced_turns for row in rows)
    cost = f"{least}${sum(costs):,.2f}" if costs else "cost unknown"
    return f"{plural(turns, 'turn')}, {sum(row.total_tokens for row in rows):,} tokens, {cost}"
