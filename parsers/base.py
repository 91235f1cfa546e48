"""What every parser shares: lines in, events out, and the state of the conversation.

A parser's state is a pure function of the bytes that it was fed. The methods that make commands
change none of it. So a new daemon that feeds the same output to a new parser knows all that the
old daemon knew, and can go on talking to the same process.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from . import wire
from .commands import Decision, Options, Prompt, command_in
from .descriptions import Description, FileEdit, Kind, guess, searchable_fields
from .events import (
    AgentError,
    AgentEvent,
    ApprovalClosed,
    ApprovalRequest,
    ChoiceChanged,
    Done,
    MessageRefused,
    MessageTaken,
    SessionStart,
    TextDelta,
    TextWithdrawn,
    ToolUse,
    Unknown,
    Usage,
)
from .installation import Installation
from .lines import MAX_LINE_BYTES, LineSplitter
from .needs import ConversationFiles, Needs
from .offers import Capabilities, Choice, Chosen, Offer, Window, Work
from .todos import Todos
from .trust_rules import TrustRules
from .wire import Json

PARAGRAPH_BREAK = "\n\n"
MAX_WINDOWS = 20


class Checkpoint(Struct, frozen=True):
    """All that a parser remembers between turns. A new one can start from here."""

    offset: int = 0
    conversation_id: str | None = None
    background_tasks: int = 0
    state: dict[str, Any] = field(default_factory=dict)  # Only its own parser reads this JSON.
    work: dict[str, Work] = field(default_factory=dict)
    offer: Offer | None = None
    chosen: Chosen | None = None
    windows: tuple[Window, ...] = ()

    def __hash__(self) -> int:
        return hash((self.offset, self.conversation_id, self.background_tasks))


class Variables(Struct, frozen=True, kw_only=True):
    """The environment variables that a CLI reads. It inherits them, and no other CLI does."""

    settings: tuple[str, ...] = ()  # These hold no secret. A name may have a `*` in it.
    prefixes: tuple[str, ...] = ()  # Any other name that starts so might hold a secret.
    private: tuple[str, ...] = ()  # No agent inherits these from the daemon.


class PendingApproval(NamedTuple):
    event: ApprovalRequest
    request: Json  # as the CLI sent it; the answer quotes parts of it


class Parser(ABC):
    """One agent process's side of the conversation. Subclass it to add a CLI."""

    capabilities: Capabilities = Capabilities()  # A process may turn out to have others.
    offer: Offer = Offer()
    command: ClassVar[tuple[str, ...]] = ()  # It is empty if each provider must give its own.
    usual_modes: ClassVar[tuple[Choice, ...]] = ()  # These rank a mode before the CLI is asked.
    oldest_version: ClassVar[tuple[int, ...]] = ()  # An older CLI is refused by name.
    heeds_unattended: ClassVar[bool] = False  # `Options.unattended` changes how it is started.
    environment: ClassVar[Mapping[str, str]] = {}  # Its process is started with these.
    variables: ClassVar[Variables] = Variables()
    trust_rules: ClassVar[TrustRules] = TrustRules()
    # The CLI loads code or permissions from these names at the top of a project.
    other_shells: ClassVar[tuple[str, ...]] = ()  # These tools run commands that are not bash's.
    project_settings: ClassVar[tuple[str, ...]] = ()
    version_arguments: ClassVar[tuple[str, ...]] = ("--version",)
    tool_kinds: ClassVar[Mapping[str, Kind]] = {}  # The keys are the names of its tools.

    def __init__(
        self,
        options: Options | None = None,
        *,
        checkpoint: Checkpoint | None = None,
        max_line_bytes: int = MAX_LINE_BYTES,
    ) -> None:
        checkpoint = checkpoint or Checkpoint()
        self.options = options or Options()
        self.conversation_id = checkpoint.conversation_id
        unnamed = {f"unnamed {n}": Work("task") for n in range(checkpoint.background_tasks)}
        self.work: Mapping[str, Work] = checkpoint.work or unnamed
        self.offer = checkpoint.offer or self.known_offer()
        self.capabilities = self.offer.capabilities
        # This is what the process now runs with, in the words in which it was chosen.
        self.chosen = checkpoint.chosen or self.options.chosen
        self.model = ""  # This is the one that answers, as the CLI names it. Turns store it.
        self.windows = checkpoint.windows  # These are the latest that this process was told.
        self.reports_on_stderr = False  # Some failures show only there. See `trouble_in`.
        self.is_surveyed = False  # It has said all that `survey` asked.
        self.in_turn = False
        self.fatal: AgentError | None = None  # once set, the process is best ended
        self.approvals: dict[str, PendingApproval] = {}
        self.received: set[str] = set()  # messages that the CLI holds but has not begun
        self.last_probe: str | None = None  # the latest probe that it answered
        self.refusals: list[bytes] = []  # answers to requests we do not know; send, then clear
        self.junk_lines = 0  # Lines that hold no JSON object, since the last turn ended.

        self._next_request = b""
        self._lines = LineSplitter(checkpoint.offset, max_line_bytes)
        self._events: list[AgentEvent] = []
        self._taken: set[str] = set()
        self._usage = Usage()
        self._turn_chars = 0
        self._block: list[str] = []  # the deltas of the block of text being streamed
        self._block_start = 0
        self._skipping_turn = False
        self._junk_start: int | None = None  # Where the junk begins that the output ends with.
        self._restore_state(checkpoint.state)

    @classmethod
    def known_offer(cls) -> Offer:
        """What is known without asking the CLI."""
        return replace(cls.offer, capabilities=cls.capabilities)

    @classmethod
    def login_variables(cls, installation: Installation) -> list[str]:
        """The names and patterns of the variables that this CLI inherits from the daemon."""
        return [*cls.variables.settings, *(f"{prefix}*" for prefix in cls.variables.prefixes)]

    @classmethod
    def needs(cls, installation: Installation, project: Sequence[str] = ()) -> Needs:
        """What this CLI must be able to reach when it is confined.

        `project` has the real paths of the session's directory and of its repository's checkout.
        What the CLI has noted about those is kept in the copies, and nothing about any other.
        """
        return Needs()

    @classmethod
    def conversation_files(
        cls, installation: Installation, conversation_id: str
    ) -> ConversationFiles:
        """What to copy so that this conversation resumes elsewhere. Empty if copying cannot."""
        return ()

    @classmethod
    def source_conversation(cls, first_line: bytes) -> str | None:
        """The conversation that a copied file builds on, whose files must then be copied too."""
        return None

    @classmethod
    def usual_sandbox(cls, installation: Installation) -> str | None:
        """The `Options.sandbox` for its own screen, when a confined conversation goes on outside.

        That screen would otherwise resume with no sandbox, as the conversation last ran.
        """
        return None

    @classmethod
    def configured_mode(cls, installation: Installation) -> str | None:
        """The permission mode that the user's own settings give a process for which we set none."""
        return None

    @classmethod
    def schema_option(cls, schema: Json | None) -> str | None:
        """`Options.schema`, for a CLI that can be given this schema only as it starts."""
        return None

    # Output

    def feed(self, data: bytes) -> list[AgentEvent]:
        """The events of every line that `data` finishes."""
        return [event for _, event in self.feed_positioned(data)]

    def feed_positioned(self, data: bytes) -> list[tuple[int, AgentEvent]]:
        """As `feed`, with a position for each event that rises and is the same on a replay.

        It is the offset of the event's line plus its index among that line's events.
        """
        positioned: list[tuple[int, AgentEvent]] = []
        events = self._events
        for offset, line in self._lines.feed(data):
            if line is None:
                self._fail_overlong_line()
            elif self._block and not self._skipping_turn and (text := self._only_text(line)):
                positioned.append((offset, self._add_text(text)))
            else:
                self._read_line(offset, line)
            if events:
                positioned.extend(enumerate(events, offset))
                events.clear()
        return positioned

    def feed_joined(self, data: bytes) -> list[tuple[int, AgentEvent]]:
        """As `feed_positioned`, but many lines of text may come as one delta, at the last's place.

        That is several times as fast. It is not for a replay, which may have to begin among them.
        """
        start, end = data.find(b"\n") + 1, data.rfind(b"\n") + 1
        if start == end:
            return self.feed_positioned(data)
        positioned, lines = self.feed_positioned(data[:start]), data[start:end]
        may_join = self._block and not self._skipping_turn and len(lines) <= self._lines.max_bytes
        if not (may_join and (text := self._only_text(lines))):
            return positioned + self.feed_positioned(data[start:])
        position = self._lines.offset + lines.rfind(b"\n", 0, -1) + 1
        self._lines.offset += len(lines)
        return [*positioned, (position, self._add_text(text)), *self.feed_positioned(data[end:])]

    def _add_text(self, text: str) -> TextDelta:
        self._block.append(text)
        self._turn_chars += len(text)
        self._junk_start = None
        return TextDelta(text)

    @property
    def useful_end(self) -> int:
        """The offset after which there is only junk, or a line that is not finished."""
        return self._lines.offset if self._junk_start is None else self._junk_start

    @property
    def may_be_working_unseen(self) -> bool:
        """Whether a silence may be a tool call that the CLI does not show."""
        return False

    def trouble_in(self, text: str) -> AgentError | None:
        """A failure that the CLI would sit out for long, and tells of only on its stderr.

        `text` holds the whole lines that are new there in this turn. No state is changed.
        """
        return None

    def checkpoint(self) -> Checkpoint | None:
        """Where a new parser could take over, or None while something is under way."""
        if self.in_turn or self.approvals or self.received or self.fatal or self._lines.mid_line:
            return None
        return Checkpoint(
            offset=self._lines.offset,
            conversation_id=self.conversation_id,
            background_tasks=len(self.work),
            state=self._save_state(),
            work=dict(self.work),
            offer=None if self.offer == self.known_offer() else self.offer,
            chosen=None if self.chosen == self.options.chosen else self.chosen,
            windows=self.windows,
        )

    def _save_state(self) -> Json:
        """What a subclass must remember from one turn to the next."""
        return {}

    def _restore_state(self, state: Json) -> None:  # noqa: B027
        """Sets a subclass up from what `_save_state` gave. For a new process, that is empty."""

    def _read_line(self, offset: int, line: bytes) -> None:
        if (message := wire.decode(line)) is not None:
            self._junk_start = None
        else:
            self.junk_lines += 1
            if self._junk_start is None:
                self._junk_start = offset
        if not (message and self._read(message)) and line.strip():
            self._events.append(Unknown(line.decode(errors="replace")))

    @abstractmethod
    def _read(self, message: Json) -> bool:
        """Take in one line. False if its type is unknown."""

    def _only_text(self, lines: bytes) -> str | None:
        """A shortcut for the commonest lines: their text, if all only add to the open block."""
        return None

    # Descriptions. Stored turns are described when they are read, so these use no state.

    @classmethod
    def describe_tool(cls, name: str, fields: Json) -> Description:
        """`fields` is the call's input. A model wrote it, so any field may have any type."""
        guessed = guess(fields)
        return replace(guessed, kind=cls.tool_kinds.get(name, guessed.kind))

    @classmethod
    def describe_approval(cls, name: str, detail: str, scope: str) -> Description:
        """For an `ApprovalRequest` that has no description, from its other fields."""
        if (fields := wire.decode_text(detail)) is not None:
            return cls.describe_tool(name, fields)
        return Description(kind=cls.tool_kinds.get(name, "other"), subject=detail)

    @classmethod
    def todos_after(cls, todos: Todos, name: str, fields: Json, result: str) -> Todos:
        """The agent's to-do list after a call that succeeded."""
        return todos

    @classmethod
    def search_text(cls, name: str, fields: Json) -> str:
        """The words by which a call is found. The contents of a file are not among them."""
        return cls.describe_tool(name, fields).subject or " ".join(searchable_fields(fields))

    def file_edit(self, approval_id: str) -> FileEdit | None:
        """The change that a request asks for, if only the file itself can give its true diff."""
        return None

    # Commands

    def data_to_send(self) -> bytes:
        """What the parser itself wants written to the CLI. Each byte is returned once."""
        data = b"".join(self.refusals) + self._next_request
        self.refusals.clear()
        self._next_request = b""
        return data

    def enforced_environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Variables that its process gets last, given all that it would get otherwise."""
        return {}

    def survey(self) -> bytes | None:
        """All that is sent to a process that is started only to fill in `offer`.

        With None, there is nothing to ask. No model is called, and `is_surveyed` is set at the end.
        """
        return None

    def change(self, wanted: Chosen) -> bytes:
        """Asks an idle process for another model or mode. Its reply updates `chosen`.

        A probe follows. If `chosen` is still not what is wanted when that is answered, the process
        is replaced by a new one. So it is safe to send nothing.
        """
        return b""

    def conclusion(self) -> bytes:
        """Ends a turn that the CLI began and will not end itself. It is sent after a silence.

        It is empty if no such turn is open.
        """
        return b""

    def is_command(self, text: str) -> bool:
        """Whether the CLI takes this for a command, so that no text may be added to it."""
        return any(choice.id == command_in(text).name for choice in self.offer.commands)

    @property
    @abstractmethod
    def ready(self) -> bool:
        """Whether a prompt may be sent."""

    @abstractmethod
    def arguments(self) -> list[str]:
        """What follows the CLI's command. Raises `NotSupportedError` for an option it lacks."""

    @abstractmethod
    def interactive_arguments(self) -> list[str]:
        """What opens the CLI's own screen on the conversation `options.resume`."""

    @abstractmethod
    def handshake(self) -> bytes:
        """What a new process is sent first."""

    @abstractmethod
    def prompt(self, prompt: Prompt) -> bytes:
        """Starts a turn, or joins the running one.

        Raises `NotSupportedError` for a command that the CLI cannot carry out.
        """

    @abstractmethod
    def interrupt(self) -> bytes:
        """Ends the running turn and its command."""

    @abstractmethod
    def answer(self, approval_id: str, decision: Decision) -> bytes:
        """Answers one of `approvals`. Sending it twice is harmless."""

    @abstractmethod
    def probe(self, probe_id: str) -> bytes:
        """A harmless request, answered only after every earlier prompt was acknowledged.

        It is empty if the CLI would not answer now.
        """

    @property
    def probe_is_proof(self) -> bool:
        """Whether the answer to a probe shows that an unacknowledged message never arrived."""
        return self.capabilities.acknowledges

    # For subclasses

    def _emit(self, event: AgentEvent) -> None:
        if not self._skipping_turn:
            self._events.append(event)

    def _name_conversation(self, conversation_id: str) -> None:
        if conversation_id and conversation_id != self.conversation_id:
            self.conversation_id = conversation_id
            self._events.append(SessionStart(conversation_id))

    def _learn(self, **facts: Any) -> None:
        """Replaces fields of `offer`."""
        self.offer = replace(self.offer, **facts)
        self.capabilities = self.offer.capabilities

    def _note_choice(self, **choices: str | None) -> None:
        """Replaces fields of `chosen`. Within a turn, that is a change made inside the CLI."""
        for setting, value in choices.items():
            if value != getattr(self.chosen, setting):
                self.chosen = replace(self.chosen, **{setting: value})
                if self.in_turn and value:
                    self._emit(ChoiceChanged(setting, value))

    def _note_windows(self, told: Sequence[Window]) -> None:
        """A report may leave a window out, and what was last said of that one still holds."""
        by_name = {window.name: window for window in (*self.windows, *told)}
        self.windows = tuple(by_name.values())[-MAX_WINDOWS:]

    def _request_next(self, data: bytes) -> None:
        """The next step of an exchange. It replaces the last, so a replay repeats no step.

        When the last step is answered, call this with nothing to send.
        """
        self._next_request = data

    def _take(self, message_id: str) -> None:
        if message_id and message_id not in self._taken:
            self._skipping_turn = False
            self.in_turn = True
            self.received.discard(message_id)
            self._taken.add(message_id)
            self._emit(MessageTaken(message_id))

    def _refuse(self, message_id: str, reason: str) -> None:
        self.received.discard(message_id)
        self._events.append(MessageRefused(message_id, reason))

    def _stream_text(self, text: str) -> None:
        if not text:
            return
        self.in_turn = True
        starts_paragraph = not self._block and self._turn_chars
        self._block.append(text)
        if starts_paragraph:
            text = PARAGRAPH_BREAK + text
        self._turn_chars += len(text)
        if not self._skipping_turn:
            self._events.append(TextDelta(text))

    def _finish_text(self, whole: str) -> None:
        """The CLI repeated a block in full. That version wins, but text counts only once."""
        streamed = "".join(self._block)
        if not whole.startswith(streamed):
            self._withdraw_text()
            streamed = ""
        self._stream_text(whole[len(streamed) :])
        self._keep_text()

    def _keep_text(self) -> None:
        self._block = []
        self._block_start = self._turn_chars

    def _withdraw_text(self) -> None:
        if self._block:
            self._emit(TextWithdrawn(self._turn_chars - self._block_start))
            self._turn_chars = self._block_start
            self._block = []

    def _report_usage(self, turn_total: Usage) -> None:
        if self.in_turn and turn_total != self._usage:
            self._usage = turn_total
            self._emit(turn_total)

    def _use_tool(self, tool_use_id: str, name: str, tool_input: object) -> None:
        description = self.describe_tool(name, wire.as_object(tool_input))
        self._emit(ToolUse(tool_use_id, name, wire.to_json(tool_input), description))

    def _open_approval(self, event: ApprovalRequest, request: Json) -> None:
        if event.approval_id not in self.approvals:
            if not event.description:
                description = self.describe_approval(event.tool_name, event.detail, event.scope)
                event = replace(event, description=description)
            self.approvals[event.approval_id] = PendingApproval(event, request)
            self._emit(event)

    def _close_approval(self, approval_id: str) -> None:
        if self.approvals.pop(approval_id, None):
            self._emit(ApprovalClosed(approval_id))
            if not self.in_turn and not self.approvals:
                # A sub-agent asked between turns, and its request was a turn of its own.
                self._emit_ending(Done())

    def _emit_ending(self, ending: Done | AgentError) -> None:
        if isinstance(ending, Done) and any(work.is_sub_agent for work in self.work.values()):
            ending = replace(ending, goes_on=True)
        self._emit(ending)

    def _end_turn(self, ending: Done | AgentError) -> None:
        self._emit_ending(ending)
        self.in_turn = self._skipping_turn = False
        self._taken.clear()
        self._usage = Usage()
        self._turn_chars = self.junk_lines = 0
        self._keep_text()
        # A sub-agent may still be waiting, and must not vanish with its parent's turn.
        self._events.extend(pending.event for pending in self.approvals.values())

    def _fail_process(self, error: AgentError) -> None:
        self.fatal = error
        self._events.append(error)

    def _fail_overlong_line(self) -> None:
        limit = self._lines.max_bytes
        error = AgentError(f"the agent wrote a line of more than {limit:,} bytes", "line_too_long")
        self.fatal = error
        if self.in_turn:
            self.approvals.clear()
            self._end_turn(error)
            self._skipping_turn = True


def short_id(*parts: object) -> str:
    """An id that a person can type, the same on every replay."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]
