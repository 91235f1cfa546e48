"""`inflight.jsonl`: the open turn's events, so that a crash can lose none that were shown."""

from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from longwatch import parsers

from .blobs import MAX_ASSISTANT_TURN_BYTES
from .described import describe_event
from .errors import CorruptError, NotFoundError
from .jsonl import LoadReport, Reader
from .layout import Layout
from .open_turn import TurnStart
from .records import InflightEntry


class Leftover(NamedTuple):
    start: TurnStart | None  # None if the crash came inside the header
    entries: list[InflightEntry]
    report: LoadReport


def load_inflight(layout: Layout, session_id: str) -> list[InflightEntry]:
    """The entries of the open turn, in order. Between turns there are none."""
    leftover = read_leftover(layout.inflight(session_id), salvage=False)
    if not leftover:
        return []
    provider = leftover.start.provider if leftover.start else ""
    return [describe_event(entry, provider) for entry in leftover.entries]


def read_leftover(path: Path, *, salvage: bool) -> Leftover | None:
    try:
        with Reader(path, InflightEntry, salvage=salvage) as reader:
            start = msgspec.convert(reader.header.meta, TurnStart) if reader.header else None
            return Leftover(start, list(reader), reader.report)
    except NotFoundError:
        return None
    except msgspec.ValidationError as error:
        raise CorruptError(path, 1, str(error)) from None


def entry_for(event: parsers.AgentEvent, at: datetime, length: int) -> InflightEntry | None:
    """How an event is written down, if it is. `length` is that of the answer so far."""
    match event:
        case parsers.TextDelta(text):
            return InflightEntry(type="text_delta", at=at, text=text) if text else None
        case parsers.TextWithdrawn(chars):
            return InflightEntry(type="text_withdrawn", at=at, text_offset=max(0, length - chars))
        case parsers.Thinking(text):
            return InflightEntry(type="thinking", at=at, text=text)
        case parsers.ToolUse(call, name, tool_input):
            return InflightEntry(
                type="tool_use", at=at, tool_use_id=call, tool_name=name, tool_input=tool_input
            )
        case parsers.ToolResult(call, text, is_error):
            return InflightEntry(
                type="tool_result", at=at, tool_use_id=call, text=text, is_error=is_error
            )
        case parsers.ApprovalRequest(description=description):
            return InflightEntry(
                type="approval_request",
                at=at,
                approval_id=event.approval_id,
                tool_name=event.tool_name,
                tool_use_id=event.tool_use_id,
                text=event.detail,
                scope=event.scope,
                questions=event.questions,
                description=description and description.within(MAX_ASSISTANT_TURN_BYTES),
            )
        case parsers.ApprovalClosed(approval_id):
            return InflightEntry(type="approval_closed", at=at, approval_id=approval_id)
        case parsers.MessageTaken(message_id):
            return InflightEntry(type="message_taken", at=at, message_id=message_id)
        case parsers.Usage():
            return InflightEntry(type="usage", at=at, usage=event)
        case parsers.AgentWarning(message):
            return InflightEntry(type="warning", at=at, text=message)
        case parsers.ChoiceChanged(setting, value):
            return InflightEntry(type="choice_changed", at=at, tool_name=setting, text=value)
        case parsers.Done(fork_point=point):  # Only one that does not end the turn comes here.
            return InflightEntry(type="paused", at=at, text=point)
        case parsers.ConversationCleared():
            return InflightEntry(type="conversation_cleared", at=at)
    return None
