"""Opens pull requests, takes issues, and polls for all that are followed."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from weakref import WeakValueDictionary

import msgspec
import trio
from msgspec.structs import replace

from longwatch.store import Layout
from longwatch.store.errors import StoreError
from longwatch.store.journal import key_of
from longwatch.store.pulls import PULL, Place, Pull, Round, Route, Take, read_pull
from longwatch.store.records import new_id, utc_now
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.queue_entries import Terms

from ...background.health import Description, Fault
from ...background.retried_task import RetriedTask
from ...errors import (
    BadRequestError,
    ConflictError,
    ForgeRefusedError,
    LongwatchError,
    MissingError,
)
from ...forges import reading
from ...policy.callers import OWNER
from ...wording.text import plural
from ...workspaces.landing_terms import Landed
from .. import schemas
from ..access import in_thread, using
from ..review import land_wishes
from ..review.lander import LandRequest
from ..sessions import configuration
from . import outlook, pushes, rounds, texts
from .follower import Follower
from .intake import LabelledIssues
from .outlook import Listing
from .parts import Parts
from .stored_pull import StoredPull

REMEDY = "`longwatch doctor` checks the token; nothing is lost meanwhile"


class Pulls:
    """Owns a follower for each pull request, and a poll for each repository that has any."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._registry, self._layout = parts, parts.registry, parts.registry.layout
        self._followers: dict[str, Follower] = {}
        self._polls: dict[tuple[str, Place], RetriedTask] = {}
        self._intakes: dict[str, RetriedTask] = {}
        self._locks = WeakValueDictionary[str, trio.Lock]()
        self._registry.news.listeners.append(self._note)
        parts.background.part("forge").describe = self._describe

    async def load(self, session_ids: list[str]) -> None:
        for name in session_ids:
            with contextlib.suppress(
                LongwatchError, StoreError
            ):  # fsck names one of a newer format.
                async with self._alone(name):
                    pull = await in_thread(
                        PULL.recover, self._layout.pull(name), self._registry.news.repaired, name
                    )
                    if pull and not pull.is_tidied and name not in self._followers:
                        self._follow(await self._stored(name, pull))
                        # One listing then serves for all that are quiet.
                        self._followers[name].awaits_poll = pull.state == "open" and not pull.round
        for task in self._polls.values():
            task.request()

    def note_projects(self) -> None:
        for name, project in self._registry.config.projects.items():
            if task := self._intakes.get(name):
                task.request()
            elif project.forge and project.forge.label:
                begin = partial(self._begin, until=None, own_words="", is_draft=False)
                intake = LabelledIssues(self._parts, name, self._taken_as, self._has_room, begin)
                self._intakes[name] = self._parts.background.start(
                    "forge", intake.poll, subject=name, remedy=REMEDY
                )
        for task in self._polls.values():
            task.request()

    def _note(self, session_id: str) -> None:
        if follower := self._followers.get(session_id):
            follower.note_session()

    def _describe(self) -> Description:
        count = sum(each.pull.state == "open" for each in self._followers.values())
        text = "the token may not ask who has write access, so only its own user is heeded"
        remedy = (
            "give its user write access on GitHub, or make it an admin of the repository on Gitea"
        )
        blind = (forge for forge in self._parts.forges.known.values() if forge.is_blind)
        faults = [Fault(forge.repo, text, remedy, "warning") for forge in blind]
        return f"following {plural(count, 'pull request')}", faults

    @property
    def under_way(self) -> list[str]:
        return [
            key
            for key, each in self._followers.items()
            if each.pull.pushes_next or not each.pull.is_followed
        ]

    # Following

    @contextlib.asynccontextmanager
    async def _alone(self, session_id: str) -> AsyncIterator[None]:
        async with self._locks.setdefault(session_id, trio.Lock()):
            # A client that leaves must not leave half of it. Each step has its own time limit.
            with using(self._registry, session_id), trio.CancelScope(shield=True):
                yield

    async def _stored(self, session_id: str, pull: Pull) -> StoredPull:
        meta, _ = await pushes.meta_of(self._parts, session_id)
        return StoredPull(self._registry, session_id, meta.project, pull)

    def _follow(self, stored: StoredPull) -> None:
        """Its caller has the session's lock. It takes the place of any earlier follower."""
        if old := self._followers.get(stored.id):
            old.retire()
        forget = partial(self._followers.__delitem__, stored.id)
        self._followers[stored.id] = Follower(self._parts, stored, self._locks[stored.id], forget)
        if (key := (stored.project, stored.pull.route.place)) not in self._polls:
            work = partial(self._poll, *key)
            self._polls[key] = self._parts.background.start(
                "forge", work, subject=key[1].repo, remedy=REMEDY
            )

    async def _poll(self, project: str, place: Place) -> float | None:
        own = [
            each
            for each in self._followers.values()
            if (each.project, each.pull.route.place) == (project, place)
        ]
        if not own:
            self._polls.pop((project, place), None)
            return None
        forge, opened = (
            self._parts.forge(project, place),
            [each.pull for each in own if each.pull.state == "open"],
        )
        pulls = (
            {each.number: each for each in await forge.recent_pulls(len(opened))} if opened else {}
        )
        tips: dict[str, str] = {}
        for base in sorted({pull.route.base for pull in opened}):
            with contextlib.suppress(ForgeRefusedError):  # It may have been deleted or renamed.
                tips[base] = await forge.tip(base)
        for follower in own:
            follower.note_poll(Listing(pulls, tips))
        return max(self._parts.settings(project).poll_interval, forge.link.poll_seconds)

    # `land --pr`

    async def propose(self, session_id: str, request: LandRequest) -> Landed:
        async with self._alone(session_id):
            known = await in_thread(_last_request, self._layout, session_id)
            if request.id and request.id == known.request_id:
                return msgspec.convert(known.answer, Landed)
            await self._parts.lander.refuse_if_busy(session_id)
            stored = await self._stored(session_id, await self._to_push(session_id, request))
            terms = land_wishes.terms_of(request)
            if request.resolve:
                steps = await pushes.steps_of(self._parts, stored.project, stored.pull)
                handed = await self._parts.lander.step_for_pull(
                    session_id, steps.take_in_others, terms
                )
                if handed.conflicts:
                    return replace(handed, pull_request=stored.pull.url)
            result, pull = await pushes.push(
                self._parts, session_id, stored.pull, terms, is_asked=True
            )
            if result.outcome != "pushed":
                return replace(result, pull_request=pull.url or None)
            last = await in_thread(land_wishes.last_turn_id, self._layout, session_id)
            is_adopted = not (stored.pull.number or result.is_new_pull_request)
            if pull.round and pull.round.step == "sent":  # The person has seen to it.
                pull = replace(pull, round=None)
            await stored.write(
                replace(
                    pull,
                    rounds=0,
                    settled_turn=last,
                    skips_earlier=pull.skips_earlier or is_adopted,
                )
            )
            self._follow(stored)
            if request.message and not result.is_new_pull_request:
                result = replace(
                    result, notes=(*result.notes, "its title and text stay as they are")
                )
            if request.id:
                keep = partial(
                    landings.remember, request_id=request.id, answer=msgspec.to_builtins(result)
                )
                with contextlib.suppress(
                    LongwatchError
                ):  # A full disk is no reason to deny the push.
                    await in_thread(keep, self._layout, session_id)
            return result

    async def _to_push(self, session_id: str, request: LandRequest) -> Pull:
        """The record of its open pull request, or of one that is yet to be opened."""
        meta, _ = await pushes.meta_of(self._parts, session_id)
        old = await in_thread(read_pull, self._layout, session_id)
        is_draft = request.draft or self._parts.settings(meta.project).draft
        if old and old.state == "working" and not request.onto:
            return replace(old, is_draft=old.is_draft or is_draft)
        is_kept = old and old.is_followed and not request.onto
        route = (
            old.route
            if old and is_kept
            else await pushes.route_of(self._parts, session_id, request.onto or "")
        )
        earlier = (*old.earlier, old.number) if old else ()
        found = await self._parts.forge(meta.project, route.place).find_pull(
            route.head_repo, route.branch, "", ()
        )
        if found and request.onto and found.base != route.base:
            raise ConflictError(
                f"{found.url} is open for {found.base}; change its base there, or close it"
            )
        route = replace(route, base=found.base) if found else route
        if old and old.is_followed and (not old.number or (found and found.number == old.number)):
            return replace(old, route=route)
        if old and old.state == "closed" and found and found.number == old.number:
            return replace(old, id=new_id(), route=route, is_tidied=False)  # It was reopened.
        if old and old.state == "open" and not found:
            if follower := self._followers.get(session_id):
                follower.note_poll(Listing({}, {}))
            raise ConflictError(f"{old.url} has just been merged or closed, so nothing was pushed")
        return Pull(
            id=new_id(),
            changed_at=utc_now(),
            route=route,
            state="working",
            is_draft=is_draft,
            earlier=earlier,
        )

    # Issues

    async def take_issue(self, session_id: str, request: schemas.IssueRequest) -> schemas.Receipt:
        """A person has named it, so it is taken as it now is, whoever wrote it."""
        message_id = request.id or new_id()
        take_id, messages = f"m{key_of(session_id, message_id)}", self._parts.messages
        if await messages.is_known(session_id, message_id):
            found = await messages.get_message(session_id, message_id)
            pull = await in_thread(read_pull, self._layout, session_id)
            is_other = bool(pull and pull.take and pull.take.added != key_of(request.text))
            return replace(found, replayed=True, text_differs=is_other)
        route, (meta, _) = (
            await pushes.route_of(self._parts, session_id),
            await pushes.meta_of(self._parts, session_id),
        )
        try:
            issue = await self._parts.forge(meta.project, route.place).issue(request.number)
        except ForgeRefusedError as error:
            raise MissingError(
                f"{route.place.repo} has no issue {request.number}: {error}"
            ) from None
        if issue.is_a_pull or not issue.is_open:
            raise BadRequestError(
                f"{request.number} is {'a pull request' if issue.is_a_pull else 'closed'}"
            )
        if (other := self._taker_of(route, issue.number)) not in (None, session_id):
            raise ConflictError(f"session {other} is at work on issue {issue.number}")
        with using(self._registry, session_id) as session:
            checked = schemas.NewMessage(text=issue.title, until=request.until)
            await configuration.check_message(self._registry, session, checked, OWNER)
        take = Take(
            id=take_id,
            issue=issue.number,
            title=reading.plain(issue.title),
            text=reading.visible(issue.text),
            added=key_of(request.text),
        )
        await self._begin(
            session_id,
            take,
            0,
            until=request.until,
            own_words=request.text,
            is_draft=request.draft,
            message_id=message_id,
        )
        return replace(
            await messages.get_message(session_id, message_id), replayed=False, text_differs=False
        )

    async def _begin(
        self,
        session_id: str,
        take: Take,
        claim_id: int,
        *,
        until: schemas.NewUntil | None,
        own_words: str,
        is_draft: bool,
        message_id: str = "",
    ) -> None:
        async with self._alone(session_id):
            old = await in_thread(read_pull, self._layout, session_id)
            if not (old and old.take and old.take.id == take.id):
                if old and not old.is_tidied:
                    raise ConflictError(
                        f"session {session_id} has an issue or a pull request already"
                    )
                await rounds.confine(self._parts, session_id)
                route, (meta, _) = (
                    await pushes.route_of(self._parts, session_id),
                    await pushes.meta_of(self._parts, session_id),
                )
                forge = self._parts.forge(meta.project, route.place)
                comments = await outlook.of_writers(forge, await forge.comments(take.issue))
                remarks = [outlook.remark_of(each, take.issue) for each in comments]
                text, checks = texts.task(take, remarks, own_words), msgspec.to_builtins(until)
                round = Round(
                    id=message_id or new_id(),
                    kind="task",
                    text=text,
                    until=checks,
                    answer_on=take.issue,
                )
                old = Pull(
                    id=new_id(),
                    changed_at=utc_now(),
                    route=route,
                    state="working",
                    take=replace(take, text=""),
                    is_draft=is_draft or self._parts.settings(meta.project).draft,
                    heard=tuple(each.key for each in remarks),
                    round=round,
                    earlier=(*old.earlier, old.number) if old else (),
                    status_id=claim_id,
                )
                if message_id and not meta.after:
                    steps = await pushes.steps_of(self._parts, meta.project, old)
                    await self._parts.lander.step_for_pull(
                        session_id, steps.start, Terms(), new_id()
                    )
            await (stored := await self._stored(session_id, old)).write(old)
            self._follow(stored)
            if (
                message_id and old.round
            ):  # Whoever asked gets the message's receipt, or its refusal.
                await rounds.send(self._parts, session_id, stored.project, old)

    def _taker_of(self, route: Route, number: int) -> str | None:
        for follower in self._followers.values():
            pull, place = follower.pull, follower.pull.route.place
            is_there = (place.url, place.repo) == (route.place.url, route.place.repo)
            if pull.take and pull.take.issue == number and is_there and pull.is_followed:
                return follower.id
        return None

    def _taken_as(self, route: Route, number: int) -> Take | None:
        taker = self._taker_of(route, number)
        return self._followers[taker].pull.take if taker else None

    def _has_room(self) -> bool:
        """An issue that is not claimed yet is there for any other host to take."""
        at_work = sum(
            bool(each.pull.round and not each.pull.fault) for each in self._followers.values()
        )
        is_spent = self._registry.pauses.spending.wait(utc_now())
        return at_work < self._registry.config.pool.max_agents and not is_spent


def _last_request(layout: Layout, session_id: str) -> landings.Landings:
    """It blocks. Damage is reported by the landing that follows."""
    with contextlib.suppress(StoreError):
        return landings.read_landings(layout, session_id)
    return landings.Landings()
