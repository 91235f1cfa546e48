"""claude's turns: the lines of its output become events, and our wishes become its input."""

import base64
from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from .. import elicitation, schemas, wire
from ..base import short_id
from ..commands import CLEARED, TOOLS_NAME, Decision, NotSupportedError, Prompt, command_in
from ..descriptions import FileEdit, searchable_fields
from ..events import (
    AgentError,
    AgentWarning,
    ConversationCleared,
    Done,
    TextWithdrawn,
    Thinking,
    ToolResult,
    Usage,
)
from ..wire import Json, as_object, as_objects, as_text, as_texts
from . import confined, edits, limits, notices, own_files, permissions, tools, usage, work
from .control import PROBE, request, response
from .fates import FATES
from .offer import commands_in, model_set_by
from .settings import ASK_VERSION, ASK_WORK, ClaudeSettings
from .todos import after_call
from .variables import VARIABLES

PROTOCOL_ARGUMENTS = (
    "-p",
    *("--input-format", "stream-json"),
    *("--output-format", "stream-json"),
    "--verbose",
    "--include-partial-messages",
    "--replay-user-messages",
    *("--permission-prompt-tool", "stdio"),
)
LOGIN_REMEDY = "Run `claude` and use /login, or set ANTHROPIC_API_KEY in the provider's env."
COMPACTED = "The conversation was compacted."
MAX_HELD_NOTICES = 10
_CONVERSATION_LINES = ("stream_event", "assistant", "user")
_NO_MODEL = "<synthetic>"  # claude gives this as the model of a text that it wrote itself.


class _Delta(msgspec.Struct, gc=False):
    text: str


class _DeltaEvent(msgspec.Struct, gc=False):
    type: Literal["content_block_delta"]
    delta: _Delta


class _DeltaLine(msgspec.Struct, gc=False):
    type: Literal["stream_event"]
    event: _DeltaEvent
    parent_tool_use_id: None = None


_DELTAS = msgspec.json.Decoder(_DeltaLine)


class _Paragraph(NamedTuple):
    line_id: str
    start: int  # This many characters of the answer come before it.
    text: str


class _Turn:
    """What is remembered only until the turn ends."""

    def __init__(self) -> None:
        self.is_asked_for = False  # A message of ours started it, and no task or timer.
        self.has_init = False
        self.response_id = ""  # This is the model's response that is being streamed.
        self.response_usage = Usage()
        self.paragraphs: list[_Paragraph] = []
        self.compaction: Json | None = None  # This is what its latest boundary said.
        self.timer_calls: dict[str, Json] = {}
        self.refusal = ""  # claude cannot carry out the command here.
        self.api_error: Json = {}  # This line told of a failure, and no answer has come since.
        self.resets_at: float | None = None
        self.fork_point = ""  # This is the model's last line, unless that still awaits a result.


