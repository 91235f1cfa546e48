"""Reads one wick session as our own records, mending what a crash left. It changes nothing."""

import contextlib
import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from longwatch.parsers.wire import DECODE_ERRORS, content_text

from .. import disk
from ..errors import CorruptError
from ..layout import is_id
from ..records import Attachment, ConversationTurn, Moment, Role, TurnEvent

T = TypeVar("T")
CUT_NOTE = "\n…(truncated, see raw.jsonl)"
# A quote inside a JSON string is escaped, so these can only be the start of an object.
TURN_START = re.compile(rb'(?=\{"(?:ts|turn_id|_meta)":)')
EVENT_START = re.compile(rb'(?=\{"(?:type|_meta)":)')


class WickMeta(Struct):
    created_at: Moment
    origin: str = ""
    active_agent: str = ""
    label: str = ""
    project_id: str = ""
    pending_input: list[str] | None = None


class WickAgent(Struct):
    name: str
    provider: str = ""
    cli_session_id: str = ""
    provider_sessions: dict[str, str] | None = None


class WickEvent(Struct):
    type: str = ""
    at: Moment | None = None
    end_at: Moment | None = None
    text: str = ""
    tool_name: str = ""
    tool_input: str = ""
    tool_use_id: str = ""
    is_error: bool = False
    event_id: str = ""
    large: bool = False


class WickTrace(Struct):
    events: list[WickEvent] | None = None


class WickTurn(Struct):
    ts: Moment
    role: Role
    text: str = ""
    turn_id: str = ""
    agent: str = ""
    provider: str = ""
    source: str = ""
    truncated: bool = False
    interrupted: bool = False
    is_error: bool = False
    has_trace: bool = False
    events: list[WickEvent] | None = None
    attachments: list[Attachment] | None = None


class WickSession:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.mends: list[str] = []
        self.dropped: list[bytes] = []
        self.meta = self._read("meta.json", WickMeta)
        self.agents = self._read("agents.json", list[WickAgent] | None) or []  # type: ignore[arg-type]

    def turns(self) -> Iterator[ConversationTurn]:
        last: WickTurn | None = None
        for turn in self._records("conversation.jsonl", WickTurn, TURN_START):
            if turn.has_trace:
                turn.events = self._read_trace(turn.turn_id)
            if last and _is_repeat(last, turn):
                self.mends.append(f"a turn was stored twice, at {turn.ts:%F %T}; kept one")
                self.dropped.append(msgspec.json.encode(turn))
                last = _better(last, turn)
                continue
            if last:
                yield _convert(last, turn.text if turn.is_error and turn.role == "system" else "")
            last = turn
        leftover = self._leftover(last)
        if last and leftover and _is_repeat(last, leftover):
            self.mends.append("inflight.jsonl held a turn that was stored already; kept one")
            last, leftover = _better(last, leftover), None
        elif leftover:
            self.mends.append("inflight.jsonl held an unfinished turn; kept it as truncated")
        yield from (_convert(turn, "") for turn in (last, leftover) if turn)

    def _leftover(self, last: WickTurn | None) -> WickTurn | None:
        entries = [e for e in self._records("inflight.jsonl", WickEvent, EVENT_START) if e.type]
        if not entries:
            return None
        active = [agent for agent in self.agents if agent.name == self.meta.active_agent]
        agent = [*active, *self.agents, WickAgent("")][0]
        return WickTurn(
            ts=known_time(entries[-1].at) or (last.ts if last else self.meta.created_at),
            role="assistant",
            text="".join(entry.text for entry in entries if entry.type == "text_delta"),
            agent=agent.name,
            provider=agent.provider,
            truncated=True,
            interrupted=True,
            events=[entry for entry in entries if entry.type != "text_delta"],
        )

    def _read(self, name: str, kind: type[T]) -> T:
        try:
            return disk.read_json(self.folder / name, kind)
        except FileNotFoundError:
            if name == "agents.json":
                return msgspec.convert([], kind)
            raise CorruptError(self.folder / name, None, "the file is missing") from None

    def _records(self, name: str, kind: type[T], starts: re.Pattern[bytes]) -> Iterator[T]:
        decode = msgspec.json.Decoder(kind).decode
        with contextlib.suppress(FileNotFoundError), (self.folder / name).open("rb") as file:
            for number, line in enumerate(file, 1):
                pieces = [
                    piece.strip() for piece in starts.split(line.removeprefix(b"\xef\xbb\xbf"))
                ]
                if len(pieces := [piece for piece in pieces if piece]) > 1:
                    self.mends.append(
                        f"{name}, line {number}, had records glued together; parted them"
                    )
                for piece in pieces:
                    if re.match(rb'\{\s*"_meta"', piece):
                        self._check_header(name, piece)
                        continue
                    try:
                        record = decode(piece)
                    except DECODE_ERRORS as error:
                        self.mends.append(
                            f"{name}, line {number}: set {len(piece)} bytes aside ({error})"
                        )
                        self.dropped.append(piece)
                    else:
                        yield record

    def _check_header(self, name: str, header: bytes) -> None:
        if (version := re.search(rb'"version": ?(\d+)', header)) and version[1] != b"1":
            raise CorruptError(
                self.folder / name, 1, f"wick's version {version[1].decode()} is unknown"
            )

    def _read_trace(self, turn_id: str) -> list[WickEvent]:
        index = self._read_part(turn_id, "index", WickTrace)
        events = (index and index.events) or []
        for event in events:
            if event.large and (payload := self._read_part(turn_id, event.event_id, WickEvent)):
                event.text, event.tool_input = payload.text, payload.tool_input or event.tool_input
        return events

    def _read_part(self, turn_id: str, name: str, kind: type[T]) -> T | None:
        with contextlib.suppress(CorruptError):
            if is_id(turn_id) and is_id(name):
                return self._read(f"thinking/{turn_id}/{name}.json", kind)
        self.mends.append(f"thinking/{turn_id}/{name}.json is missing or damaged; went without it")
        return None


