"""The conversation with one `codex app-server` process.

Our request ids say what they are for (`start:<message id>`), so a reply can be understood
without any memory of the request.
"""

from typing import Literal

import msgspec
from msgspec.structs import replace

from .. import jsonrpc, schemas, wire
from ..base import Checkpoint, Parser, short_id
from ..commands import Decision, Prompt, command_in
from ..descriptions import Description, FileEdit, searchable_fields
from ..events import AgentError, AgentWarning, ApprovalRequest, Done, Thinking, ToolResult, Usage
from ..installation import Installation
from ..jsonrpc import request
from ..offers import Chosen
from ..wire import Json, as_count, as_object, as_objects, as_text, as_texts
from . import approvals, confined, edits, fates, notices, own_files, sandbox, settings, slash, tools
from .offer import (
    CAPABILITIES,
    FULL_ACCESS,
    OFFER,
    OLDEST_VERSION,
    PLAN_MODE,
    VARIABLES,
    default_model_in,
    models_in,
    objection_to,
    version_in,
)
from .work import LIST_COMMANDS, Background

COMPACTED = "The conversation was compacted."
MAX_HELD_WARNINGS = 20
MAX_RATE_LIMITS = 50
_SCRIPT_TOOLS = ("exec", "wait")  # Newer models call all other tools from a script.
# Otherwise a turn whose API cannot be reached never ends, and its warnings hide the stall.
_BOUNDED_RETRIES = ("-c", "features.unbounded_connection_retries=false")


class _DeltaParams(msgspec.Struct, gc=False, rename="camel"):
    thread_id: str
    turn_id: str
    delta: str


class _DeltaLine(msgspec.Struct, gc=False):
    method: Literal["item/agentMessage/delta"]
    params: _DeltaParams


_DELTAS = msgspec.json.Decoder(_DeltaLine)


class _Turn:
    """What is remembered only until the thread's turn ends."""

    def __init__(self) -> None:
        self.id = ""
        self.id_to_interrupt = ""  # A review has one id for its items, and another for this.
        self.command = ""  # It is "compact" or "review" if the turn carries one out.
        self.shows_raw_calls = False
        self.failed_at_once: dict[str, str] = {}  # This is the output of calls with an open item.
        self.raw_calls: dict[str, Json] = {}  # These are the model's unanswered calls, by id.
        self.reported_calls: set[str] = set()  # These have had an item.
        self.is_in_message = False
        self.held_plan = ""  # A plan completes within the message that it belongs after.
        self.resets_at: float | None = None  # By then, each window that is full has reset.
        self.notes = 0  # This counts the steps that have no item, to give each an id.


