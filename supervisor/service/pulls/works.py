"""How the work of a followed session stands, beside what was last pushed."""

import contextlib
from typing import NamedTuple

from trio import to_thread

from longwatch.store import Layout, catalog, history, setbacks
from longwatch.store.journal import key_of
from longwatch.store.pulls import Pull, Round
from longwatch.store.records import OWN_SOURCE
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.snapshots import read_workspace

from ...errors import MissingError
from ...sessions.registry import Registry
from ...sessions.session_core import SessionSnapshot
from ...workspaces.git import Git
from ..access import using
from ..review import land_wishes, prompts
from . import states, texts


class Work(NamedTuple):
    state: states.Work
    last_turn_id: str = ""
    cause: str = ""
    tree: str = ""
    pushed: str = ""
    pushed_tree: str = ""
    has_unpushed: bool = False
    is_joined: bool = False
    is_archived: bool = False

    @property
    def key(self) -> str:
        return key_of(self.last_turn_id, self.tree)


BUSY = Work("busy")


async def look(registry: Registry, session_id: str, pull: Pull) -> Work:
    if _is_busy(registry.snapshot(session_id)):
        return BUSY
    with using(registry, session_id) as session:
        await session.settled()
        async with session.standing_still():
            if _is_busy(session.snapshot()):
                return BUSY
            work = await to_thread.run_sync(_stored, registry.layout, session_id, pull)
        with contextlib.suppress(MissingError):
            is_sent = pull.round and pull.round.step == "sent"
            if pull.round and is_sent and (await session.find(pull.round.id)).status == "cancelled":
                return work._replace(state="failed", cause="its message was cancelled")
    return work


def _stored(layout: Layout, session_id: str, pull: Pull) -> Work:
    meta, files = catalog.read_meta(layout, session_id), read_workspace(layout, session_id)
    assert meta.worktree
    setback, tree = setbacks.stored(layout, session_id), files.latest.tree if files.latest else ""
    pushed = landings.read_landings(layout, session_id).pushed if pull.number else ""
    is_known = pushed == pull.head or not pushed
    pushed_tree = (
        pull.files if is_known else Git(meta.worktree.repository).find(f"{pushed}^{{tree}}")
    )
    return Work(
        state="passed" if not setback else "stopped" if setback.is_a_persons_stop else "failed",
        last_turn_id=land_wishes.last_turn_id(layout, session_id),
        cause=(setback.cause or setback.status) if setback else "",
        tree=tree,
        pushed=pushed,
        pushed_tree=pushed_tree,
        has_unpushed=tree != pushed_tree if pushed else bool(files.changes and files.changes.files),
        is_joined=bool(pull.round and _is_joined(layout, session_id, pull.round)),
        is_archived=meta.archived,
    )


def _is_joined(layout: Layout, session_id: str, round: Round) -> bool:
    for turn in (line.record for line in history.skim(layout, session_id)):
        if turn.id == round.after:
            break
        is_ours = turn.continues or turn.source in (texts.SOURCE, OWN_SOURCE, *prompts.OWN_SOURCES)
        if turn.role == "user" and not is_ours and turn.status != "cancelled":
            return True
    return False


def _is_busy(live: SessionSnapshot | None) -> bool:
    return bool(live and (live.state != "idle" or live.handed_off))


def has_followed(layout: Layout, session_id: str, pull: Pull) -> bool:
    """Whether its files have gone on from the merge. It blocks."""
    landed = landings.read_landings(layout, session_id).landed
    return bool(landed and landed.entry_id == pull.id)


def has_changes(layout: Layout, session_id: str) -> bool:
    """It blocks."""
    changes = read_workspace(layout, session_id).changes
    return bool(changes and changes.files)
