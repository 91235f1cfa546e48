"""Waits for sessions of several hosts. One that a letter is on its way to has not finished."""

from typing import TYPE_CHECKING

import trio

from ...config.host_names import ANY_HOST, split
from ...errors import FleetDownError, HostDownError, LongwatchError, MissingError
from .. import schemas
from ..sessions.waits import outcome_of
from .anywhere import is_remote
from .host_schemas import LetterView

if TYPE_CHECKING:
    from ..service import Service

LOOK_SECONDS = 5.0  # A change may go untold while a link is cut.
GATHERING_SECONDS = 0.05
LOOKS_AT_ONCE = 16


async def wait(service: "Service", request: schemas.WaitRequest) -> schemas.Waited:
    deadline = trio.current_time() + request.timeout
    names = dict.fromkeys(request.sessions)
    # A task's name changes when a host takes it, so a change is matched without its host.
    wanted, stale, changed = {split(name)[1] for name in names}, set[str](), trio.Event()
    summaries: dict[str, schemas.SessionSummary] = {}

    def note(session: str) -> None:
        if (own := split(session)[1]) in wanted:
            stale.add(own)
            changed.set()

    with service.anywhere.watching(note):
        while True:
            due = [name for name in names if not stale or split(name)[1] in stale]
            stale.clear()
            changed = trio.Event()
            summaries |= await _look(service, due)
            found, left = [summaries[name] for name in names], deadline - trio.current_time()
            if (outcome := outcome_of(request, found)) != "timeout" or left <= 0:
                return schemas.Waited(outcome, found)
            with trio.move_on_after(min(left, LOOK_SECONDS)):
                await changed.wait()
                await trio.sleep(GATHERING_SECONDS)


async def _look(service: "Service", names: list[str]) -> dict[str, schemas.SessionSummary]:
    found, refusals = dict[str, schemas.SessionSummary](), list[LongwatchError]()
    limiter = trio.CapacityLimiter(LOOKS_AT_ONCE)

    async def look_at(name: str) -> None:
        try:
            async with limiter:
                found[name] = await _summary(service, name)
        except LongwatchError as error:
            refusals.append(error)

    async with trio.open_nursery() as nursery:
        for name in names:
            nursery.start_soon(look_at, name)
    if refusals:
        raise refusals[0]
    return found


async def _summary(service: "Service", name: str) -> schemas.SessionSummary:
    if not is_remote(name):
        return await service.get_summary(name)
    undelivered = failure = None
    if letters := service.anywhere.require().outbox.of_session(name):
        if under_way := [letter for letter in letters if letter.is_under_way]:
            return _summary_of(under_way[0])
        name = letters[-1].session
        undelivered = _summary_of(letters[-1]) if letters[-1].status != "accepted" else None
        failures = (x for x in letters if x.status in ("refused", "lost") and not x.is_superseded)
        failure = next(failures, None)
    if undelivered and split(name)[0] == ANY_HOST:
        return undelivered
    try:
        summary = await service.anywhere.call(name, "GET", "", schemas.SessionSummary)
    except (HostDownError, FleetDownError) as error:  # Its work may well go on.
        return undelivered or schemas.SessionSummary(id=name, state="running", error=str(error))
    except MissingError:
        if not undelivered:
            raise
        return undelivered
    # Another message's answer must not pass for that of one which never arrived.
    return _summary_of(failure) if failure and summary.state == "idle" else summary


def _summary_of(letter: LetterView) -> schemas.SessionSummary:
    summary = schemas.SessionSummary(id=letter.session, title=letter.text, project=letter.project)
    if letter.is_under_way:
        summary.state, summary.blocked = "queued", letter.detail
    else:
        summary.last_status = "cancelled" if letter.status == "cancelled" else "failed"
        summary.last_error = letter.detail
    return summary
