"""The turn under way, in memory: a pure function of its inflight entries.

One thread adds entries while any other reads.
"""

import io
import threading
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict, replace

from longwatch.parsers import Usage

from .records import BY_TIMEOUT, InflightEntry, TurnEvent

MAX_GIST_CHARS = 300
EVENT_OVERHEAD = 256  # About what an event takes besides its texts, in memory and in a line.
_NO_OUTPUT = frozenset({"warning", "stop", "choice_changed"})


def weight_of(event: TurnEvent) -> int:
    return EVENT_OVERHEAD + len(event.text) + len(event.tool_input)


def shows_output(length: int, events: Iterable[TurnEvent], usage: Usage | None) -> bool:
    """Whether the model has said or done anything in a turn. `length` is that of its text."""
    has_tokens = usage and usage.output_tokens
    return bool(length or has_tokens or any(event.type not in _NO_OUTPUT for event in events))


class TurnStart(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is fixed when a turn opens. It is the `meta` of the inflight header."""

    turn_id: str
    started_at: datetime
    agent: str = ""
    provider: str = ""
    run: str = ""


class OpenTurn:
    def __init__(self, start: TurnStart) -> None:
        self.start = start
        self.message_ids: list[str] = []
        # The agent has ended its own part while sub-agents work, and may take the turn up again.
        self.pause: InflightEntry | None = None
        self._usage_before_pause: Usage | None = None
        self._usage: Usage | None = None
        self._owes_paragraph = False
        self._timed_out: list[str] = []
        self.position = -1
        self.size = 0  # in characters, of the text and the trace
        self.running_tools: dict[str, TurnEvent] = {}
        self.requests: dict[str, TurnEvent] = {}  # for approval, until the agent stops waiting
        self.decisions: dict[str, TurnEvent] = {}
        self.stop: TurnEvent | None = None  # the wish that this turn should end
        self._events: list[TurnEvent] = []
        self._text = io.StringIO(newline="")
        self._mutex = threading.Lock()

    def add(self, entries: Iterable[InflightEntry]) -> None:
        with self._mutex:
            for entry in entries:
                if entry.position is not None:
                    self.position = entry.position
                if entry.type == "text_delta":
                    if self._owes_paragraph and entry.text:
                        self._owes_paragraph = False
                        self._text.write("\n\n")
                    self.size += self._text.write(entry.text)
                elif entry.type == "usage":
                    self._usage = entry.usage
                elif entry.type == "paused":  # The agent counts its usage afresh from here.
                    self._usage_before_pause, self._usage = self.usage, None
                    self.pause, self._owes_paragraph = entry, self._text.tell() > 0
                elif entry.type == "message_taken":
                    self.message_ids.append(entry.message_id)
                else:
                    self._trace(entry)

    @property
    def usage(self) -> Usage | None:
        before, since = self._usage_before_pause, self._usage
        return before + since if before and since else before or since

    @property
    def length(self) -> int:
        with self._mutex:
            return self._text.tell()

    @property
    def has_output(self) -> bool:
        with self._mutex:
            return shows_output(self._text.tell(), self._events, self.usage)

    @property
    def steps(self) -> int:
        return len(self._events)

    def since(
        self, events: int = 0, chars: int = 0, room: int | None = None
    ) -> tuple[list[TurnEvent], int, str]:
        """Copies of the events after the first `events`, and the text that goes with them.

        The text starts at the returned offset: `chars`, or earlier if some was withdrawn. With
        `room`, only a first part of about that many characters is returned.
        """
        with self._mutex:
            start, end = min(chars, self._text.tell()), self._text.tell()
            stop, weight, later = end if room is None else min(end, start + room), 0, []
            for index in range(events, len(self._events)):
                event = self._events[index]
                if event.text_offset > stop:
                    break
                if room is not None and weight > room:
                    stop = event.text_offset
                    break
                later.append(replace(event))
                start, weight = min(start, event.text_offset), weight + weight_of(event)
            self._text.seek(start)
            text = self._text.read(max(0, stop - start))
            self._text.seek(end)
            return later, start, text

    def entries(self) -> list[InflightEntry]:
        """Entries that would make this turn again."""
        events, _, text = self.since()
        entries = [InflightEntry(type="message_taken", message_id=key) for key in self.message_ids]
        if self.pause:
            entries += [InflightEntry(type="usage", usage=self._usage_before_pause), self.pause]
        written = 0
        for event in events:
            entries.append(InflightEntry(type="text_delta", text=text[written : event.text_offset]))
            entries.append(InflightEntry(**asdict(event)))
            written = event.text_offset
        entries.append(InflightEntry(type="text_delta", text=text[written:]))
        entries.append(InflightEntry(type="usage", usage=self._usage, position=self.position))
        return entries

    def undecided(self) -> list[TurnEvent]:
        with self._mutex:
            return [event for key, event in self.requests.items() if key not in self.decisions]

    def unanswered(self) -> str:
        """It names the requests that were denied only because nobody came. It may be empty."""
        if not (named := self._timed_out):
            return ""
        more = f", and {len(named) - 1} more" if len(named) > 1 else ""
        return f"nobody answered its request in time: {named[0]}{more}"

    def _trace(self, entry: InflightEntry) -> None:
        event = TurnEvent(**{name: getattr(entry, name) for name in TurnEvent.__struct_fields__})
        if event.type == "text_withdrawn":
            self._withdraw(entry.text_offset)
        event.text_offset = self._text.tell()
        self._events.append(event)
        self.size += weight_of(event)
        match event.type:
            case "tool_use":
                self.running_tools[event.tool_use_id] = event
            case "tool_result":
                event.end_at = event.at
                if call := self.running_tools.pop(event.tool_use_id, None):
                    call.end_at = event.at
            case "approval_request":
                self.requests[event.approval_id] = event
            case "approval_decision":
                self.decisions[event.approval_id] = event
                if event.by == BY_TIMEOUT and (request := self.requests.get(event.approval_id)):
                    self._timed_out.append(request.gist[:MAX_GIST_CHARS])
            case "approval_closed":
                self.requests.pop(event.approval_id, None)
            case "stop":
                # A stop that is meant to last overrules one after which the work would go on.
                self.stop = event if not self.stop or self.stop.cause else self.stop

    def _withdraw(self, keep: int) -> None:
        keep = min(keep, self._text.tell())
        self._text.seek(keep)
        self._text.truncate()
        for event in reversed(self._events):
            if event.text_offset <= keep:
                break
            event.text_offset = keep
