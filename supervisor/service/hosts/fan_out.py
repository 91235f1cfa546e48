"""Asks every host the same question, and joins the answers. A host that gives none is named."""

import base64
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Annotated, Any, TypeVar

import msgspec
import trio
from msgspec.structs import replace

from longwatch.store.search.queries import Filters, Grouping, Hit, UsageFilters, UsageRow

from ...background.at_once import at_once
from ...config.host_names import by_host, qualified, split
from ...errors import BadRequestError, FleetDownError, LongwatchError
from ...policy.callers import Asker
from .. import schemas
from ..history.search import Search
from ..sessions.summaries import SessionOrder
from .hosts import Hosts
from .other_hosts import require
from .session_names import qualify

HERE = ""  # This stands for this host.
ANSWER_SECONDS = 6.0
HOSTS_ASKED_AT_ONCE = 64
THE_OTHERS = "the other hosts"  # These are silent if not even their names can be had.

T = TypeVar("T")
F = TypeVar("F", bound=Filters)
Silent = dict[str, str]  # By host, this is why it gave no answer.
# For each host, this has the `after` of its page, and how many items of that are given already.
Places = dict[str, tuple[str | None, Annotated[int, msgspec.Meta(ge=0, le=1000)]]]
PageReader = Callable[[str, str | None, int], Awaitable[tuple[list[T], str | None]]]


