"""Claude Code, as one long-lived `claude -p` process that speaks stream-json."""

import base64
from collections.abc import Mapping
from typing import ClassVar, Literal

import msgspec
from msgspec.structs import replace

from . import wire
from .base import Parser, Variables, short_id
from .commands import Decision, NotSupportedError, Prompt
from .descriptions import (
    OUTSIDE_SANDBOX,
    Description,
    Kind,
    diff_header,
    diff_hunk,
    searchable_fields,
)
from .events import (
    AgentError,
    AgentWarning,
    ApprovalRequest,
    ConversationCleared,
    Done,
    Question,
    Thinking,
    ToolResult,
    Usage,
)
from .offers import Capabilities
from .questions import read_question
from .wire import Json, as_count, as_object, as_objects, as_text, as_texts

PROTOCOL_ARGUMENTS = (
    "-p",
    *("--input-format", "stream-json"),
    *("--output-format", "stream-json"),
    "--verbose",
    "--include-partial-messages",
    "--replay-user-messages",
    *("--permission-prompt-tool", "stdio"),
)
PROBE = "probe:"
LOGIN_REMEDY = "Run `claude` and use /login, or set ANTHROPIC_API_KEY in the provider's env."
UNSANDBOXED = "\n(outside the sandbox)"
EVERYWHERE = "\n(every occurrence)"

TOOL_KINDS: dict[str, Kind] = {
    "Bash": "run",
    "Edit": "edit",
    "Write": "edit",
    "Read": "read",
    "WebFetch": "read",
    "Glob": "search",
    "Grep": "search",
    "WebSearch": "search",
    "NotebookEdit": "edit",
    "EnterPlanMode": "plan",
    "ExitPlanMode": "plan",
    "TodoWrite": "plan",
    "AskUserQuestion": "question",
}
VARIABLES = Variables(
    settings=(
        # Where things are
        *("CLAUDE_CONFIG_DIR", "ANTHROPIC_CONFIG_DIR"),
        # The network
        *("CLAUDE_CODE_CERT_STORE", "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY"),
        # Which API and model
        *("CLAUDE_CODE_USE_*", "CLAUDE_CODE_SKIP_*", "CLAUDE_CODE_DISABLE_*"),
        *("CLAUDE_CODE_ENABLE_*", "CLAUDE_CODE_MAX_*", "CLAUDE_CODE_*MODEL"),
        *("ANTHROPIC_*MODEL", "ANTHROPIC_*BASE_URL"),
        *("ANTHROPIC_PROFILE", "ANTHROPIC_ORGANIZATION_ID", "ANTHROPIC_*WORKSPACE_ID"),
        *("ANTHROPIC_IDENTITY_TOKEN_FILE", "ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_*REGION*"),
        *("API_TIMEOUT_MS", "MAX_THINKING_TOKENS", "DISABLE_PROMPT_CACHING*"),
        *("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER"),
        # Which cloud account
        *("ANTHROPIC_VERTEX_PROJECT_ID", "ANTHROPIC_GOOGLE_CLOUD_PROJECT"),
        *("VERTEX_REGION_*", "CLOUD_ML_REGION"),
    ),
    prefixes=("ANTHROPIC_", "CLAUDE_"),
    # A claude sets this in its shell. A daemon started there would make its own feel nested.
    private=("CLAUDECODE",),
)


class _Delta(msgspec.Struct, gc=False):
    text: str


class _DeltaEvent(msgspec.Struct, gc=False):
    type: Literal["content_block_delta"]
    delta: _Delta


class _DeltaLine(msgspec.Struct, gc=False):
    type: Literal["stream_event"]
    event: _DeltaEvent
    parent_tool_use_id: None = None


_decode_delta = msgspec.json.Decoder(_DeltaLine).decode