class CodexParser(Parser):
    capabilities = CAPABILITIES
    heeds_unattended = True
    offer = OFFER
    command = ("codex",)
    oldest_version = OLDEST_VERSION
    variables = VARIABLES
    trust_rules = own_files.CodexTrust()
    project_settings = confined.PROJECT_SETTINGS
    conversation_files = staticmethod(confined.conversation_files)
    source_conversation = staticmethod(confined.source_conversation)
    usual_sandbox = staticmethod(confined.usual_sandbox)
    needs = staticmethod(confined.needs)
    tool_kinds = tools.TOOL_KINDS

    @classmethod
    def login_variables(cls, installation: Installation) -> list[str]:
        return [*super().login_variables(installation), *own_files.named_login(installation)]

    def _restore_state(self, state: Json) -> None:
        self._tokens_counted = as_count(state.get("tokens_counted"))
        self.model = self._thread_model = as_text(state.get("model"))
        # It stays None for a process of release 0.1.0, which was not asked for its config.
        self._defaults = msgspec.convert(state.get("defaults"), settings.Defaults | None)
        self._owes_settings = bool(state.get("owes_settings"))
        self._has_no_sandbox = bool(state.get("no_sandbox", self.options.sandbox == FULL_ACCESS))
        self._held_warnings = as_texts(state.get("held_warnings"))
        self._limits_reached = dict(as_object(state.get("limits_reached")))
        self._goal = as_object(state.get("goal"))
        self._background = Background(self.work, state)
        self._setup: dict[str, Json] | None = None  # It holds the replies of an open handshake.
        self._turn = _Turn()
        self._was_stopped = False
        # These calls have started, by id, each with its thread. A request only points at one.
        self._calls: dict[str, tuple[str, Json]] = {}

    def _save_state(self) -> Json:
        occasional = {
            "owes_settings": self._owes_settings,
            "no_sandbox": self._has_no_sandbox,
            "held_warnings": list(self._held_warnings),
            "limits_reached": dict(self._limits_reached),
            "goal": self._goal,
        }
        state: Json = {"tokens_counted": self._tokens_counted, "model": self._thread_model}
        if self._defaults is not None:
            state["defaults"] = msgspec.to_builtins(self._defaults)
        return state | {k: v for k, v in occasional.items() if v} | self._background.save()

    def checkpoint(self) -> Checkpoint | None:
        return None if self._setup is not None or self._calls else super().checkpoint()

    @property
    def may_be_working_unseen(self) -> bool:
        """Whether a script may be waiting, of which a resumed thread gives no sign at all."""
        has_scripts = any(model.id == self.model for model in self.offer.models)
        is_blind = self.in_turn and not self._turn.shows_raw_calls
        return has_scripts and is_blind and not self._turn.is_in_message

    # Output

    def _only_text(self, lines: bytes) -> str | None:
        thread, turn = self.conversation_id, self._turn.id
        deltas = [line.params for line in wire.decode_each(_DELTAS, lines)]
        ours = [p.delta for p in deltas if p.thread_id == thread and p.turn_id == turn]
        return "".join(ours) if len(ours) == len(deltas) else None

    def _read(self, message: Json) -> bool:
        method, params = as_text(message.get("method")), as_object(message.get("params"))
        if "id" in message and method:
            self._read_request(method, params, message)
        elif "id" in message:
            self._read_reply(message)
        elif method not in fates.NOTIFICATIONS:
            return False
        elif fates.NOTIFICATIONS[method] != "ignored":
            self._read_notification(method, params)
        self.work = dict(self._background.work)
        if not self.work:
            self._request_next(b"")
        return True

    def _warn(self, text: str) -> None:
        """Only a turn can show a warning, so one that comes between turns waits for the next."""
        is_for_its_sandbox = text.startswith("Codex could not find bubblewrap")
        if is_for_its_sandbox and self.options.confined and not self.options.sandbox:
            return
        if self.in_turn or self.approvals:
            self._emit(AgentWarning(text))
        elif len(self._held_warnings) < MAX_HELD_WARNINGS and text not in self._held_warnings:
            self._held_warnings.append(text)

    # Replies

    def _read_reply(self, reply: Json) -> None:
        purpose, _, subject = as_text(reply["id"]).partition(":")
        result, error = as_object(reply.get("result")), as_object(reply.get("error"))
        reason = as_text(error.get("message"))
        if thread := as_object(result.get("thread")):
            self._name_conversation(as_text(thread.get("id")))
            self._note_settings(result)
        match purpose:
            case "probe":
                self.last_probe = subject
            case "start" | "steer" | "compact" | "review" if error:
                self._refuse(subject, reason)
            case "start" | "compact" | "review":
                self._begin_message(purpose, subject, as_object(result.get("turn")))
            case "steer" if subject not in self._taken:
                if self.in_turn:
                    self.received.add(subject)
                else:
                    self._refuse(subject, "the turn ended first")
            case "change" if not error:
                choices = wire.decode_text(subject) or {}
                model, mode = (as_text(choices.get(k)) or None for k in ("model", "mode"))
                self.chosen = Chosen(model=model, permission_mode=mode)
            case "settings" if error:
                self._warn(f"codex refused the session's settings: {reason}")
            case "running" if not error:
                self._background.keep_listed(subject, result)
            case "last goal":
                goal = as_object(result.get("goal"))
                if goal and goal.get("status") != "complete":
                    objective = as_text(goal.get("objective"))
                    self._warn(f"The goal of an earlier codex process is dropped: {objective}")
            case "drop goal":
                pass
            case "setup" if not error or subject in ("models", "requirements"):
                self._read_setup(subject, result)
            case "initialize" if not error:  # Release 0.1.0 asked so, and its process goes on.
                self._learn(version=version_in(result))
            case "setup" if subject == "thread" and self.options.fork_at and not self.fatal:
                self._fail_process(AgentError(reason, "conversation_lost"))
            case _ if error and not self.ready and not self.fatal:
                self._fail_process(notices.start_error(reason))

    def _read_setup(self, step: str, result: Json) -> None:
        """After the greeting, the replies come in any order."""
        if step == "greeting":
            self._setup = {}
            self._learn(version=version_in(result))
            if objection := objection_to(self.offer.version):
                self._fail_process(AgentError(objection, "start"))
        elif step == "models":
            self._learn(models=models_in(result))
        if (replies := self._setup) is None:
            return
        replies[step] = result
        if not {"config", "requirements"} <= replies.keys():
            return
        defaults = settings.read_defaults(self.options, replies["config"], replies["requirements"])
        if "thread" in replies and not (self.options.model or self.options.resume):
            defaults.model = self._thread_model
        defaults.model = defaults.model or default_model_in(replies.get("models", {}))
        self._learn(defaults=replace(OFFER.defaults, model=defaults.model or None))
        self.is_surveyed = "models" in replies
        # The list of models may come over the network, so we wait for it only if we must.
        if "thread" in replies and (self.options.model or defaults.model or self.is_surveyed):
            self._setup, self._defaults, self._owes_settings = None, defaults, True

    def _note_settings(self, thread_settings: Json) -> None:
        if (is_open := sandbox.is_open(thread_settings)) is not None:
            self._has_no_sandbox = is_open
        self.model = self._thread_model = as_text(thread_settings.get("model")) or self.model

    def _begin_message(self, purpose: str, message_id: str, turn: Json) -> None:
        if turn_id := as_text(turn.get("id")):
            self._start_turn(turn_id)
        self._take(message_id)
        if purpose == "start":
            self._owes_settings = False
        else:
            self._turn.command = purpose
            self.capabilities = replace(self.capabilities, steers=False)
        held, self._held_warnings = self._held_warnings, []
        for text in held:
            self._warn(text)

    # Notifications

    def _read_notification(self, method: str, params: Json) -> None:
        thread = as_text(params.get("threadId")) or self.conversation_id or ""
        item, turn = as_object(params.get("item")), as_object(params.get("turn"))
        if method == "serverRequest/resolved":
            for approval_id, pending in list(self.approvals.items()):
                if pending.request["id"] == params.get("requestId"):
                    self._close_approval(approval_id)
        elif method == "item/fileChange/patchUpdated":
            if call := self._calls.get(as_text(params.get("itemId"))):
                call[1]["changes"] = params.get("changes")
        elif self.conversation_id and thread != self.conversation_id:
            self._read_sub_agent(method, thread, item, as_text(turn.get("id")))
        elif method in ("item/started", "item/completed"):
            is_current = params.get("turnId") in (None, self._turn.id)
            self._read_item(item, is_complete=method == "item/completed", is_current=is_current)
        elif method == "thread/tokenUsage/updated":
            self._count_tokens(as_object(params.get("tokenUsage")), params.get("turnId"))
        elif method in ("thread/goal/updated", "thread/goal/cleared"):
            self._note_goal(as_object(params.get("goal")))
        elif params.get("turnId") in (None, self._turn.id):  # Any other is of a turn that is over.
            self._read_current(method, params, turn)

    def _read_current(self, method: str, params: Json, turn: Json) -> None:
        match method:
            case "item/agentMessage/delta":
                self._stream_text(as_text(params.get("delta")))
            case "turn/started":
                if self._turn.command != "review":
                    self._start_turn(as_text(turn.get("id")))
                self._turn.id_to_interrupt = as_text(turn.get("id"))
            case "turn/completed":
                self._complete_turn(turn)
            case "turn/plan/updated":
                self._note(tools.PLAN_UPDATE, {k: params.get(k) for k in ("explanation", "plan")})
            case "rawResponseItem/completed":
                self._read_raw_item(as_object(params.get("item")))
            case "thread/settings/updated":
                self._note_settings(as_object(params.get("threadSettings")))
            case "account/rateLimits/updated":
                self._note_limits(as_object(params.get("rateLimits")))
            case _ if text := notices.warning_in(method, params):
                if method == "error":
                    self._withdraw_text()
                elif method == "model/rerouted":
                    self.model = as_text(params.get("toModel")) or self.model
                self._warn(text)

    def _read_sub_agent(self, method: str, thread: str, item: Json, turn_id: str) -> None:
        """Another thread's output stays out of the turn, but its requests reach the user."""
        item_id = as_text(item.get("id"))
        if method == "turn/started":
            self._background.start_sub_agent(thread, turn_id)
            if self._was_stopped:
                self._follow_up()
        elif method in ("turn/completed", "thread/closed"):
            self._background.end_sub_agent(thread)
            self._close_calls(thread, turn_id)
        elif method == "item/started" and as_text(item.get("type")) in tools.TOOL_INPUTS:
            self._calls[item_id] = thread, item
        elif method == "item/completed":
            self._calls.pop(item_id, None)
            self._background.remove(item_id)
            self._background.name_sub_agents(item)

    def _start_turn(self, turn_id: str) -> None:
        if turn_id != self._turn.id:
            self.model = self._thread_model  # The last turn may have been rerouted.
        self.in_turn, self._was_stopped, self._turn.id = True, False, turn_id
        self._request_next(wire.encode(*self._background.requests_to_list()))

    def _complete_turn(self, turn: Json) -> None:
        for message_id in sorted(self.received):
            self._refuse(message_id, "the turn ended first")
        self._release_plan()
        self._was_stopped = turn.get("status") == "interrupted"
        if self._turn.command == "compact" and turn.get("status") == "completed":
            self._finish_text(COMPACTED)
        # The item of a command that was asked about stays open if the sandbox stops it at once.
        for call_id, output in self._turn.failed_at_once.items():
            if self._calls.pop(call_id, None):
                self._emit(ToolResult(call_id, output, True))
        for call_id in self._turn.raw_calls:
            self._background.remove(f"script {call_id}")
        self._close_calls(self.conversation_id or "", self._turn.id)
        fork_point = "" if self._was_stopped or self._turn.command == "review" else self._turn.id
        resets_at = self._turn.resets_at
        self._turn, self.capabilities = _Turn(), self.offer.capabilities
        if turn.get("status") == "failed":
            self._withdraw_text()
            self._end_turn(notices.turn_error(as_object(turn.get("error")), resets_at))
        else:
            self._end_turn(Done(self._was_stopped, fork_point))

    def _close_calls(self, thread: str, turn_id: str) -> None:
        """A thread's turn has ended, and with it all but its commands."""
        for approval_id, pending in list(self.approvals.items()):
            if as_object(pending.request.get("params")).get("turnId") == turn_id:
                self._close_approval(approval_id)
        for item_id, (owner, item) in list(self._calls.items()):
            if owner == thread:
                del self._calls[item_id]
                if item["type"] == "commandExecution":
                    self._background.leave_running(thread, item)
        self._follow_up()

    def _follow_up(self) -> None:
        """Asks which commands really run. After a stop, it also ends whatever started too late."""
        stops = self._background.requests_to_stop() if self._was_stopped else []
        self._request_next(wire.encode(*stops, *self._background.requests_to_list()))

    def _read_item(self, item: Json, *, is_complete: bool, is_current: bool) -> None:
        kind, item_id = as_text(item.get("type")), as_text(item.get("id"))
        if fates.ITEMS.get(kind) == "ignored":
            return
        if kind not in fates.ITEMS:
            if is_complete and is_current:
                self._warn(f"codex took a step of a kind that longwatch does not know: {kind}")
        elif kind in ("userMessage", "agentMessage", "plan", "reasoning"):
            if is_current:
                self._read_words(kind, item, is_complete=is_complete)
        else:
            self._background.name_sub_agents(item)
            # A script from an earlier turn can start a call in this one.
            is_new = is_current or (self.in_turn and not is_complete)
            if is_new and item_id not in self._calls:
                self._calls[item_id] = self.conversation_id or "", item
                self._turn.reported_calls.add(item_id)
                self._use_tool(item_id, kind, tools.input_of(item))
            if is_complete:
                self._background.remove(item_id)
                if self._calls.pop(item_id, None):
                    self._emit(ToolResult(item_id, tools.output_of(item), tools.has_failed(item)))

    def _read_words(self, kind: str, item: Json, *, is_complete: bool) -> None:
        match kind, is_complete:
            case "userMessage", False:
                self._take(as_text(item.get("clientId")))
            case "agentMessage", False:
                self._keep_text()  # A steering message cuts the one before short, for good.
                self._turn.is_in_message = True
            case "agentMessage", True:
                self._finish_text(as_text(item.get("text")))
                self._turn.is_in_message = False
                self._release_plan()
            case "plan", True:
                self._release_plan()
                self._turn.held_plan = as_text(item.get("text"))
                if not self._turn.is_in_message:
                    self._release_plan()
            case "reasoning", True:
                parts = as_texts(item.get("summary")) or as_texts(item.get("content"))
                if text := "\n\n".join(parts):
                    self._emit(Thinking(text))

    def _release_plan(self) -> None:
        if plan := self._turn.held_plan:
            self._turn.held_plan = ""
            self._keep_text()
            self._finish_text(plan)

    def _read_raw_item(self, item: Json) -> None:
        self._turn.shows_raw_calls = self.in_turn
        call_id = as_text(item.get("call_id"))
        if item.get("type") in ("function_call", "custom_tool_call") and self.in_turn:
            text = as_text(item.get("input") or item.get("arguments"))
            self._turn.raw_calls[call_id] = item
            if item.get("name") in _SCRIPT_TOOLS:
                self._background.add(f"script {call_id}", "script", text)
        elif not item.get("name"):  # A script's interim output has its name, and the last has none.
            self._background.remove(f"script {call_id}")
            if call := self._turn.raw_calls.pop(call_id, None):
                self._show_if_unreported(call_id, call, wire.content_text(item.get("output")))

    def _show_if_unreported(self, call_id: str, call: Json, output: str) -> None:
        """codex has no item for a step that it refuses, or that its sandbox stops at once."""
        if call.get("name") in _SCRIPT_TOOLS:
            if not self._has_no_sandbox and (refusal := sandbox.refusal_in(output)):
                self._warn(f"The sandbox may have stopped a step: {refusal}")
        elif call_id not in self._turn.reported_calls and (step := sandbox.unreported_step(call)):
            self._use_tool(call_id, *step)
            self._emit(ToolResult(call_id, output.partition("\nOutput:\n")[2] or output, True))
        elif call_id in self._calls and sandbox.has_failed(output):
            self._turn.failed_at_once[call_id] = output.partition("\nOutput:\n")[2]

    def _note(self, name: str, fields: Json) -> None:
        if self.in_turn:
            self._turn.notes += 1
            note_id = f"{self._turn.id}-{self._turn.notes}"
            self._use_tool(note_id, name, fields)
            self._emit(ToolResult(note_id, ""))

    def _note_goal(self, goal: Json) -> None:
        self._background.note_goal(goal)
        summary = {name: as_text(goal.get(name)) for name in ("objective", "status") if goal}
        if summary != self._goal:  # It is sent again whenever the goal has used more tokens.
            self._note(tools.GOAL_UPDATE, summary or self._goal | {"status": "ended"})
            self._goal = summary

    def _note_limits(self, limits: Json) -> None:
        self._note_windows(windows := notices.windows_in(limits))
        if windows and self.in_turn:
            ends = [w.resets_at for w in windows if w.used_percent >= 100 and w.resets_at]
            self._turn.resets_at = max(ends, default=None)
        for name, (level, text) in notices.limit_warnings(limits).items():
            if level > as_count(self._limits_reached.pop(name, 0)):
                self._warn(text)
            if level and len(self._limits_reached) < MAX_RATE_LIMITS:
                self._limits_reached[name] = level

    def _count_tokens(self, usage: Json, turn_id: object) -> None:
        # The same report comes again after a retry or a resume; only the total shows that.
        total = as_count(as_object(usage.get("total")).get("totalTokens"))
        is_new, self._tokens_counted = total != self._tokens_counted, total
        if is_new and turn_id == self._turn.id:
            last = as_object(usage.get("last"))
            read = as_count(last.get("cachedInputTokens"))
            written = as_count(last.get("cacheWriteInputTokens"))
            fresh = max(0, as_count(last.get("inputTokens")) - read - written)
            used = Usage(fresh, as_count(last.get("outputTokens")), read, written)
            self._report_usage(self._usage + used)

    # Requests

    def _read_request(self, method: str, params: Json, message: Json) -> None:
        # Its ids start at 0 in every process, so alone they would let a stale answer through.
        approval_id = short_id(message["id"], as_text(params.get("itemId")), params.get("turnId"))
        if fates.REQUESTS.get(method) != "asked":
            refusal = jsonrpc.unsupported(message["id"], method)
            self.refusals.append(wire.encode(refusal))
            self._warn(refusal["error"]["message"])
        elif event := self._approval(approval_id, method, params):
            self._open_approval(event, message)
        else:
            declined = approvals.result_for(method, params, Decision(allow=False))
            self.refusals.append(wire.encode(jsonrpc.result(message["id"], declined)))
            self._warn(approvals.declined_elicitation(params))

    def _approval(self, approval_id: str, method: str, params: Json) -> ApprovalRequest | None:
        leaves_sandbox = not self._has_no_sandbox
        match method:
            case approvals.COMMAND_APPROVAL:
                call = self._turn.raw_calls.get(as_text(params.get("itemId")), {})
                mode, cwd = self.chosen.permission_mode, self.options.cwd or ""
                leaves_sandbox &= not sandbox.stays_inside(params, call, mode, self.options)
                asked = approvals.for_command(approval_id, params, cwd, may_escape=leaves_sandbox)
            case approvals.FILE_APPROVAL:
                asked = approvals.for_changes(approval_id, params, self._changes_of(params))
            case approvals.PERMISSIONS_APPROVAL:
                asked = approvals.for_permissions(approval_id, params)
            case approvals.QUESTIONS:
                return approvals.for_questions(approval_id, params)
            case _:
                calls = [item for _, item in self._calls.values()]
                return approvals.for_elicitation(approval_id, params, calls)
        assert asked.description
        return replace(asked, description=replace(asked.description, leaves_sandbox=leaves_sandbox))

    def _changes_of(self, params: Json) -> list[Json]:
        call = self._calls.get(as_text(params.get("itemId")))
        return as_objects(call[1].get("changes")) if call else []

    def file_edit(self, approval_id: str) -> FileEdit | None:
        asked = self.approvals[approval_id].request if approval_id in self.approvals else {}
        return edits.file_edit(self._changes_of(as_object(asked.get("params"))))

    # Descriptions

    todos_after = staticmethod(tools.todos_after)
    describe_tool = staticmethod(tools.describe)

    @classmethod
    def describe_approval(cls, name: str, detail: str, scope: str) -> Description:
        described = approvals.describe_stored(name, detail, scope)
        return described or super().describe_approval(name, detail, scope)

    @classmethod
    def search_text(cls, name: str, fields: Json) -> str:
        paths = as_texts([change.get("path") for change in as_objects(fields.get("changes"))])
        return " ".join([*searchable_fields(fields), *paths])

    # Commands

    @property
    def ready(self) -> bool:
        is_refused = self.fatal and self.fatal.kind == "start"
        return self.conversation_id is not None and self._setup is None and not is_refused

    def arguments(self) -> list[str]:
        last = [*self.options.extra_args, *own_files.trust_arguments(self.options)]
        return ["app-server", *_BOUNDED_RETRIES, *own_files.tool_arguments(self.options), *last]

    def interactive_arguments(self) -> list[str]:
        options = self.options
        flags = {"model": options.model, "sandbox": options.sandbox}
        words = [f"--{flag}={value}" for flag, value in flags.items() if value]
        return ["resume", *words, "--", options.resume or ""]

    def survey(self) -> bytes:
        client = {
            "clientInfo": {"name": "longwatch", "version": "1"},
            "capabilities": {"experimentalApi": True},  # Background commands and modes need it.
        }
        return wire.encode(
            request("setup:greeting", "initialize", client),
            {"method": "initialized"},
            request("setup:config", "config/read", {"cwd": self.options.cwd}),
            {"id": "setup:requirements", "method": "configRequirements/read"},
            request("setup:models", "model/list", {}),
        )

    def handshake(self) -> bytes:
        opening = sandbox.keeping_sandbox(settings.opening(self.options), self.options)
        thread = {"threadId": self.options.resume}
        if not self.options.resume:
            return self.survey() + wire.encode(request("setup:thread", "thread/start", opening))
        if self.options.fork_at:  # The copy has no goal, and the original must keep its own.
            return self.survey() + wire.encode(request("setup:thread", "thread/fork", opening))
        return self.survey() + wire.encode(
            # A goal ends with its process. Left in place, it would start a turn at once, unasked.
            request("last goal", "thread/goal/get", thread),
            request("drop goal", "thread/goal/clear", thread),
            request("setup:thread", "thread/resume", opening),
        )

    def change(self, wanted: Chosen) -> bytes:
        if self._defaults is None or not (model := wanted.model or self._defaults.model):
            return b""
        params = self._thread(**settings.model_and_mode(wanted, model, self._defaults))
        params = self._keeping_sandbox(params)
        choices = wire.to_json({"model": wanted.model, "mode": wanted.permission_mode})
        return wire.encode(request(f"change:{choices}", "thread/settings/update", params))

    def is_command(self, text: str) -> bool:
        return command_in(text).name in slash.COMMANDS

    def prompt(self, prompt: Prompt) -> bytes:
        owed = self._keeping_sandbox(self._owed_settings())
        if self.is_command(prompt.text):
            name, method, params = slash.request_for(prompt, in_turn=self.in_turn)
            update = request("settings", "thread/settings/update", self._thread(**owed))
            command = request(f"{name}:{prompt.id}", method, self._thread(**params))
            return wire.encode(update, command) if owed else wire.encode(command)
        items: list[Json] = [{"type": "text", "text": prompt.context}] if prompt.context else []
        items += [{"type": "localImage", "path": image.path} for image in prompt.images]
        items.append({"type": "text", "text": prompt.text})
        params = self._thread(input=items, clientUserMessageId=prompt.id)
        if not self.in_turn:
            if schema := schemas.plain(prompt.schema, is_strict=True):
                params["outputSchema"] = schema
            return wire.encode(request(f"start:{prompt.id}", "turn/start", params | owed))
        params["expectedTurnId"] = self._turn.id
        return wire.encode(request(f"steer:{prompt.id}", "turn/steer", params))

    def _keeping_sandbox(self, params: Json) -> Json:
        if self._defaults and self._defaults.has_only_our_walls:
            return params
        return sandbox.keeping_sandbox(params, self.options)

    def _owed_settings(self) -> Json:
        is_planning = self.chosen.permission_mode == PLAN_MODE
        if self._defaults is None and is_planning:
            return settings.model_and_mode(self.chosen, self._thread_model, settings.Defaults())
        if self._defaults is None or not self._owes_settings:
            return {}
        if not (is_planning or self.options.resume):
            # The thread was opened before its config was known, as if it had a sandbox to keep.
            policy = {"approvalPolicy": settings.approval_policy(self.chosen.permission_mode)}
            return self._defaults.sandbox | (policy if self._defaults.has_only_our_walls else {})
        model = self.chosen.model or self._defaults.model or self._thread_model
        return self._defaults.sandbox | settings.model_and_mode(self.chosen, model, self._defaults)

    def interrupt(self) -> bytes:
        # With an empty id, codex stops whatever is starting.
        turn = self._turn
        turn_id = turn.id_to_interrupt or ("" if turn.command else turn.id)
        return wire.encode(
            request("drop goal", "thread/goal/clear", self._thread()),
            request("interrupt", "turn/interrupt", self._thread(turnId=turn_id)),
            *self._background.requests_to_stop(self.conversation_id or ""),
        )

    def answer(self, approval_id: str, decision: Decision) -> bytes:
        asked = self.approvals[approval_id].request
        params = as_object(asked.get("params"))
        reply = jsonrpc.result(asked["id"], approvals.result_for(asked["method"], params, decision))
        if decision.allow or not decision.reason:
            return wire.encode(reply)
        # A refusal has no place for a reason, so that goes first, as a message into the turn.
        steer = {
            "threadId": params.get("threadId"),
            "expectedTurnId": params.get("turnId") or self._turn.id,
            "input": [{"type": "text", "text": f"[That request is denied] {decision.reason}"}],
        }
        return wire.encode(request("reason", "turn/steer", steer), reply)

    def probe(self, probe_id: str) -> bytes:
        # Only requests about the thread keep their order with `turn/start`; others overtake it.
        return wire.encode(request(f"probe:{probe_id}", LIST_COMMANDS, self._thread()))

    def _thread(self, **params: object) -> Json:
        return {"threadId": self.conversation_id, **params}
