"""How the work of an entry's session stands."""

import contextlib
from itertools import takewhile
from typing import NamedTuple

from trio import to_thread

from longwatch.store import Layout, catalog, history, setbacks
from longwatch.store.records import Until
from longwatch.store.worktrees.queue_entries import Entry

from ...errors import MissingError
from ...sessions.registry import Registry
from ...sessions.session_core import SessionSnapshot
from ...workspaces import bases
from ...workspaces.git import Git
from ...workspaces.trees import tree_of
from ..access import using
from ..review import land_wishes, prompts
from . import states
from .line import Basis


class Work(NamedTuple):
    state: states.Work
    last_turn_id: str = ""
    cause: str = ""
    has_other_messages: bool = False  # Somebody else than the queue wrote to it during a round.
    failed_check: Until | None = None


LOOKING = BUSY = Work("busy")


async def look(registry: Registry, session_id: str, entry: Entry) -> Work:
    """A session at work changes at every step, so that answer costs nothing."""
    if _is_busy(registry.snapshot(session_id)):
        return BUSY
    layout = registry.layout
    with using(registry, session_id) as session:
        async with session.standing_still():
            if _is_busy(session.snapshot()):
                return BUSY
            last = await to_thread.run_sync(land_wishes.last_turn_id, layout, session_id)
            setback = await to_thread.run_sync(setbacks.stored, layout, session_id)
            check = await to_thread.run_sync(land_wishes.failed_check, layout, session_id)
            has_others = entry.round > 0 and await to_thread.run_sync(
                _has_other_messages, layout, session_id, entry.last_turn_id
            )
    if entry.terms.stands and not await _has_run(registry, session_id, entry.message_ids):
        return Work("absent", last)
    if setback and not entry.terms.force:
        return Work("failed", last, setback.cause or setback.status, has_others, check)
    return Work("passed", last, has_other_messages=has_others)


def _has_other_messages(layout: Layout, session_id: str, since_id: str) -> bool:
    turns = (line.record for line in history.skim(layout, session_id))
    return any(
        turn.role != "assistant"
        and turn.message_ids
        and not (turn.notice or turn.continues or turn.status == "cancelled")
        and turn.source != prompts.SOURCE
        for turn in takewhile(lambda turn: turn.id != since_id, turns)
    )


def start(layout: Layout, session_id: str) -> Basis:
    """The commit on which the work was done. It blocks."""
    if not (worktree := catalog.read_meta(layout, session_id).worktree):
        raise MissingError(f"session {session_id} has no worktree")
    _, commit = bases.head_and_branch_point(layout, session_id, worktree)
    return Basis(commit, tree_of(Git(worktree.repository), commit))


async def is_accepted(registry: Registry, session_id: str, message_id: str) -> bool:
    return bool(await _status_of(registry, session_id, message_id))


async def _has_run(registry: Registry, session_id: str, message_ids: tuple[str, ...]) -> bool:
    for message_id in reversed(message_ids):
        if await _status_of(registry, session_id, message_id) not in ("", "cancelled"):
            return True
    return False


async def _status_of(registry: Registry, session_id: str, message_id: str) -> str:
    with using(registry, session_id) as session, contextlib.suppress(MissingError):
        return (await session.find(message_id)).status
    return ""


def _is_busy(live: SessionSnapshot | None) -> bool:
    return bool(live and (live.state != "idle" or live.handed_off))
