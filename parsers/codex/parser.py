"""Codex, as one `codex app-server` process that speaks JSON-RPC and holds one thread.

Our request ids say what they are for (`start:<message id>`), so a reply can be understood
without any memory of the request.
"""

import re
from typing import Literal

import msgspec
from msgspec.structs import replace

from .. import wire
from ..base import Parser, Variables, short_id
from ..commands import Decision, Prompt
from ..descriptions import NO_FILE, Description, Kind, diff_header, diff_hunk, searchable_fields
from ..events import (
    AgentError,
    AgentWarning,
    ApprovalRequest,
    Done,
    Question,
    Thinking,
    ToolResult,
    Usage,
)
from ..questions import read_question
from ..wire import Json, as_count, as_object, as_objects, as_text, as_texts
from .offer import (
    ASK_FIRST,
    CAPABILITIES,
    OFFER,
    PLAN_MODE,
    default_model_in,
    models_in,
    version_in,
)

COMMAND_APPROVAL = "item/commandExecution/requestApproval"
FILE_APPROVAL = "item/fileChange/requestApproval"
PERMISSIONS_APPROVAL = "item/permissions/requestApproval"
QUESTIONS = "item/tool/requestUserInput"

# The types of item that are tool calls, and the fields that make up each one's input.
TOOL_INPUTS = {
    "commandExecution": ("command", "cwd"),
    "fileChange": ("changes",),
    "mcpToolCall": ("server", "tool", "arguments"),
    "dynamicToolCall": ("tool", "arguments"),
    "collabAgentToolCall": ("tool", "prompt"),
    "webSearch": ("query",),
    "imageView": ("path",),
}
TOOL_KINDS: dict[str, Kind] = {
    "commandExecution": "run",
    "fileChange": "edit",
    "webSearch": "search",
    "imageView": "read",
    "requestUserInput": "question",
}
VARIABLES = Variables(
    settings=(
        *("CODEX_HOME", "CODEX_SQLITE_HOME", "CODEX_CA_CERTIFICATE"),
        *("OPENAI_BASE_URL", "OPENAI_ORGANIZATION", "OPENAI_PROJECT", "AZURE_OPENAI_ENDPOINT"),
    ),
    prefixes=("OPENAI_", "CODEX_"),
)
# Of our own threads, and of no use to a supervisor.
IGNORED = frozenset(
    {
        "account/rateLimits/updated",
        "item/commandExecution/outputDelta",  # misses the start; the finished item has it all
        "item/reasoning/summaryPartAdded",
        "item/reasoning/summaryTextDelta",
        "item/reasoning/textDelta",
        "remoteControl/status/changed",
        "thread/started",
        "thread/status/changed",
        "turn/diff/updated",
    }
)
LOGIN_REMEDY = "Run `codex login`, or set the model provider's API key in the provider's env."
METHOD_NOT_FOUND = -32601


class _DeltaParams(msgspec.Struct, gc=False, rename="camel"):
    thread_id: str
    turn_id: str
    delta: str


class _DeltaLine(msgspec.Struct, gc=False):
    method: Literal["item/agentMessage/delta"]
    params: _DeltaParams


_decode_delta = msgspec.json.Decoder(_DeltaLine).decode