def known_time(moment: datetime | None) -> datetime | None:
    """Go writes an unset time as year 1. So near either end, a change of time zone overflows."""
    return moment.astimezone(UTC) if moment and 1 < moment.year < 9999 else None


def _is_repeat(first: WickTurn, second: WickTurn) -> bool:
    """wick's recovery stores a turn again if it died between storing it and clearing up."""
    if first == second or (first.turn_id and first.turn_id == second.turn_id):
        return first.role == second.role
    if not (first.role == second.role == "assistant" and second.truncated):
        return False
    calls = [
        [e.tool_use_id for e in turn.events or () if e.type == "tool_use"]
        for turn in (first, second)
    ]
    stem = first.text.removesuffix(CUT_NOTE).rstrip("\ufffd")
    is_same = first.text == second.text or (stem != first.text and second.text.startswith(stem))
    return is_same and calls[0] == calls[1]


def _better(first: WickTurn, second: WickTurn) -> WickTurn:
    """The first was finished, but the second may have the text that the first's cap cut off."""
    if first.text.endswith(CUT_NOTE) and not second.text.endswith(CUT_NOTE):
        return msgspec.structs.replace(first, text=second.text, truncated=False)
    return first


def _convert(turn: WickTurn, error: str) -> ConversationTurn:
    converted = ConversationTurn(
        id=hashlib.sha256(msgspec.json.encode(turn)).hexdigest()[:16],
        ts=turn.ts,
        role=turn.role,
        source=turn.source,
        text=turn.text,
        attachments=turn.attachments or [],
        error=turn.text if turn.is_error else "",
    )
    if turn.role == "assistant":
        was_stopped = turn.interrupted or (turn.truncated and not turn.text.endswith(CUT_NOTE))
        converted.status = "failed" if error else "interrupted" if was_stopped else "answered"
        converted.agent, converted.provider, converted.error = turn.agent, turn.provider, error
        converted.truncated = converted.cut_off = turn.truncated or turn.interrupted
        converted.events = _convert_trace(turn)
    return converted


def _convert_trace(turn: WickTurn) -> list[TurnEvent]:
    events = turn.events or []
    ends = {event.tool_use_id: event.at for event in events if event.type == "tool_result"}
    trace: list[TurnEvent] = []
    for event in events:
        text = event.text
        if event.type == "tool_result" and turn.provider.startswith("claude"):
            with contextlib.suppress(msgspec.DecodeError, RecursionError):  # JSON, inside a string
                text = content_text(msgspec.json.decode(text)) or text
        trace.append(
            TurnEvent(
                type=event.type
                if event.type in ("thinking", "tool_use", "tool_result")
                else "warning",
                at=known_time(event.at),
                end_at=known_time(event.end_at) or known_time(ends.get(event.tool_use_id)),
                text=text,
                tool_name=event.tool_name,
                tool_input=event.tool_input,
                tool_use_id=event.tool_use_id,
                is_error=event.is_error,
            )
        )
    return trace