class ClaudeParser(ClaudeSettings):
    command = ("claude",)
    variables = VARIABLES
    other_shells = ("PowerShell",)
    trust_rules = own_files.ClaudeTrust()
    project_settings = confined.PROJECT_SETTINGS
    conversation_files = staticmethod(confined.conversation_files)
    configured_mode = staticmethod(confined.configured_mode)
    needs = staticmethod(confined.needs)
    tool_kinds = tools.TOOL_KINDS
    environment: ClassVar[Mapping[str, str]] = {"CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1"}

    def _restore_state(self, state: Json) -> None:
        super()._restore_state(state)
        self._turn = _Turn()
        self._held_notices = as_texts(state.get("notices"))  # The next turn shows them.
        self._server_notice = as_text(state.get("servers"))
        self._has_touched_timers = bool(state.get("touched_timers"))

    def _save_state(self) -> Json:
        return super()._save_state() | {
            "notices": list(self._held_notices),
            "servers": self._server_notice,
            "touched_timers": self._has_touched_timers,
        }

    # Output

    def _only_text(self, lines: bytes) -> str | None:
        return "".join([line.event.delta.text for line in wire.decode_each(_DELTAS, lines)])

    def _read(self, message: Json) -> bool:
        name = as_text(message.get("type"))
        if name == "system":
            name += "/" + as_text(message.get("subtype"))
        if not (fate := FATES.get(name)):
            return False
        if fate.kind == "ignored":
            return True
        if message.get("parent_tool_use_id") and name in _CONVERSATION_LINES:
            # A sub-agent's conversation is its own, but the timers that it sets are not.
            names = (block.get("name") for block in _blocks(message))
            self._has_touched_timers |= any(name in work.TIMER_TOOLS for name in names)
            return True
        match name:
            case "stream_event":
                self._read_stream_event(as_object(message.get("event")), message)
            case "assistant":
                return self._read_assistant(message)
            case "user":
                self._read_user(message)
            case "result":
                self._read_result(message)
            case "command_lifecycle":
                self._read_lifecycle(as_text(message.get("command_uuid")), message.get("state"))
            case "control_request":
                self._read_request(message)
            case "control_cancel_request":
                self._close_approval(short_id(message.get("request_id")))
            case "control_response":
                self._read_response(as_object(message.get("response")))
            case "conversation_reset":
                self._emit(ConversationCleared())
                self._finish_text(CLEARED)
            case _:
                self._read_news(name, message)
                self._warn(notices.notice_in(name, message))
        return True

    def _read_stream_event(self, event: Json, message: Json) -> None:
        turn = self._turn
        match event.get("type"):
            case "content_block_delta":
                self._stream_text(as_text(as_object(event.get("delta")).get("text")))
            case "message_start":
                self._withdraw_text()  # deltas that no `assistant` line confirmed
                started = as_object(event.get("message"))
                turn.response_id = as_text(started.get("id"))
                turn.response_usage = usage.api_usage(started.get("usage"))
            case "message_delta":
                # The result has better figures, but a turn that is killed never gets one.
                output = usage.api_usage(event.get("usage")).output_tokens
                self._report_usage(self._usage + replace(turn.response_usage, output_tokens=output))
            case "message_stop" if message.get("abandoned_blocks"):
                self._withdraw_text()

    def _read_assistant(self, message: Json) -> bool:
        if self._is_history(message):
            return True
        self._retract(as_texts(message.get("supersedes")))
        if message.get("error") or message.get("is_api_error_message"):
            self._turn.api_error = message if self.in_turn else {}
            return True  # an API error dressed as an answer; the result repeats it
        self._turn.api_error = {}
        model = as_text(as_object(message.get("message")).get("model"))
        if model and model != _NO_MODEL:
            self.model = model
        blocks = _blocks(message)
        is_final = model != _NO_MODEL and all(block.get("type") == "text" for block in blocks)
        self._turn.fork_point = as_text(message.get("uuid")) if is_final else ""
        if model == _NO_MODEL and wire.content_text(blocks) == "(no content)":
            return True  # Older versions say this for a command that has no output.
        self.in_turn |= bool(blocks)
        if as_object(message.get("local_command_outcome")).get("kind") == "unavailable_headless":
            self._turn.refusal = wire.content_text(blocks)
            return True
        command = as_object(message.get("local_command_run"))
        if command and (chosen := model_set_by(command, wire.content_text(blocks))):
            self._note_choice(model=chosen)
        known = [self._read_block(block, as_text(message.get("uuid"))) for block in blocks]
        return all(known)

    def _read_block(self, block: Json, line_id: str) -> bool:
        kind = as_text(block.get("type"))
        if not (fate := FATES.get(f"block/{kind}")) or fate.kind == "ignored":
            return fate is not None
        if kind == "text":
            self._say(line_id, as_text(block.get("text")))
        elif kind == "thinking" and (thought := as_text(block.get("thinking"))):
            self._emit(Thinking(thought))
        elif kind.endswith("tool_use"):
            call_id, name = as_text(block.get("id")), as_text(block.get("name"))
            self._use_tool(call_id, name, block.get("input", {}))
            if name in work.TIMER_TOOLS:
                self._turn.timer_calls[call_id], self._has_touched_timers = block, True
        elif kind.endswith("tool_result"):
            content = block.get("content")
            text = wire.content_text([content] if isinstance(content, dict) else content)
            failed = bool(block.get("is_error"))
            self._emit(ToolResult(as_text(block.get("tool_use_id")), text, failed))
        return True

    def _read_user(self, message: Json) -> None:
        if not self.in_turn or self._is_history(message):
            return
        for block in _blocks(message):
            if block.get("type") == "tool_result":
                self._read_block(block, "")
                call = self._turn.timer_calls.pop(as_text(block.get("tool_use_id")), None)
                if call and not block.get("is_error"):
                    outcome = as_object(message.get("tool_use_result"))
                    self.work = work.after_call(self.work, call, outcome)

    def _is_history(self, message: Json) -> bool:
        """Compaction may print again the messages that it kept."""
        if (compaction := self._turn.compaction) is None:
            return False
        kept = as_object(compaction.get("preserved_messages"))
        if message.get("uuid") and (kept or not compaction.get("preserved_segment")):
            return message["uuid"] in as_texts(kept.get("uuids")) + as_texts(kept.get("all_uuids"))
        # With no names to go by, only a response that is being streamed is surely new.
        is_streamed = as_object(message.get("message")).get("id") == self._turn.response_id
        return message.get("type") == "assistant" and not is_streamed

    def _say(self, line_id: str, text: str) -> None:
        self._turn.paragraphs.append(_Paragraph(line_id, self._block_start, text))
        self._finish_text(text)

    def _retract(self, line_ids: list[str]) -> None:
        """Only the end of an answer can be withdrawn, so the rest of that is said again."""
        if not line_ids:
            return
        said, void = self._turn.paragraphs, set(line_ids)
        first = next((index for index, one in enumerate(said) if one.line_id in void), None)
        if first is None:
            return
        self._turn.paragraphs, start = said[:first], said[first].start
        if self._turn_chars > start:
            self._emit(TextWithdrawn(self._turn_chars - start))
        self._turn_chars = start
        self._keep_text()
        for paragraph in said[first:]:
            if paragraph.line_id not in void:
                self._say(paragraph.line_id, paragraph.text)

    def _read_news(self, name: str, message: Json) -> None:
        match name:
            case "system/init":  # on every turn, also one that nobody asked for
                self._read_init(message)
            case "system/status" if self._turn.has_init:  # An earlier one may be out of date.
                self._note_mode(as_text(message.get("permissionMode")))
            case "system/api_retry":
                self._withdraw_text()
            case "rate_limit_event":
                info = as_object(message.get("rate_limit_info"))
                self._note_windows(limits.windows_in(info))
                if self.in_turn:  # A checkpoint holds nothing of a turn that has not begun.
                    self._turn.resets_at = limits.reset_in(info)
            case "system/model_refusal_fallback":
                self._retract(as_texts(message.get("retracted_message_uuids")))
                model = as_text(message.get("fallback_model"))
                if model and message.get("scope") != "local":
                    self._note_choice(model=model)
            case "system/local_command_output" if self.in_turn:
                self._say(as_text(message.get("uuid")), as_text(message.get("content")))
            case "system/background_tasks_changed":
                self.work = work.with_tasks(self.work, message.get("tasks"))
            case "system/commands_changed":
                self._learn(commands=commands_in(message))
            case "system/compact_boundary":
                self._read_compaction(as_object(message.get("compact_metadata")))
            case "system/session_state_changed" if message.get("state") == "idle" and self.in_turn:
                self._end_turn(AgentError("claude went idle without finishing the turn"))

    def _read_init(self, init: Json) -> None:
        self.in_turn = self._turn.has_init = True
        self._name_conversation(as_text(init.get("session_id")))
        self._read_facts(init)
        held, self._held_notices = self._held_notices, []
        for notice in held:
            self._warn(notice)
        if (notice := notices.failed_servers(init)) != self._server_notice:
            self._server_notice = notice
            self._warn(notice)

    def _read_compaction(self, compaction: Json) -> None:
        self.in_turn = True
        self._turn.compaction, self._turn.response_id = compaction, ""
        if compaction.get("trigger") == "manual":
            self._say("", COMPACTED)
        else:
            self._warn(f"{COMPACTED} It had filled the model's context.")

    def _warn(self, notice: str) -> None:
        if notice and self.in_turn:
            self._emit(AgentWarning(notice))
        elif notice:
            self._held_notices = [*self._held_notices, notice][-MAX_HELD_NOTICES:]

    def _read_lifecycle(self, message_id: str, state: object) -> None:
        if state == "queued":
            self.received.add(message_id)
        elif state == "started":
            self._turn.is_asked_for |= message_id in self.received
            self._take(message_id)
        elif message_id in self.received:
            self._refuse(message_id, f"claude marked it {state} without starting it")

    def _read_result(self, result: Json) -> None:
        text = as_text(result.get("result")) or "; ".join(as_texts(result.get("errors")))
        if reason := result.get("startup_failure_reason"):
            lost = reason == "resume_target_not_found"
            self._fail_process(
                AgentError(text or str(reason), "conversation_lost" if lost else "start")
            )
            return
        if self.options.fork_at and not self.conversation_id and result.get("is_error"):
            # claude gives no reason of the kind above for a fork point that it cannot find.
            self._fail_process(AgentError(text, "conversation_lost"))
            return
        self.in_turn = True
        self._name_conversation(as_text(result.get("session_id")))
        if not self._skipping_turn:
            for message_id in as_texts(result.get("user_message_uuids")):
                self._take(message_id)
        self._report_usage(usage.turn_usage(result, self._running_cost))
        self._running_cost = usage.running_cost(result)
        self._review_timers(as_object(result.get("origin")))
        if as_text(result.get("terminal_reason")).startswith("aborted"):
            self._end_turn(Done(interrupted=True))
        elif self._turn.refusal:
            self._end_turn(AgentError(self._turn.refusal))
        elif not result.get("is_error"):
            # A structured answer is the input of a tool, and so no block of text has had it.
            if not self._turn_chars or result.get("structured_output") is not None:
                self._keep_text()
                self._stream_text(text)
            self._end_turn(Done(fork_point=self._turn.fork_point))
        elif result.get("api_error") == "no_credential" or result.get("api_error_status") == 401:
            self._end_turn(AgentError(f"claude is not logged in: {text}\n{LOGIN_REMEDY}", "login"))
        else:
            text, turn = text or f"claude failed: {result.get('subtype')}", self._turn
            self._end_turn(limits.turn_error(text, result, turn.api_error, turn.resets_at))

    def _review_timers(self, origin: Json) -> None:
        """A timer may fire or expire with no word, so claude is asked after each turn."""
        if work.timers_of(self.work) or self._has_touched_timers:
            self._has_touched_timers = False
            self._request_next(ASK_WORK)
            if not self._turn.is_asked_for and origin.get("kind") != "task-notification":
                self.work = work.after_firing(self.work)

    def _end_turn(self, ending: Done | AgentError) -> None:
        super()._end_turn(ending)
        self._turn = _Turn()

    def _read_response(self, reply: Json) -> None:
        request_id = as_text(reply.get("request_id"))
        if request_id.startswith(PROBE):
            self.last_probe = request_id.removeprefix(PROBE)
        has_failed = reply.get("subtype") != "success"
        self._read_reply(request_id, as_object(reply.get("response")), has_failed)
        self._close_approval(short_id(request_id))  # it echoes the answers that it accepts

    def _read_request(self, message: Json) -> None:
        asked, request_id = as_object(message.get("request")), message.get("request_id")
        subtype, approval_id = as_text(asked.get("subtype")), short_id(request_id)
        fate = FATES.get(f"request/{subtype}")
        if not fate or fate.kind == "refused":
            error = f"longwatch does not support {subtype}"
            self.refusals.append(response(request_id, "error", error=error))
            self._emit(AgentWarning(error))
        elif subtype == "elicitation":
            self._open_approval(elicitation.read_elicitation(approval_id, asked), message)
        elif fate.kind == "asked":
            directory = self.options.cwd or ""
            event = permissions.read_permission(
                approval_id, asked, directory, self.work, has_sandbox=self._has_sandbox
            )
            self._open_approval(event, message)

    # Descriptions

    todos_after = staticmethod(after_call)
    describe_tool = staticmethod(tools.describe)
    describe_approval = staticmethod(permissions.describe_stored)

    @classmethod
    def search_text(cls, name: str, fields: Json) -> str:
        return " ".join(searchable_fields(fields))

    def file_edit(self, approval_id: str) -> FileEdit | None:
        if not (pending := self.approvals.get(approval_id)):
            return None
        asked = pending.request["request"]
        return edits.file_edit(as_text(asked.get("tool_name")), as_object(asked.get("input")))

    # Commands

    def is_command(self, text: str) -> bool:
        """A project's skills are commands too, and a new process has not yet listed them."""
        return bool(command_in(text).name)

    def arguments(self) -> list[str]:
        options = self.options
        uploads = [f"--add-dir={options.uploads}"] if options.uploads else []
        ours = [f"--json-schema={options.schema}"] if options.schema else []
        if options.tools:
            server = {"command": options.tools[0], "args": options.tools[1:]}
            ours.append(f"--mcp-config={wire.to_json({'mcpServers': {TOOLS_NAME: server}})}")
        last = [*options.extra_args, *own_files.trust_arguments(options)]
        return [*PROTOCOL_ARGUMENTS, *self.interactive_arguments(), *ours, *uploads, *last]

    @classmethod
    def schema_option(cls, schema: Json | None) -> str | None:
        return wire.to_json(plain) if (plain := schemas.plain(schema)) else None

    def interactive_arguments(self) -> list[str]:
        options = self.options
        if options.sandbox:
            raise NotSupportedError("claude has no `sandbox` option; use `permission_mode`")
        flags = {
            "resume": options.resume,
            "resume-session-at": options.fork_at,
            "model": options.model,
            "permission-mode": options.permission_mode,
            "append-system-prompt": options.system_prompt,
        }
        words = [word for flag, value in flags.items() if value for word in _flag(flag, value)]
        return [*words, "--fork-session"] if options.fork_at else words

    def prompt(self, prompt: Prompt) -> bytes:
        blocks: list[Json] = [{"type": "text", "text": prompt.context}] if prompt.context else []
        for image in prompt.images:
            data = base64.b64encode(image.data).decode()
            source = {"type": "base64", "media_type": image.mime, "data": data}
            blocks.append({"type": "image", "source": source})
        if blocks and prompt.text.strip():
            blocks.append({"type": "text", "text": prompt.text})
        message = {"role": "user", "content": blocks or prompt.text}
        return wire.encode({"type": "user", "uuid": prompt.id, "message": message})

    def interrupt(self) -> bytes:
        # Steering messages that it has not begun come back to our queue, where they can be seen.
        return request("interrupt", "interrupt", cancel_queued=True)

    def answer(self, approval_id: str, decision: Decision) -> bytes:
        message = self.approvals[approval_id].request
        asked = message["request"]
        if asked["subtype"] == "elicitation":
            reply = elicitation.answer_elicitation(asked, decision)
        else:
            reply = permissions.answer_permission(asked, decision)
        return response(message.get("request_id"), "success", response=reply)

    def probe(self, probe_id: str) -> bytes:
        # The answer proves nothing of a version that is too old, so that is learnt first.
        first = b"" if self.offer.version else ASK_VERSION
        return first + request(PROBE + probe_id, "mcp_status")


def _blocks(message: Json) -> list[Json]:
    return as_objects(as_object(message.get("message")).get("content"))


def _flag(name: str, value: str) -> list[str]:
    # A value that starts with a dash would be taken for another flag.
    return [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