class CodexParser(Parser):
    capabilities = CAPABILITIES
    offer = OFFER
    command = ("codex",)
    variables = VARIABLES
    tool_kinds = TOOL_KINDS

    def _restore_state(self, state: Json) -> None:
        self._tokens_counted = as_count(state.get("tokens_counted"))
        self._model = as_text(state.get("model"))
        self._turn_id = ""
        # These calls have started, by id. A request for approval only points at one.
        self._tools: dict[str, Json] = {}

    def _save_state(self) -> Json:
        return {"tokens_counted": self._tokens_counted, "model": self._model}

    # Output

    def _next_delta(self, line: bytes) -> str | None:
        try:
            params = _decode_delta(line).params
        except wire.DECODE_ERRORS:
            return None
        is_ours = params.thread_id == self.conversation_id and params.turn_id == self._turn_id
        return params.delta if is_ours else None

    def _read(self, message: Json) -> bool:
        method, params = as_text(message.get("method")), as_object(message.get("params"))
        if "id" not in message:
            return self._read_notification(method, params)
        if method:
            self._read_request(method, params, message)
        else:
            self._read_reply(message)
        return True

    def _read_notification(self, method: str, params: Json) -> bool:
        if method == "serverRequest/resolved":
            for approval_id, pending in list(self.approvals.items()):
                if pending.request["id"] == params.get("requestId"):
                    self._close_approval(approval_id)
            return True
        if params.get("threadId") not in (None, self.conversation_id):
            self._read_sub_agent(method, as_object(params.get("item")))
            return True
        if method == "thread/tokenUsage/updated":
            self._count_tokens(as_object(params.get("tokenUsage")), params.get("turnId"))
            return True
        if params.get("turnId") not in (None, self._turn_id):
            return True  # a straggler from a turn that is over
        match method:
            case "item/agentMessage/delta":
                self._stream_text(as_text(params.get("delta")))
            case "item/started":
                self._start_item(as_object(params.get("item")))
            case "item/completed":
                self._complete_item(as_object(params.get("item")))
            case "turn/started":
                self._start_turn(as_object(params.get("turn")))
            case "turn/completed":
                self._complete_turn(as_object(params.get("turn")))
            case "error" if params.get("willRetry"):
                self._withdraw_text()
                self._emit(AgentWarning(_error_text(as_object(params.get("error")))))
            case "error":
                pass  # `turn/completed` repeats it
            case "warning" | "configWarning":
                self._emit(AgentWarning(as_text(params.get("message") or params.get("summary"))))
            case _:
                return method in IGNORED
        return True

    def _read_sub_agent(self, method: str, item: Json) -> None:
        """Another thread's output stays out of the turn, but its requests reach the user."""
        if method == "turn/started":
            self.background_tasks += 1
        elif method == "turn/completed":
            self.background_tasks = max(0, self.background_tasks - 1)
        elif method == "item/started" and item.get("type") == "fileChange":
            self._tools[as_text(item.get("id"))] = item
        elif method == "item/completed":
            self._tools.pop(as_text(item.get("id")), None)

    def _read_reply(self, reply: Json) -> None:
        purpose, _, subject = as_text(reply["id"]).partition(":")
        result, error = as_object(reply.get("result")), as_object(reply.get("error"))
        reason = as_text(error.get("message"))
        if thread := as_object(result.get("thread")):
            self._name_conversation(as_text(thread.get("id")))
            self._model = as_text(result.get("model")) or self._model
        if purpose == "probe":
            self.last_probe = subject
        elif purpose == "initialize" and not error:
            self._learn(version=version_in(result))
        elif purpose == "models":
            defaults = replace(self.offer.defaults, model=default_model_in(result) or None)
            self._learn(models=models_in(result), defaults=defaults)
            self.is_surveyed = True
        elif error and purpose in ("start", "steer"):
            self._refuse(subject, reason)
        elif error and not self.ready:
            lost = "no rollout found" in reason or "invalid thread id" in reason
            self._fail_process(AgentError(reason, "conversation_lost" if lost else "start"))
        elif purpose == "start":
            self._start_turn(as_object(result.get("turn")))
            self._take(subject)
        elif purpose == "steer" and subject not in self._taken:
            if self.in_turn:
                self.received.add(subject)
            else:
                self._refuse(subject, "the turn ended first")

    def _start_turn(self, turn: Json) -> None:
        self.in_turn = True
        self._turn_id = as_text(turn.get("id"))

    def _complete_turn(self, turn: Json) -> None:
        for message_id in sorted(self.received):
            self._refuse(message_id, "the turn ended first")
        for approval_id, pending in list(self.approvals.items()):
            if as_object(pending.request.get("params")).get("turnId") == self._turn_id:
                self._close_approval(approval_id)
        self._turn_id = ""
        if not self.background_tasks:
            self._tools.clear()
        if turn.get("status") != "failed":
            self._end_turn(Done(interrupted=turn.get("status") == "interrupted"))
            return
        self._withdraw_text()
        error = as_object(turn.get("error"))
        text = _error_text(error) or "codex gave no reason"
        if _is_login_error(error):
            self._end_turn(AgentError(f"codex is not logged in: {text}\n{LOGIN_REMEDY}", "login"))
        else:
            self._end_turn(AgentError(text))

    def _start_item(self, item: Json) -> None:
        kind, item_id = as_text(item.get("type")), as_text(item.get("id"))
        if kind == "userMessage":
            self._take(as_text(item.get("clientId")))
        elif kind == "agentMessage":
            self._keep_text()  # a steering message cuts the one before short, for good
        elif kind in TOOL_INPUTS:
            self._tools[item_id] = item
            self._use_tool(item_id, kind, {name: item.get(name) for name in TOOL_INPUTS[kind]})

    def _complete_item(self, item: Json) -> None:
        kind, item_id = as_text(item.get("type")), as_text(item.get("id"))
        if kind in ("agentMessage", "plan"):
            self._finish_text(as_text(item.get("text")))
        elif kind == "reasoning":
            if text := "\n\n".join(as_texts(item.get("summary")) or as_texts(item.get("content"))):
                self._emit(Thinking(text))
        elif kind in TOOL_INPUTS:
            if item_id not in self._tools:
                self._start_item(item)
            del self._tools[item_id]
            failed = item.get("status") in ("failed", "declined")
            self._emit(ToolResult(item_id, _tool_output(item), failed))

    def _count_tokens(self, usage: Json, turn_id: object) -> None:
        # The same report comes again after a retry or a resume; only the total shows that.
        total = as_count(as_object(usage.get("total")).get("totalTokens"))
        is_new, self._tokens_counted = total != self._tokens_counted, total
        if is_new and turn_id == self._turn_id:
            last = as_object(usage.get("last"))
            read = as_count(last.get("cachedInputTokens"))
            written = as_count(last.get("cacheWriteInputTokens"))
            fresh = max(0, as_count(last.get("inputTokens")) - read - written)
            used = Usage(fresh, as_count(last.get("outputTokens")), read, written)
            self._report_usage(self._usage + used)

    def _read_request(self, method: str, params: Json, message: Json) -> None:
        item_id = as_text(params.get("itemId"))
        questions: tuple[Question, ...] = ()
        if method == COMMAND_APPROVAL:
            tool = "commandExecution"
            detail = as_text(params.get("command")) or wire.to_json(params)
            scope = f"{tool} {detail} in {as_text(params.get('cwd'))}"
            description = self.describe_tool(tool, params)
        elif method == FILE_APPROVAL:
            tool = "fileChange"
            changes = as_objects(self._tools.get(item_id, {}).get("changes"))
            detail = "\n".join(map(_change_detail, changes)) or wire.to_json(params)
            paths = [as_text(change.get("path")) for change in changes]
            scope = f"{tool} {wire.to_json(paths)}" if paths else ""
            description = self.describe_tool(tool, {"changes": changes})
        elif method == PERMISSIONS_APPROVAL:
            tool, detail = "permissions", wire.to_json(params.get("permissions"))
            scope = f"{tool} {detail}"
            description = self.describe_approval(tool, detail, scope)
        elif method == QUESTIONS:
            questions = tuple(map(_question, as_objects(params.get("questions"))))
            tool, detail, scope = "requestUserInput", "\n".join(q.text for q in questions), ""
            subject = questions[0].text if questions else ""
            description = Description(kind="question", subject=subject)
        else:
            error = {"code": METHOD_NOT_FOUND, "message": f"longwatch does not support {method}"}
            self.refusals.append(wire.encode({"id": message["id"], "error": error}))
            self._emit(AgentWarning(str(error["message"])))
            return
        # Its ids start at 0 in every process, so alone they would let a stale answer through.
        approval_id = short_id(message["id"], item_id, params.get("turnId"))
        description = replace(description, risks=(*description.risks, *_request_risks(params)))
        event = ApprovalRequest(approval_id, tool, detail, scope, item_id, questions, description)
        self._open_approval(event, message)

    # Descriptions

    @classmethod
    def describe_tool(cls, name: str, fields: Json) -> Description:
        plain = super().describe_tool(name, fields)
        if name == "commandExecution":
            return replace(plain, label="Shell", directory=as_text(fields.get("cwd")))
        if name == "fileChange":
            changes = as_objects(fields.get("changes"))
            return Description(
                kind="edit",
                label="Edit",
                subject=" ".join(as_texts([change.get("path") for change in changes])),
                diff="".join(map(_change_diff, changes)),
                risks=tuple(filter(None, map(_change_risk, changes))),
            )
        return plain

    @classmethod
    def describe_approval(cls, name: str, detail: str, scope: str) -> Description:
        """It works back from the detail and the scope that `_read_request` made."""
        if name == "commandExecution":
            cwd = scope.partition(f"{name} {detail} in ")[2]
            return cls.describe_tool(name, {"command": detail, "cwd": cwd})
        if name == "fileChange":
            listed = wire.decode_text(f'{{"paths": {scope.removeprefix(name)}}}') or {}
            changes = _changes_in(detail, as_texts(listed.get("paths")))
            return cls.describe_tool(name, {"changes": changes})
        if name == "permissions":
            risk = "It widens the sandbox for the rest of the turn."
            return Description(kind="other", subject=detail, risks=(risk,))
        return super().describe_approval(name, detail, scope)

    @classmethod
    def search_text(cls, name: str, fields: Json) -> str:
        paths = as_texts([change.get("path") for change in as_objects(fields.get("changes"))])
        return " ".join([*searchable_fields(fields), *paths])

    # Commands

    @property
    def ready(self) -> bool:
        return self.conversation_id is not None

    def arguments(self) -> list[str]:
        return ["app-server", *self.options.extra_args]

    def interactive_arguments(self) -> list[str]:
        options = self.options
        flags = {"model": options.model, "sandbox": options.sandbox}
        words = [f"--{flag}={value}" for flag, value in flags.items() if value]
        return ["resume", *words, "--", options.resume or ""]

    def handshake(self) -> bytes:
        options, policy = self.options, self.options.permission_mode
        # All of these are passed on resume too: the sandbox does not come back by itself.
        settings = {
            "cwd": options.cwd,
            "model": options.model,
            "approvalPolicy": policy if policy not in (None, PLAN_MODE) else ASK_FIRST,
            "sandbox": options.sandbox,
            "developerInstructions": options.system_prompt,
        }
        thread: Json = {name: value for name, value in settings.items() if value}
        if options.resume:
            thread |= {"threadId": options.resume, "excludeTurns": True}
        client = {
            "clientInfo": {"name": "longwatch", "version": "1"},
            "capabilities": {"experimentalApi": True},  # for ending a command on interrupt
        }
        return wire.encode(
            _request("initialize", "initialize", client),
            {"method": "initialized"},
            _request("thread", "thread/resume" if options.resume else "thread/start", thread),
        )

    def survey(self) -> bytes:
        client = {"clientInfo": {"name": "longwatch", "version": "1"}}
        return wire.encode(
            _request("initialize", "initialize", client),
            {"method": "initialized"},
            _request("models", "model/list", {}),
        )

    def prompt(self, prompt: Prompt) -> bytes:
        items: list[Json] = [{"type": "text", "text": prompt.context}] if prompt.context else []
        items += [{"type": "localImage", "path": image.path} for image in prompt.images]
        items.append({"type": "text", "text": prompt.text})
        params = self._thread(input=items, clientUserMessageId=prompt.id)
        if not self.in_turn:
            if self.options.permission_mode == PLAN_MODE:
                params["collaborationMode"] = {"mode": "plan", "settings": {"model": self._model}}
            return wire.encode(_request(f"start:{prompt.id}", "turn/start", params))
        params["expectedTurnId"] = self._turn_id
        return wire.encode(_request(f"steer:{prompt.id}", "turn/steer", params))

    def interrupt(self) -> bytes:
        return wire.encode(
            _request("interrupt", "turn/interrupt", self._thread(turnId=self._turn_id)),
            # An interrupt alone leaves the shell command running.
            _request("clean", "thread/backgroundTerminals/clean", self._thread()),
        )

    def answer(self, approval_id: str, decision: Decision) -> bytes:
        request = self.approvals[approval_id].request
        params = as_object(request.get("params"))
        result: Json
        if request["method"] == QUESTIONS:
            chosen = {
                as_text(question.get("id")): {"answers": [answer]}
                for question in as_objects(params.get("questions"))
                if (answer := decision.answers.get(_question(question).text))
            }
            result = {"answers": chosen}
        elif request["method"] == PERMISSIONS_APPROVAL:
            granted = params.get("permissions") if decision.allow else {}
            result = {"permissions": granted, "scope": "turn"}
        else:
            result = {"decision": "accept" if decision.allow else "decline"}
        reply = {"id": request["id"], "result": result}
        if decision.allow or not decision.reason:
            return wire.encode(reply)
        # A refusal has no place for a reason, so that goes first, as a message into the turn.
        steer = {
            "threadId": params.get("threadId"),
            "expectedTurnId": params.get("turnId"),
            "input": [{"type": "text", "text": f"[That request is denied] {decision.reason}"}],
        }
        return wire.encode(_request("reason", "turn/steer", steer), reply)

    def probe(self, probe_id: str) -> bytes:
        # Only requests about the thread keep their order with `turn/start`; others overtake it.
        method = "thread/backgroundTerminals/list"
        return wire.encode(_request(f"probe:{probe_id}", method, self._thread()))

    def _thread(self, **params: object) -> Json:
        return {"threadId": self.conversation_id, **params}


