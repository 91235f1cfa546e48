"""What an agent says and asks during a turn."""

import re
from typing import Literal

import msgspec
from msgspec.structs import replace

from .. import jsonrpc, wire
from ..api_errors import in_words
from ..base import short_id
from ..events import AgentError, AgentEvent, AgentWarning, Done, Thinking, ToolResult
from ..wire import Json, as_count, as_object, as_text, as_texts
from . import agents, messages, permissions, tool_calls, usage
from .messages import block_text, mark
from .selectors import MODE, has
from .session import AcpSession
from .tool_calls import ToolCall

MAX_THOUGHT_CHARS = 64 * 1024  # A longer thought is stored in parts.
# One line emits events for all of these, and a line has only as many positions as it has bytes.
MAX_INCOMPLETE_CALLS = MAX_CLOSED_AT_ONCE = 12
MAX_HELD_WARNINGS = 10
MAX_PAUSES = 50  # A request waits for its call's input while this many marks go back and forth.


class _Text(msgspec.Struct, gc=False):
    type: Literal["text"]
    text: str


class _Chunk(msgspec.Struct, gc=False, rename="camel", forbid_unknown_fields=True):
    session_update: Literal["agent_message_chunk"]
    content: _Text
    message_id: str | None = None


class _ChunkParams(msgspec.Struct, gc=False, rename="camel"):
    session_id: str
    update: _Chunk


