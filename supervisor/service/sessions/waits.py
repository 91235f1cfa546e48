"""Waits for sessions to finish, and follows the events of all of them."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable

import trio
from trio import to_thread

from longwatch.store.journal import ExpiredError, Position, SessionEvent

from ...errors import BadRequestError, ConflictError, DiskError, GoneError
from ...sessions.registry import Registry
from ...sessions.watchers import Watcher
from .. import schemas
from ..restraints import OWNER, Asker

EVENTS_AT_ONCE = 200
HEARTBEAT_SECONDS = 15.0
WATCHER_HEARTBEAT_SECONDS = 5.0  # By this a screen soon notices a daemon that is frozen.
RETRY_SECONDS = 1.0

Events = list[tuple[Position, SessionEvent]]


def parse_position(text: str) -> Position:
    try:
        return Position.parse(text)
    except ValueError as error:
        raise BadRequestError(str(error)) from None


async def follow_all(
    registry: Registry, after: Position, watcher: Watcher | None = None
) -> AsyncGenerator[Events]:
    """Batches of events. The first comes at once, and an empty one says that all is well.

    A batch also comes when the `watcher` has something to tell.
    """
    news = registry.news
    while True:
        registry.check_open()
        end = news.journal.end
        try:
            events, after = await to_thread.run_sync(news.journal.read, after, EVENTS_AT_ONCE)
        except ExpiredError as error:
            raise GoneError(str(error)) from None
        yield events
        if len(events) < EVENTS_AT_ONCE:
            with trio.move_on_after(WATCHER_HEARTBEAT_SECONDS if watcher else HEARTBEAT_SECONDS):
                await (watcher.wait() if watcher else news.journal_passes(end))


@contextlib.asynccontextmanager
async def lending(
    registry: Registry, asker: Asker, session_ids: tuple[str, ...]
) -> AsyncGenerator[set[str]]:
    """An agent that waits for sessions lends them its slot. This gives the agent's session."""
    runs = [] if asker is OWNER else await registry.agents.runs_behind(asker.find_pid)
    own = {session_id for session_id, _ in runs}
    with contextlib.ExitStack() as stack:
        for lender in own:
            for borrower in session_ids:
                stack.enter_context(registry.lending(lender, borrower))
        yield own


async def wait(
    registry: Registry,
    request: schemas.WaitRequest,
    asker: Asker,
    summarize: Callable[[str], Awaitable[schemas.SessionSummary]],
) -> schemas.Waited:
    """Each session is looked at once, and again only when it has changed."""
    summaries = dict[str, schemas.SessionSummary]()
    stale, changed = dict.fromkeys(request.sessions), trio.Event()
    wanted, deadline = frozenset(stale), trio.current_time() + request.timeout

    def note(session_id: str) -> None:
        if session_id in wanted:
            stale[session_id] = None
            changed.set()

    async with lending(registry, asker, tuple(stale)) as own:
        if len(own) == 1 and own <= wanted:
            raise ConflictError("an agent cannot wait for its own session, which waits for it")
        with registry.news.listening(note):
            while True:
                changed = trio.Event()
                for session_id in list(stale):
                    del stale[session_id]
                    try:
                        summaries[session_id] = await summarize(session_id)
                    except DiskError as error:  # Its work goes on once the disk does.
                        summaries[session_id] = schemas.SessionSummary(
                            id=session_id, state="running", error=str(error)
                        )
                        stale[session_id] = None
                found, left = [*summaries.values()], deadline - trio.current_time()
                if (outcome := outcome_of(request, found)) != "timeout" or left <= 0:
                    return schemas.Waited(outcome, found)
                with trio.move_on_after(min(left, RETRY_SECONDS) if stale else left):
                    await changed.wait()


def outcome_of(
    request: schemas.WaitRequest, summaries: list[schemas.SessionSummary]
) -> schemas.WaitOutcome:
    """What the answer would be if it were given now."""
    if (any if request.any else all)(summary.state == "idle" for summary in summaries):
        return "finished"
    needs_person = any(summary.state == "waiting" for summary in summaries)
    return "waiting" if needs_person and request.no_input else "timeout"