def _request(request_id: str, method: str, params: Json) -> Json:
    return {"id": request_id, "method": method, "params": params}


def _error_text(error: Json) -> str:
    parts = (as_text(error.get("message")), as_text(error.get("additionalDetails")))
    return ": ".join(part for part in parts if part)


def _is_login_error(error: Json) -> bool:
    info = error.get("codexErrorInfo")
    statuses = [as_object(cause).get("httpStatusCode") for cause in as_object(info).values()]
    no_key = as_text(error.get("message")).startswith("Missing environment variable")
    return info == "unauthorized" or 401 in statuses or no_key


def _tool_output(item: Json) -> str:
    return (
        as_text(item.get("aggregatedOutput"))
        or wire.content_text(as_object(item.get("result")).get("content"))
        or as_text(as_object(item.get("error")).get("message"))
        or ("declined" if item.get("status") == "declined" else "")
    )


def _request_risks(params: Json) -> list[str]:
    risks = []
    if reason := as_text(params.get("reason")):
        risks.append(f"codex gives this reason for asking: {reason}")
    if wider := params.get("additionalPermissions"):
        risks.append(f"It gets more than the sandbox allows: {wire.to_json(wider)}")
    if host := as_text(as_object(params.get("networkApprovalContext")).get("host")):
        risks.append(f"It connects to {host}.")
    if root := as_text(params.get("grantRoot")):
        risks.append(f"It asks to write anywhere under {root}.")
    return risks


