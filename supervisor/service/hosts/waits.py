"""Waits for sessions to finish, on whichever hosts they are."""

import math
from collections import defaultdict

import trio
from msgspec.structs import replace

from ...config.host_names import split
from ...errors import ConflictError, LongwatchError
from ...policy.callers import OWNER, Asker
from ...sessions.registry import Registry
from .. import schemas
from ..access import lending
from .hosts import Hosts

RETRY_SECONDS = 1.0
GATHERING_SECONDS = 0.05  # Another host's changes come in bursts, and each look is a request.
LOOKS_AT_ONCE = 16


class Waits:
    """Owns nothing. Each session is looked at once, and again when it may have changed."""

    def __init__(self, registry: Registry, hosts: Hosts) -> None:
        self._registry, self._hosts = registry, hosts

    async def wait(self, request: schemas.WaitRequest, asker: Asker = OWNER) -> schemas.Waited:
        async with lending(self._registry, asker, request.sessions) as own:
            if len(own) == 1 and own.issubset(request.sessions):
                raise ConflictError("an agent cannot wait for its own session, which waits for it")
            outcome, found = await self._wait(request, asker, own)
        return schemas.Waited(outcome, await self._hosts.here.guard.as_seen_by(asker, found))

    async def _wait(
        self, request: schemas.WaitRequest, asker: Asker, own: set[str]
    ) -> tuple[schemas.WaitOutcome, list[schemas.SessionSummary]]:
        deadline, names = trio.current_time() + request.timeout, dict.fromkeys(request.sessions)
        patience = min(self._hosts.session(name).LOOK_SECONDS for name in names)
        # A task's name changes when a host takes it, so a change is matched without its host.
        wanted, changed = defaultdict[str, list[str]](list), trio.Event()
        for name in names:
            wanted[split(name)[1]].append(name)
        stale, summaries = dict(names), dict[str, schemas.SessionSummary]()

        def note(session: str) -> None:
            if meant := wanted.get(split(session)[1]):
                stale.update(dict.fromkeys(meant))
                changed.set()

        with self._hosts.watching(note):
            while True:
                due, changed = [*(stale or names)], trio.Event()
                stale.clear()
                stale.update(dict.fromkeys(await self._look(due, asker, summaries)))
                found, left = [summaries[name] for name in names], deadline - trio.current_time()
                found = [_as_awaited_by(own, summary) for summary in found]
                if (outcome := _outcome_of(request, found)) != "timeout" or left <= 0:
                    return outcome, found
                with trio.move_on_after(min(left, RETRY_SECONDS if stale else patience)):
                    await changed.wait()
                    await trio.sleep(GATHERING_SECONDS * (patience < math.inf))

    async def _look(
        self, names: list[str], asker: Asker, summaries: dict[str, schemas.SessionSummary]
    ) -> list[str]:
        """It fills in their summaries, and returns those that must be looked at again soon."""
        unsure, refusals, left = list[str](), dict[str, LongwatchError](), iter(names)

        async def look() -> None:
            for name in left:
                try:
                    summaries[name], is_unsure = await self._hosts.session(name).outlook(asker)
                    unsure.extend([name] * is_unsure)
                except LongwatchError as error:
                    refusals[name] = error

        async with trio.open_nursery() as nursery:
            for _ in names[:LOOKS_AT_ONCE]:
                nursery.start_soon(look)
        if refusals:
            raise next(refusals[name] for name in names if name in refusals)
        return unsure


def _as_awaited_by(own: set[str], summary: schemas.SessionSummary) -> schemas.SessionSummary:
    """A child lands on its parent only once that is idle, so the parent cannot wait for that."""
    landing = summary.landing
    is_next = landing and landing.onto_session in own and summary.stage == "queued to land"
    return replace(summary, state="idle") if is_next else summary


def _outcome_of(
    request: schemas.WaitRequest, summaries: list[schemas.SessionSummary]
) -> schemas.WaitOutcome:
    """What the answer would be if it were given now."""
    if (any if request.any else all)(s.state == "idle" or s.is_stuck for s in summaries):
        return "finished"
    needs_person = any(s.state != "idle" and s.stage == "needs you" for s in summaries)
    return "waiting" if needs_person and request.no_input else "timeout"