class _ChunkLine(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    method: Literal["session/update"]
    params: _ChunkParams
    jsonrpc: str = ""


_CHUNKS = msgspec.json.Decoder(_ChunkLine)


class Turn:
    """What is forgotten when a turn ends."""

    def __init__(self) -> None:
        self.is_heard = False  # The agent answers marks during this turn.
        self.is_stopping = False
        self.will_be_ended = False  # The agent began it, and will say when it is over.
        self.is_retrying = False  # The model's stream broke, and has not been finished since.
        self.has_output = False
        self.message_id = ""  # It names the agent's message that is being streamed.
        self.thought: list[str] = []
        self.thought_chars = 0
        self.calls: dict[str, ToolCall] = {}
        self.incomplete_calls: dict[str, ToolCall] = {}
        self.finished_calls: set[str] = set()
        self.serial = 0  # This counts plans and requests, to give each an id.
        self.early_request: Json | None = None  # It came before the input of its call.
        self.pauses = 0


class AcpTurns(AcpSession):
    """Owns the turn under way: its text, thoughts, tool calls, requests and cost."""

    def _restore_state(self, state: Json) -> None:
        super()._restore_state(state)
        self._prompts_answered = as_count(state.get("prompts_answered"))
        self._session_cost: float | None = state.get("session_cost")  # as last reported
        self._cost_before_turn: float | None = state.get("cost_before_turn")
        self._held_warnings = as_texts(state.get("held_warnings"))
        self._turn = Turn()
        # These are to be sent. The keys say what for, so that a replay sends only the last of each.
        self._due: dict[str, bytes] = {}

    def _save_state(self) -> Json:
        own = {"prompts_answered": self._prompts_answered, "session_cost": self._session_cost}
        held = {"held_warnings": list(self._held_warnings)} if self._held_warnings else {}
        return super()._save_state() | own | held | {"cost_before_turn": self._cost_before_turn}

    def _emit(self, event: AgentEvent) -> None:
        """Only a turn can show a warning, so one that comes between turns waits for the next."""
        if not isinstance(event, AgentWarning) or self.in_turn or self.approvals:
            super()._emit(event)
        elif len(self._held_warnings) < MAX_HELD_WARNINGS:
            self._held_warnings.append(event.message)

    def _take(self, message_id: str) -> None:
        super()._take(message_id)
        held, self._held_warnings = self._held_warnings, []
        for text in held:
            self._emit(AgentWarning(text))

    def _finish_turn(self, ending: Done | AgentError) -> None:
        self._store_thought()
        self._ask_early_request()
        for call in list(self._turn.incomplete_calls.values()):
            self._announce(call)
        if self._turn.is_heard:  # Then these are known to have had no answer.
            for pending in self.approvals.values():
                self._cancel(pending.request)
        for approval_id in list(self.approvals)[:MAX_CLOSED_AT_ONCE]:
            self._close_approval(approval_id)
        self.approvals.clear()
        self._turn, self._cost_before_turn = Turn(), self._session_cost
        self._end_turn(ending)

    # Text, thoughts and cost

    def _only_text(self, lines: bytes) -> str | None:
        if self._turn.thought or self._turn.calls:
            return None
        session, same = self.conversation_id, (None, "", self._turn.message_id)
        chunks = [line.params for line in wire.decode_each(_CHUNKS, lines)]
        ours = [
            chunk.update.content.text
            for chunk in chunks
            if chunk.session_id == session and chunk.update.message_id in same
        ]
        return "".join(ours) if len(ours) == len(chunks) else None

    def _note_output(self) -> None:
        self.in_turn = self._turn.has_output = True

    def _read_text(self, update: Json) -> None:
        turn, meta = self._turn, as_object(update.get("_meta"))
        text = block_text(as_object(update.get("content")))
        if tokens := as_object(meta.get("usage")):  # qwen reports each request to the model so.
            self._report_usage(self._usage + usage.read_tokens(tokens))
        if not text or self._read_mode_notice(text):
            return
        self._store_thought()
        if meta.get("reset") is True:
            turn.is_retrying = True
            self._withdraw_text()
        message_id = as_text(update.get("messageId")) or turn.message_id
        if message_id != turn.message_id or meta.get("qwenDiscreteMessage"):
            turn.message_id = message_id
            self._keep_text()
        self._note_output()
        self._stream_text(text)

    def _read_mode_notice(self, text: str) -> bool:
        """A model could write the same words, so they count only while no model is speaking."""
        prefix = self._quirks.mode_notice
        if not (prefix and text.startswith(prefix)):
            return False
        mode = text.removeprefix(prefix)
        if has(self.offer.modes, mode) and (self._turn.calls or not self.in_turn):
            self._note_current(MODE, mode)
        return mode == self._selectors[MODE].current

    def _read_thought(self, text: str) -> None:
        if self._quirks.retry_notice and re.fullmatch(self._quirks.retry_notice, text):
            # As a thought, it would suggest that the model had begun on the prompt.
            self._emit(AgentWarning(in_words(text)[: messages.MAX_ERROR_CHARS]))
        elif text:
            self._note_output()
            self._turn.thought.append(text)
            self._turn.thought_chars += len(text)
            if self._turn.thought_chars > MAX_THOUGHT_CHARS:
                self._store_thought()

    def _store_thought(self) -> None:
        if self._turn.thought:
            self._emit(Thinking("".join(self._turn.thought)))
            self._turn.thought, self._turn.thought_chars = [], 0

    def _read_cost(self, total: float | None) -> None:
        """After a resume the earlier total is unknown, and so is the cost of the first turn."""
        self._turn.is_retrying = False  # gemini reports usage when a stream is finished.
        if total is None:
            return
        self._session_cost = total
        self._learn(capabilities=replace(self.capabilities, reports_cost=True))
        if self._cost_before_turn is None:
            self._cost_before_turn = None if self.in_turn else total
        else:
            cost = round(max(0.0, total - self._cost_before_turn), 10)
            self._report_usage(replace(self._usage, cost_usd=cost))

    # Tool calls

    def _begin_step(self) -> None:
        self._note_output()
        self._store_thought()
        self._keep_text()

    def _call(self, piece: Json) -> ToolCall:
        call_id, calls = as_text(piece.get("toolCallId")), self._turn.calls
        if call_id not in calls:
            self._begin_step()
            calls[call_id] = ToolCall(call_id)
        return calls[call_id]

    def _read_call(self, piece: Json, *, is_first: bool) -> None:
        turn, call_id = self._turn, as_text(piece.get("toolCallId"))
        if not is_first and call_id not in turn.calls:
            is_straggler = not self.in_turn and (self._answers_marks or not piece.get("title"))
            if is_straggler or call_id in turn.finished_calls:
                return
        call = self._call(piece)
        call.update(piece)
        if turn.early_request and _call_id_in(turn.early_request) == call.id and not call.is_blank:
            self._ask_early_request()
        if call.is_announced or not call.is_incomplete:
            self._announce(call)
        else:
            turn.incomplete_calls[call.id] = call
            if len(turn.incomplete_calls) > MAX_INCOMPLETE_CALLS:
                self._announce(next(iter(turn.incomplete_calls.values())))
        if call.is_finished:
            for approval_id, pending in list(self.approvals.items()):
                if pending.event.tool_use_id == call.id:
                    self._close_approval(approval_id)
            del turn.calls[call.id]
            turn.finished_calls.add(call.id)
            self._emit(ToolResult(call.id, call.output, call.has_failed))

    def _announce(self, call: ToolCall) -> None:
        if not call.is_announced:
            call.is_announced = True
            self._turn.incomplete_calls.pop(call.id, None)
            self._use_tool(call.id, call.name, call.fields())

    def _read_plan(self, entries: list[Json]) -> None:
        if entries:
            self._begin_step()
            call_id = f"plan-{self._next_id()}"
            self._use_tool(call_id, tool_calls.PLAN, tool_calls.plan_fields(entries))
            self._emit(ToolResult(call_id, ""))

    def _next_id(self, *parts: object) -> str:
        self._turn.serial += 1
        return short_id(sorted(self._taken), self._prompts_answered, self._turn.serial, *parts)

    # The agent's requests

    def _read_request(self, method: str, params: Json, request: Json) -> None:
        # An id that is used again was answered. After a replay, that answer must not go out anew.
        self._due.pop(repr(request["id"]), None)
        if method != "session/request_permission":
            self._reply(request, messages.line(jsonrpc.unsupported(request["id"], method)))
            if method == agents.OWN_TURN_START and self.ready:
                self.in_turn = self._turn.will_be_ended = True
            elif method not in agents.EXPECTED_REQUESTS:
                self._emit(AgentWarning(f"longwatch does not support {method:.100}"))
        elif not self.ready:
            self._cancel(request)
        else:
            self._ask_early_request()
            call = self._call(piece := as_object(params.get("toolCall")))
            call.update_from_request(piece)
            if call.is_blank and self._turn.is_heard:
                # opencode asks about an MCP tool a moment before it says what the tool is given.
                self._turn.early_request, self._turn.pauses = request, 0
                self._count_pause()
            else:
                self._ask(request)

    def _count_pause(self) -> None:
        self._turn.pauses += 1
        if self._turn.early_request and self._turn.pauses < MAX_PAUSES:
            self._due["pause"] = mark("pause")
        else:
            self._ask_early_request()

    def _ask_early_request(self) -> None:
        request, self._turn.early_request = self._turn.early_request, None
        self._due.pop("pause", None)
        if request:
            self._ask(request)

    def _ask(self, request: Json) -> None:
        if self._turn.is_stopping:
            self._cancel(request)
            return
        call, params = self._turn.calls[_call_id_in(request)], as_object(request.get("params"))
        self._announce(call)
        # Its ids start again in every process, so alone they would let a stale answer through.
        approval_id, can_warn = self._next_id(request), self._answers_marks
        is_gemini = self._agent_name == "gemini-cli"
        event = permissions.approval_for(
            approval_id, call, params, can_warn_later=can_warn, is_gemini=is_gemini
        )
        self._open_approval(event, request | {"params": params | {"toolCall": call.as_piece()}})

    def _withdraw_request(self, request_id: object) -> None:
        self._ask_early_request()
        for approval_id, pending in list(self.approvals.items()):
            if pending.request["id"] == request_id:
                error = {"code": messages.REQUEST_CANCELLED, "message": "Request cancelled"}
                self._reply(pending.request, messages.line({"id": request_id, "error": error}))
                self._close_approval(approval_id)

    def _cancel(self, request: Json) -> None:
        self._reply(request, messages.permission_reply(request["id"]))

    def _reply(self, request: Json, line: bytes) -> None:
        self._due[repr(request["id"])] = line


def _call_id_in(request: Json) -> str:
    return as_text(as_object(as_object(request.get("params")).get("toolCall")).get("toolCallId"))