def _change_diff(change: Json) -> str:
    """codex gives hunks only for an update. For a new or a deleted file it gives the contents."""
    kind, path = as_object(change.get("kind")), as_text(change.get("path"))
    text = as_text(change.get("diff"))
    if kind.get("type") == "add":
        return diff_header(NO_FILE, path) + diff_hunk("", text)
    if kind.get("type") == "delete":
        return diff_header(path, NO_FILE) + diff_hunk(text, "")
    target = as_text(kind.get("move_path"))
    hunks = text.removesuffix(f"\n\nMoved to: {target}")
    return diff_header(path, target or path) + (hunks and hunks.removesuffix("\n") + "\n")


def _change_risk(change: Json) -> str:
    kind, path = as_object(change.get("kind")), as_text(change.get("path"))
    if target := as_text(kind.get("move_path")):
        return f"It moves {path} to {target}."
    return f"It deletes {path}." if kind.get("type") == "delete" else ""


def _changes_in(detail: str, paths: list[str]) -> list[Json]:
    """The changes whose `_change_detail`s were joined into `detail`."""
    text, headings = f"\n{detail}", list[re.Match[str]]()
    for path in paths:
        pattern = re.compile(rf"\n(add|delete|update) {re.escape(path)}(?: -> (.*))?\n")
        if not (heading := pattern.search(text, headings[-1].end() if headings else 0)):
            return []
        headings.append(heading)
    ends = [*(heading.start() for heading in headings[1:]), len(text)]
    return [
        {"path": path, "kind": {"type": at[1], "move_path": at[2]}, "diff": text[at.end() : end]}
        for path, at, end in zip(paths, headings, ends, strict=False)
    ]


def _change_detail(change: Json) -> str:
    kind = as_object(change.get("kind"))
    moved = f" -> {target}" if (target := kind.get("move_path")) else ""
    heading = f"{as_text(kind.get('type'))} {as_text(change.get('path'))}{moved}"
    return f"{heading}\n{as_text(change.get('diff'))}"


def _question(question: Json) -> Question:
    return read_question(as_text(question.get("question")), question.get("options"))