class FanOut:
    """It owns nothing. Outside a fleet, and on a worker, all hosts are only this one."""

    def __init__(self, hosts: Hosts, search: Search) -> None:
        self._hosts, self._sessions, self._search = hosts, hosts.here.sessions, search

    async def reaches_out(self, asker: Asker, all_hosts: bool, session: str | None = None) -> bool:
        """Whether a question is for other hosts too. Only a control host knows any."""
        if is_wanted := bool((all_hosts or split(session or "")[0]) and self._hosts.others):
            await self._hosts.here.guard.admit(asker, "reach_another_host")
        return is_wanted

    async def sessions(
        self, wanted: schemas.SessionFilter, limit: int, after: str | None, order: SessionOrder
    ) -> schemas.SessionPage:
        named = None if wanted.ids is None else by_host(wanted.ids.split(","))

        async def read(
            host: str, after: str | None, limit: int
        ) -> tuple[list[schemas.SessionSummary], str | None]:
            own = replace(wanted, ids=",".join(named[host])) if named else wanted
            if host == HERE:
                page = await self._sessions.list_sessions(own, limit, after, order)
            else:
                query = {"limit": limit, "after": after, "order": order}
                page = await self._get(host, "/v1/sessions", schemas.SessionPage, own, **query)
            return qualify(host, page).sessions, page.next

        def rank(summary: schemas.SessionSummary) -> Any:
            if order == "id":
                return split(summary.id)
            return -(summary.last_active.timestamp() if summary.last_active else 0)

        found, following, silent = await self._merged(read, rank, limit, after, named)
        return schemas.SessionPage(found, following, silent)

    async def search(
        self, words: str, filters: Filters, limit: int, after: str | None
    ) -> schemas.HitPage:
        (named, own), progress = _narrowed(filters), list[schemas.Indexing | None]()

        async def read(host: str, after: str | None, limit: int) -> tuple[list[Hit], str | None]:
            if host == HERE:
                page = await self._search.search(words, own, limit, after)
            else:
                query = {"q": words, "limit": limit, "after": after}
                page = await self._get(host, "/v1/search", schemas.HitPage, own, **query)
            progress.append(page.indexing)
            return qualify(host, page).hits, page.next

        hits, following, silent = await self._merged(
            read, lambda hit: -hit.ts.timestamp(), limit, after, named
        )
        return schemas.HitPage(hits, following, _summed_progress(progress), silent)

    async def usage(self, by: Grouping, filters: UsageFilters) -> schemas.UsageReport:
        named, own = _narrowed(filters)

        async def read(host: str) -> schemas.UsageReport:
            if host == HERE:
                return await self._search.usage(by, own)
            return await self._get(host, "/v1/usage", schemas.UsageReport, own, by=by)

        reports, silent = await self.ask(read, named)
        groups = defaultdict[str, list[UsageRow]](list)
        for host, report in reports.items():
            for row in report.rows:
                groups[qualified(host, row.key) if by == "session" else row.key].append(row)
        rows = [_summed_rows(key, groups[key]) for key in sorted(groups)]
        progress = _summed_progress(report.indexing for report in reports.values())
        return schemas.UsageReport(rows, progress, silent)

    async def see(self, turns: Mapping[str, str]) -> None:
        async def tell(host: str) -> None:
            own = {name: turns[qualified(host, name)] for name in named[host]}
            if host == HERE:
                return await self._sessions.unseen.see(own)
            await require(self._hosts.others).peers.call(
                host, "POST", "/v1/seen", object, {"turns": own}
            )

        await self.ask(tell, named := by_host(turns))

    async def ask(
        self, question: Callable[[str], Awaitable[T]], hosts: Iterable[str] | None
    ) -> tuple[dict[str, T], Silent]:
        """With no `hosts` it asks all. An error of this host's own is raised."""
        answers, silent = dict[str, T](), Silent()
        limiter = trio.CapacityLimiter(HOSTS_ASKED_AT_ONCE)

        async def ask_one(host: str) -> None:
            silent[host] = f"it did not answer within {ANSWER_SECONDS:g} s"
            async with limiter:
                with trio.move_on_after(ANSWER_SECONDS):
                    try:
                        answers[host] = await question(host)
                        del silent[host]
                    except LongwatchError as error:
                        silent[host] = str(error)

        if hosts is None:
            hosts = [HERE]
            try:
                hosts += await self._others()
            except FleetDownError as error:
                silent[THE_OTHERS] = str(error)
        if HERE in (asked := set(hosts)):  # It goes first, so that a bad question is one error.
            answers[HERE] = await question(HERE)
        await at_once(ask_one, asked - {HERE})
        return answers, dict(sorted(silent.items()))

    async def _others(self) -> list[str]:
        if not (others := self._hosts.others):
            return []
        members = await others.peers.known_members()
        return [
            name for name, facts in members.items() if facts.version and name != others.peers.name
        ]

    async def _merged(
        self,
        read: PageReader[T],
        rank: Callable[[T], Any],
        limit: int,
        after: str | None,
        hosts: Iterable[str] | None,
    ) -> tuple[list[T], str | None, Silent]:
        """A host's cursor can only follow a whole page, so what was given of one is read again."""
        places = _parse_places(after) if after else {}

        async def go_on(host: str) -> tuple[str | None, list[T], str | None]:
            start, given = places.get(host, (None, 0))
            if given and not (start := (await read(host, start, given))[1]):
                return None, [], None
            return start, *await read(host, start, limit)

        pages, silent = await self.ask(go_on, places if after else hosts)
        found = [(item, host) for host in sorted(pages) for item in pages[host][1]]
        found = sorted(found, key=lambda pair: rank(pair[0]))[:limit]
        taken, left = Counter(host for _, host in found), Places()
        for host, (start, items, following) in pages.items():
            if taken[host] < len(items):
                left[host] = start, taken[host]
            elif following:
                left[host] = following, 0
        cursor = base64.urlsafe_b64encode(msgspec.json.encode(left)).decode() if left else None
        return [item for item, _ in found], cursor, silent

    async def _get(
        self, host: str, path: str, kind: type[T], filters: msgspec.Struct, **more: object
    ) -> T:
        given = {name: value for name, value in msgspec.to_builtins(filters).items() if value}
        return await require(self._hosts.others).peers.call(
            host, "GET", path, kind, query=given | more
        )


def _narrowed(filters: F) -> tuple[list[str] | None, F]:
    """A session is on one host, so only that is asked."""
    if not filters.session:
        return None, filters
    host, session = split(filters.session)
    return [host], replace(filters, session=session)


def _parse_places(text: str) -> Places:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(text), type=Places)
    except (ValueError, msgspec.DecodeError):
        raise BadRequestError(f"{text[:60]!r} is not the `next` of a page of all hosts") from None


def _summed_progress(each: Iterable[schemas.Indexing | None]) -> schemas.Indexing | None:
    if not (building := [progress for progress in each if progress]):
        return None
    return schemas.Indexing(sum(p.done for p in building), sum(p.total for p in building))


def _summed_rows(key: str, rows: list[UsageRow]) -> UsageRow:
    counts = set(UsageRow.__struct_fields__) - {"key", "cost_usd"}
    costs = [row.cost_usd for row in rows if row.cost_usd is not None]
    totals = {name: sum(getattr(row, name) for row in rows) for name in counts}
    return UsageRow(key=key, cost_usd=round(sum(costs), 6) if costs else None, **totals)
