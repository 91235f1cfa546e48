"""Copies the start of a session's history into a new session, which then stands alone.

Everything here blocks, and takes no lock: the part of a conversation that is copied never changes.
"""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from longwatch.parsers.commands import WHOLE_CONVERSATION

from . import blobs, catalog, disk, history
from .catalog import AgentRecord, ForkSource, Meta
from .errors import NotFoundError, StoreError
from .inbox import gaps
from .inbox.inbox_log import Inbox, Progress
from .inbox.statuses import OPEN_STATUSES
from .jsonl import Writer
from .layout import Layout, is_id
from .records import Attachment, ConversationTurn, own_notice
from .repairs import log_repair
from .uploads import hand_down
from .worktrees import snapshots
from .worktrees.snapshots import Arrival, TurnFiles, Workspace

NOTICE = "forked"


class Cut(NamedTuple):
    """The part of a session's conversation that a fork takes."""

    session: str
    end: int  # This is an offset in the conversation.
    turns: int  # This counts its answers.
    turn_id: str  # This is the last of them.
    sources: dict[str, ForkSource]  # By agent, this is what its CLI can copy.
    has_attachments: bool


class Files(NamedTuple):
    workspace: Workspace
    turns: list[TurnFiles]
    arrivals: list[Arrival]
    copy_rest: Callable[[Layout, str], None]  # It is given the fork's layout and id.


def find_cut(layout: Layout, session_id: str, end: int, at: int | None) -> Cut:
    """It ends with answer `at` and that answer's check, or else before the turn under way.

    If the conversation is shorter than that, it has fewer `turns`.
    """
    cut = whole = Cut(session_id, 0, 0, "", {}, False)
    is_in_turn = False
    for line in history.forwards(layout, session_id, end=end):
        turn = line.record
        if cut.turns == at and not turn.check:
            break
        cut = cut._replace(
            end=line.end,
            sources=_sources_after(turn, cut),
            has_attachments=cut.has_attachments or bool(turn.attachments),
        )
        if turn.role == "assistant":
            cut, is_in_turn = cut._replace(turns=cut.turns + 1, turn_id=turn.id), False
        elif turn.message_ids and not turn.status:
            is_in_turn = True
        if not is_in_turn:
            whole = cut
    return whole


def _sources_after(turn: ConversationTurn, before: Cut) -> dict[str, ForkSource]:
    if turn.notice == "reset":
        return {}
    if any(event.type == "conversation_cleared" for event in turn.events):
        return {name: source for name, source in before.sources.items() if name != turn.agent}
    if not (turn.fork_point and turn.cli_session_id):
        return before.sources
    source = ForkSource(
        session=turn.copied_from or before.session,
        cli_session_id=turn.cli_session_id,
        turn_id=turn.id,
        fork_point=turn.fork_point,
    )
    return before.sources | {turn.agent: source}


def can_copy(layout: Layout, source: ForkSource) -> bool:
    """Whether a copy that the CLI has made by now, or makes at once, holds no later turn."""
    if source.fork_point != WHOLE_CONVERSATION:
        return True
    with contextlib.suppress(StoreError, OSError):
        # A turn passes through these three files in this order, so it cannot slip between them.
        if Inbox(layout, source.session, log_repair).read().with_status("sent", "running"):
            return False
        if layout.inflight(source.session).exists():
            return False
        last = history.last_answer(layout, source.session)
        return bool(last and last.id == source.turn_id and not last.copied_from)
    return False


def create_fork(
    layout: Layout,
    session_id: str,
    meta: Meta,
    agents: list[AgentRecord],
    cut: Cut,
    notice: str,
    files: Files | None = None,
) -> None:
    """The fork appears whole or not at all. `notice` follows the copied turns, if there are any."""
    with catalog.staged_session(layout, session_id, meta, agents) as staging:
        with _writer(staging.conversation(session_id), session_id) as conversation:
            conversation.create({"cwd": meta.cwd})
            for turn in _inherited_turns(layout, cut):
                for name in blobs.names(turn):
                    _copy(layout.blobs(cut.session), staging.blobs(session_id), name)
                turn.attachments = [
                    _copy_upload(layout, cut.session, staging, session_id, attachment)
                    for attachment in turn.attachments
                ]
                conversation.append(turn)
            if cut.end:
                conversation.append(own_notice(NOTICE, notice))
        _settle_messages(staging, session_id)
        if files:
            files.copy_rest(staging, session_id)
            for arrival in files.arrivals:
                snapshots.keep_arrival(staging, session_id, arrival)
            for turn_files in files.turns:
                snapshots.write_turn(staging, session_id, turn_files)
            snapshots.write_workspace(staging, session_id, files.workspace)
        if not layout.session(cut.session).is_dir():  # Some of its files may have been missed.
            raise NotFoundError(f"session {cut.session} was removed")


def _inherited_turns(layout: Layout, cut: Cut) -> Iterator[ConversationTurn]:
    """They have no usage, no place in a spool, and promise nothing that is not there."""
    held: list[ConversationTurn] = []  # The first of these promises a check, a round or a try.
    for line in history.forwards(layout, cut.session, end=cut.end):
        turn = replace(
            line.record,
            copied_from=line.record.copied_from or cut.session,
            usage=None,
            session_usage=None,
            origin=None,
            unchecked_turn="",
        )
        if (turn.until or turn.recovery) and turn.outcome:
            yield from held
            held = []
        is_owed_a_check = turn.until and turn.status == "answered"
        if held or is_owed_a_check or (turn.outcome and not turn.is_final):
            held.append(turn)
        else:
            yield turn
    if held and held[0].check:
        held[0].check = replace(held[0].check, next_message_id="")
    elif held:
        held[0].until = held[0].next_try = None
    yield from held


def _settle_messages(staging: Layout, session_id: str) -> None:
    """The inbox knows the copied messages as ended, or it would be taken for one that lost them."""
    turns = (line.record for line in history.forwards(staging, session_id))
    records = gaps.missing_records(turns, {}, {}, "")
    outcomes = [
        replace(record, status="interrupted") if record.status in OPEN_STATUSES else record
        for record in records
        if isinstance(record, Progress)
    ]
    if outcomes:
        with _writer(staging.settled(session_id), session_id) as settled:
            settled.create()
            settled.append(*outcomes)


def _writer(path: Path, session_id: str) -> Writer:
    return Writer(path, owner=session_id, sync="flush", lock=False, report=log_repair)


def _copy_upload(
    layout: Layout, original: str, staging: Layout, session_id: str, attachment: Attachment
) -> Attachment:
    if not _copy(layout.uploads(original), staging.uploads(session_id), attachment.stored_name):
        return replace(attachment, stored_name="", url="", abs_path="")
    return hand_down(attachment, staging, layout, session_id)


def _copy(source: Path, target: Path, name: str) -> bool:
    """False if the original has lost the file."""
    if not is_id(name) or not (source / name).is_file():
        return False
    if not (target / name).exists():
        disk.make_directory(target)
        disk.copy_file(source / name, target / name)
    return True