class ClaudeParser(Parser):
    capabilities = Capabilities(
        acknowledges=True,  # It sends `command_lifecycle` lines.
        steers=True,
        resumes=True,
        forks=True,  # It has `--fork-session`.
        changes_model=True,  # It takes the control request `set_model`.
        changes_mode=True,  # It takes the control request `set_permission_mode`.
    )
    command = ("claude",)
    variables = VARIABLES
    tool_kinds = TOOL_KINDS
    environment: ClassVar[Mapping[str, str]] = {"CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1"}

    _response_id = ""  # the model response being streamed
    _response_usage = Usage()
    _compacted = False

    # Output

    def _next_delta(self, line: bytes) -> str | None:
        try:
            return _decode_delta(line).event.delta.text
        except wire.DECODE_ERRORS:
            return None

    def _read(self, message: Json) -> bool:
        kind = message.get("type")
        if message.get("parent_tool_use_id") and kind in ("stream_event", "assistant", "user"):
            return True  # a sub-agent's own conversation
        match kind:
            case "stream_event":
                self._read_stream_event(as_object(message.get("event")), message)
            case "assistant":
                self._read_assistant(message)
            case "user":
                self._read_user(message)
            case "system":
                self._read_system(message)
            case "result":
                self._read_result(message)
            case "command_lifecycle":
                self._read_lifecycle(as_text(message.get("command_uuid")), message.get("state"))
            case "control_request":
                self._read_request(message)
            case "control_cancel_request":
                self._close_approval(short_id(message.get("request_id")))
            case "control_response":
                request_id = as_text(as_object(message.get("response")).get("request_id"))
                if request_id.startswith(PROBE):
                    self.last_probe = request_id.removeprefix(PROBE)
                self._close_approval(short_id(request_id))  # it echoes the answers that it accepts
            case "conversation_reset":
                self._emit(ConversationCleared())
            case _:
                return False
        return True

    def _read_stream_event(self, event: Json, message: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._stream_text(as_text(as_object(event.get("delta")).get("text")))
            case "message_start":
                self._withdraw_text()  # deltas that no `assistant` line confirmed
                response = as_object(event.get("message"))
                self._response_id = as_text(response.get("id"))
                self._response_usage = _api_usage(response.get("usage"))
            case "message_delta":
                # The result has better figures, but a turn that is killed never gets one.
                started, output = self._response_usage, _api_usage(event.get("usage")).output_tokens
                used = Usage(
                    started.input_tokens,
                    output,
                    started.cache_read_tokens,
                    started.cache_write_tokens,
                )
                self._report_usage(self._usage + used)
            case "message_stop" if message.get("abandoned_blocks"):
                self._withdraw_text()

    def _read_assistant(self, message: Json) -> None:
        response = as_object(message.get("message"))
        if message.get("error") or message.get("is_api_error_message"):
            return  # an API error dressed as an answer; the result repeats it
        if self._compacted and response.get("id") != self._response_id:
            return  # history that compaction kept, and prints again
        for block in as_objects(response.get("content")):
            self.in_turn = True
            match block.get("type"):
                case "text":
                    self._finish_text(as_text(block.get("text")))
                case "thinking" if as_text(block.get("thinking")):
                    self._emit(Thinking(block["thinking"]))
                case "tool_use":
                    name = as_text(block.get("name"))
                    self._use_tool(as_text(block.get("id")), name, block.get("input", {}))

    def _read_user(self, message: Json) -> None:
        if not self.in_turn:
            return
        for block in as_objects(as_object(message.get("message")).get("content")):
            if block.get("type") == "tool_result":
                text = wire.content_text(block.get("content"))
                failed = bool(block.get("is_error"))
                self._emit(ToolResult(as_text(block.get("tool_use_id")), text, failed))

    def _read_system(self, message: Json) -> None:
        match message.get("subtype"):
            case "init":  # on every turn, also one that nobody asked for
                self.in_turn = True
                self._name_conversation(as_text(message.get("session_id")))
            case "api_retry":
                self._withdraw_text()
                cause = " ".join(
                    str(part) for key in ("error_status", "error") if (part := message.get(key))
                )
                attempt = f"{message.get('attempt')} of {message.get('max_retries')}"
                self._emit(AgentWarning(f"API error ({cause}); retry {attempt}"))
            case "background_tasks_changed":
                self.background_tasks = len(as_objects(message.get("tasks")))
            case "compact_boundary":
                self._compacted, self._response_id = True, ""
            case "session_state_changed" if message.get("state") == "idle" and self.in_turn:
                self._end_turn(AgentError("claude went idle without finishing the turn"))

    def _read_lifecycle(self, message_id: str, state: object) -> None:
        if state == "queued":
            self.received.add(message_id)
        elif state == "started":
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
        self.in_turn = True
        self._compacted = False
        self._name_conversation(as_text(result.get("session_id")))
        if not self._skipping_turn:
            for message_id in as_texts(result.get("user_message_uuids")):
                self._take(message_id)
        self._report_usage(_turn_usage(result))
        if as_text(result.get("terminal_reason")).startswith("aborted"):
            self._end_turn(Done(interrupted=True))
        elif not result.get("is_error"):
            if not self._turn_chars:
                self._stream_text(text)
            self._end_turn(Done())
        elif result.get("api_error") == "no_credential" or result.get("api_error_status") == 401:
            self._end_turn(AgentError(f"claude is not logged in: {text}\n{LOGIN_REMEDY}", "login"))
        else:
            self._end_turn(AgentError(text or f"claude failed: {result.get('subtype')}"))

    def _read_request(self, message: Json) -> None:
        request, request_id = as_object(message.get("request")), message.get("request_id")
        if request.get("subtype") != "can_use_tool":
            error = f"longwatch does not support {request.get('subtype')}"
            self.refusals.append(_response(request_id, "error", error=error))
            self._emit(AgentWarning(error))
            return
        tool, tool_input = as_text(request.get("tool_name")), as_object(request.get("input"))
        detail, covered = _detail_and_scope(tool, tool_input)
        questions = _questions(tool_input) if tool == "AskUserQuestion" else ()
        description = self.describe_tool(tool, tool_input)
        if path := as_text(request.get("blocked_path")):
            risks = (*description.risks, f"It touches {path}, for which it has no permission yet.")
            description = replace(description, risks=risks)
        event = ApprovalRequest(
            approval_id=short_id(request_id),
            tool_name=tool,
            detail="\n".join(question.text for question in questions) or detail,
            scope="" if questions else f"{tool} {covered}",
            tool_use_id=as_text(request.get("tool_use_id")),
            questions=questions,
            description=description,
        )
        self._open_approval(event, message)

    # Descriptions

    @classmethod
    def describe_tool(cls, name: str, fields: Json) -> Description:
        plain = super().describe_tool(name, fields)
        match name, fields:
            case "Bash", {"dangerouslyDisableSandbox": True}:
                return replace(plain, risks=(OUTSIDE_SANDBOX,))
            case "AskUserQuestion", _:
                first = next((question.text for question in _questions(fields)), "")
                return replace(plain, label="Question", subject=first)
            case _, {"file_path": str(path), "new_string": str(new)}:
                # A passage may end in the middle of a line, which says nothing of the file's end.
                old, new = (_ended(text) for text in (as_text(fields.get("old_string")), new))
                risks = ("It replaces every occurrence.",) if fields.get("replace_all") else ()
                return _edit(path, old, new, risks)
            case _, {"file_path": str(path), "content": str(content)}:
                return _edit(path, "", content, ("It replaces the file, if there is one.",))
        return plain

    @classmethod
    def describe_approval(cls, name: str, detail: str, scope: str) -> Description:
        """It works back from what `_detail_and_scope` made of the input."""
        covered = scope.removeprefix(f"{name} ")
        header = _diff(covered, "", "")
        if name == "Bash":
            command = detail if covered == detail else detail.removesuffix(UNSANDBOXED)
            fields = {"command": command, "dangerouslyDisableSandbox": command != detail}
        elif name in ("Edit", "Write") and detail.startswith(header):
            lines = detail.removeprefix(header).split("\n")
            old, new = ("".join(f"{n[1:]}\n" for n in lines if n[:1] == mark) for mark in "-+")
            fields = {"file_path": covered, "replace_all": detail.endswith(EVERYWHERE)}
            fields |= {"old_string": old, "new_string": new} if name == "Edit" else {"content": new}
        elif name == "AskUserQuestion":
            fields = {}
        else:
            return super().describe_approval(name, detail, scope)
        return cls.describe_tool(name, fields)

    @classmethod
    def search_text(cls, name: str, fields: Json) -> str:
        return " ".join(searchable_fields(fields))

    # Commands

    @property
    def ready(self) -> bool:
        return True

    def arguments(self) -> list[str]:
        options = self.options
        uploads = [f"--add-dir={options.uploads}"] if options.uploads else []
        return [*PROTOCOL_ARGUMENTS, *self.interactive_arguments(), *uploads, *options.extra_args]

    def interactive_arguments(self) -> list[str]:
        options = self.options
        if options.sandbox:
            raise NotSupportedError("claude has no `sandbox` option; use `permission_mode`")
        flags = {
            "resume": options.resume,
            "model": options.model,
            "permission-mode": options.permission_mode,
            "append-system-prompt": options.system_prompt,
        }
        return [word for flag, value in flags.items() if value for word in _flag(flag, value)]

    def handshake(self) -> bytes:
        return b""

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
        return _request("interrupt", {"subtype": "interrupt", "cancel_queued": True})

    def answer(self, approval_id: str, decision: Decision) -> bytes:
        message = self.approvals[approval_id].request
        tool_input = as_object(message["request"].get("input"))
        response: Json
        if decision.allow:
            answers = {"answers": decision.answers} if decision.answers else {}
            response = {"behavior": "allow", "updatedInput": tool_input | answers}
        else:
            response = {"behavior": "deny", "message": decision.reason or "The user denied this."}
        return _response(message.get("request_id"), "success", response=response)

    def probe(self, probe_id: str) -> bytes:
        return _request(PROBE + probe_id, {"subtype": "mcp_status"})


def _flag(name: str, value: str) -> list[str]:
    # A value that starts with a dash would be taken for another flag.
    return [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]


def _request(request_id: str, request: Json) -> bytes:
    return wire.encode({"type": "control_request", "request_id": request_id, "request": request})


def _response(request_id: object, subtype: str, **fields: object) -> bytes:
    response = {"subtype": subtype, "request_id": request_id, **fields}
    return wire.encode({"type": "control_response", "response": response})


def _api_usage(value: object) -> Usage:
    usage = as_object(value)
    return Usage(
        as_count(usage.get("input_tokens")),
        as_count(usage.get("output_tokens")),
        as_count(usage.get("cache_read_input_tokens")),
        as_count(usage.get("cache_creation_input_tokens")),
    )


def _turn_usage(result: Json) -> Usage:
    """`total_cost_usd` is no use here: it is a running total that a kill or `/clear` resets."""
    if "model_usage_since_last_result" not in result:
        return _api_usage(result.get("usage"))
    total = Usage(cost_usd=0.0)
    for model in map(as_object, as_object(result["model_usage_since_last_result"]).values()):
        cost = model.get("costUSD")
        total += Usage(
            as_count(model.get("inputTokens")),
            as_count(model.get("outputTokens")),
            as_count(model.get("cacheReadInputTokens")),
            as_count(model.get("cacheCreationInputTokens")),
            cost if isinstance(cost, float) else as_count(cost),
        )
    return total


def _edit(path: str, old: str, new: str, risks: tuple[str, ...]) -> Description:
    diff = diff_header(path, path) + diff_hunk(old, new)
    return Description(kind="edit", subject=path, diff=diff, is_excerpt=True, risks=risks)


def _ended(text: str) -> str:
    return text and text.removesuffix("\n") + "\n"


def _detail_and_scope(tool: str, tool_input: Json) -> tuple[str, str]:
    """What to show of a request, and what "allow for the session" then covers."""
    match tool, tool_input:
        case "Bash", {"command": str(command), "dangerouslyDisableSandbox": True}:
            return command + UNSANDBOXED, f"unsandboxed {command}"
        case "Bash", {"command": str(command)}:
            return command, command
        case "Write", {"file_path": str(path), "content": str(content)}:
            return _diff(path, "", content), path
        case "Edit", {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
            everywhere = EVERYWHERE if tool_input.get("replace_all") else ""
            return _diff(path, old, new) + everywhere, path
    whole = wire.to_json(tool_input)
    return whole, whole


def _diff(path: str, old: str, new: str) -> str:
    removed = [f"-{line}" for line in _lines(old)]
    added = [f"+{line}" for line in _lines(new)]
    return "\n".join([f"--- {path}", f"+++ {path}", *removed, *added])


def _lines(text: str) -> list[str]:
    # Not `splitlines`, which would hide a carriage return from the person who approves it.
    return text.removesuffix("\n").split("\n") if text else []


def _questions(tool_input: Json) -> tuple[Question, ...]:
    return tuple(
        read_question(
            as_text(question.get("question")),
            question.get("options"),
            multiple=bool(question.get("multiSelect")),
        )
        for question in as_objects(tool_input.get("questions"))
    )
