"""Prompts and their ends.

A prompt is sent between two marks. The answer to the first shows that the agent has the message,
even if it then reads nothing more until the turn is over. The answer to the second shows that it
does read during a turn, and only such an agent is probed in it. An agent that answers no mark
still works: its output opens the turn, and the prompt's reply names the message.

A mark may be answered late. So one that is about a turn carries the number of prompts that were
answered before it, and counts only while that number holds.
"""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from .. import causes
from ..commands import WHOLE_CONVERSATION, Decision, NotSupportedError, Prompt, command_in
from ..descriptions import FileEdit
from ..events import AgentError, AgentWarning, Done
from ..wire import Json, as_count, as_object, as_objects, as_text, as_texts
from . import agents, confined, failures, known, messages, opencode, permissions, tool_calls, usage
from .messages import block_text, mark, text_block
from .selectors import MODE, has, listed
from .turns import MAX_CLOSED_AT_ONCE, AcpTurns

CUT_SHORT = {
    "max_tokens": "the answer was cut short at the model's limit of tokens",
    "max_turn_requests": "the agent stopped at its limit of model requests for one turn",
    "refusal": "the agent refused to go on, and leaves this message out of its conversation",
}
BROKE_OFF = "the model's answer broke off, also when tried again"
CONTEXT_FULL = "the conversation no longer fits into the model's context"
# The first is an echo or a replay. We keep our own title. We did not ask for the others.
IGNORED_UPDATES = frozenset(
    {
        *("user_message_chunk", "session_info_update", "plan_update", "plan_removed"),
        *("compaction_update", "compaction_summary_chunk"),
        *("subagent_update", "session_message", "session_message_chunk"),
    }
)
_TURN_UPDATES = frozenset(
    {"agent_message_chunk", "agent_thought_chunk", "tool_call", "tool_call_update", "plan"}
)
_TURN_MARKS = ("before", "after", "stopping", "quiet")
_NO_COMMAND = "[longwatch] The next message is not a command."
_BAD_KEY = re.compile(r"\b401\b|unauthori[sz]ed|(invalid|incorrect) api.?key", re.IGNORECASE)


class AcpParser(AcpTurns):
    """Sorts the agent's lines, ties each turn to its message, and makes our commands."""

    heeds_unattended = True
    environment = agents.ENVIRONMENT
    variables = agents.VARIABLES
    trust_rules = known.AcpTrust()
    project_settings = confined.PROJECT_SETTINGS
    conversation_files = staticmethod(confined.conversation_files)
    configured_mode = staticmethod(confined.configured_mode)
    needs = staticmethod(confined.needs)
    login_variables = staticmethod(known.login)

    # Output

    def _read(self, message: Json) -> bool:
        method, params = as_text(message.get("method")), as_object(message.get("params"))
        if "id" not in message:
            return self._read_notification(method, params)
        if not method:
            return self._read_reply(message)
        self._read_request(method, params, message)
        return True

    @property
    def _is_aside(self) -> bool:
        """Whether a turn is open for which no end is known to be coming."""
        return self.in_turn and not (self._taken or self._turn.will_be_ended or self.approvals)

    # Replies to our requests

    def _read_reply(self, reply: Json) -> bool:
        purpose, _, subject = as_text(reply["id"]).partition(":")
        result = as_object(reply.get("result"))
        error = None if reply.get("error") is None else as_object(reply["error"])
        if purpose in ("initialize", "hello", "open", "apply", "settled"):
            self._read_setup_reply(purpose, subject, result, error)
            if purpose == "open" and subject == "new":
                self._session_cost = self._cost_before_turn = 0.0
        elif purpose in _TURN_MARKS:
            number, _, message_id = subject.partition(":")
            if number == str(self._prompts_answered):
                self._read_turn_mark(purpose, message_id)
        elif purpose == "prompt":
            self._read_ending(subject, result, error)
        elif purpose in ("decided", "explained"):
            if purpose == "explained" and subject in self.approvals:
                self._emit(AgentWarning(permissions.REASON_LOST))
            self._close_approval(subject)
        elif purpose == "pause":
            self._count_pause()
        elif purpose == "change":
            self._read_change_reply(subject, result, error)
        elif purpose == "probe":
            self._due["probe"] = mark("probed", subject)
        elif purpose == "probed":
            self.last_probe = subject
        else:
            return False
        return True

    def _read_turn_mark(self, purpose: str, message_id: str) -> None:
        if purpose in ("before", "after"):
            self._take(message_id)
            self._turn.is_heard |= purpose == "after"
        elif purpose == "stopping":
            self._turn.is_stopping = self.in_turn
            for approval_id, pending in list(self.approvals.items())[:MAX_CLOSED_AT_ONCE]:
                self._cancel(pending.request)  # It crossed our stop on the way.
                self._close_approval(approval_id)
            if self._is_aside:
                self._finish_turn(Done(interrupted=True))
        elif self._is_aside:
            self._finish_turn(Done())

    def _read_ending(self, subject: str, result: Json, error: Json | None) -> None:
        message_id, _, command = subject.partition(":")
        self._take(message_id)
        self._prompts_answered += 1
        if tokens := as_object(result.get("usage")):
            self._report_usage(replace(usage.read_tokens(tokens), cost_usd=self._usage.cost_usd))
        reason = as_text(result.get("stopReason"))
        # Some agents report a stopped turn as finished, or as failed.
        if reason == "cancelled" or self._turn.is_stopping:
            self._finish_turn(Done(interrupted=True))
        elif error is not None:
            self._finish_turn(failure := self._failure(error))
            if failure.kind == "login":
                self.fatal = failure  # Only a new process would notice a login.
        elif reason and reason == self._quirks.full_context:
            self._finish_turn(AgentError(CONTEXT_FULL, cause="context_full"))
        elif reason in CUT_SHORT:
            self._finish_turn(AgentError(CUT_SHORT[reason]))
        elif self._turn.is_retrying and not as_count(tokens.get("totalTokens", 1)):
            self._finish_turn(AgentError(BROKE_OFF, cause="outage"))
        elif command and not self._turn.has_output:
            self._finish_silent_command(command)
        else:
            if reason != "end_turn":
                self._emit(AgentWarning(f"The turn ended for an unknown reason: {reason!r:.100}"))
            fork_point = WHOLE_CONVERSATION if self.capabilities.forks else ""
            self._finish_turn(Done(fork_point=fork_point))

    def _failure(self, error: Json) -> AgentError:
        reason = messages.error_text(error)
        is_refused = error.get("code") in (messages.AUTH_REQUIRED, 401) or _BAD_KEY.search(reason)
        if is_refused:
            return self._login_error(reason)
        return causes.failure(self._name, reason, failures.cause_in(error, reason))

    def trouble_in(self, text: str) -> AgentError | None:
        if not self.reports_on_stderr:
            return None
        return failures.limit_in_log(text, self._name, self.conversation_id, self.model)

    def _finish_silent_command(self, command: str) -> None:
        if self._has_command(command):
            self._stream_text(f"/{command} is done.")
            self._finish_turn(Done())
        else:
            self._finish_turn(AgentError(self._lacks(command)))

    # Notifications

    def _read_notification(self, method: str, params: Json) -> bool:
        if method == "session/update":
            is_ours = self.conversation_id in (None, params.get("sessionId", self.conversation_id))
            return self._read_update(as_object(params.get("update"))) if is_ours else True
        if method == "$/cancel_request":
            self._withdraw_request(params.get("requestId"))
        elif method == agents.OWN_TURN_END:
            if self.in_turn and not self._taken:
                self._finish_turn(Done(interrupted=params.get("reason") == "cancelled"))
        else:
            return False
        return True

    def _read_update(self, update: Json) -> bool:
        match kind := as_text(update.get("sessionUpdate")):
            case _ if kind in _TURN_UPDATES and not self.ready:
                pass  # This is the history of a session that is being loaded.
            case "agent_message_chunk":
                self._read_text(update)
            case "agent_thought_chunk":
                self._read_thought(block_text(as_object(update.get("content"))))
            case "tool_call" | "tool_call_update":
                self._read_call(update, is_first=kind == "tool_call")
            case "plan":
                self._read_plan(as_objects(update.get("entries")))
            case "usage_update":
                self._read_cost(usage.read_cost(update))
            case "available_commands_update":
                self._read_commands(update)
            case "current_mode_update":
                self._note_current(MODE, as_text(update.get("currentModeId")))
            case "config_option_update":
                self._read_selectors(update)
            case "notice":
                words = as_texts([update.get("title"), update.get("description")])
                self._emit(AgentWarning(": ".join(words)))
            case _:
                return kind in IGNORED_UPDATES
        return True

    # Descriptions

    todos_after = staticmethod(tool_calls.todos_after)
    describe_tool = staticmethod(tool_calls.describe)

    def file_edit(self, approval_id: str) -> FileEdit | None:
        pending = self.approvals.get(approval_id)
        return permissions.file_edit(as_object(pending.request.get("params"))) if pending else None

    # Commands

    def data_to_send(self) -> bytes:
        due, self._due = self._due, {}
        return super().data_to_send() + b"".join(due.values())

    def enforced_environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Every agent gets these, since a wrapper may hide which one it is."""
        safe = opencode.safe_environment(environment, must_ask=not self.options.unattended)
        return safe | known.trust_environment({**environment, **safe}, trusted=self.options.trusted)

    def is_command(self, text: str) -> bool:
        name = command_in(text).name
        return self._has_command(name) or (name == "compact" and self.capabilities.compacts)

    def _has_command(self, name: str) -> bool:
        return bool(name) and (has(self.offer.commands, name) or name == self._compact_command)

    def _lacks(self, command: str) -> str:
        lack = f"{self._name} has no command /{command}; it offers {listed(self.offer.commands)}"
        return f"{lack}. To send that as text, put other words before it."

    def prompt(self, prompt: Prompt) -> bytes:
        name, argument = command_in(prompt.text)
        text, context = prompt.text, prompt.context
        if name == "compact" and self._compact_command:
            name = self._compact_command
            text = f"/{name} {argument}".rstrip()
        # An agent may list its commands late. Then the end of the turn shows if it had this one.
        is_certain = self._has_listed_commands or name == "compact"
        if name and is_certain and not self._has_command(name):
            raise NotSupportedError(self._lacks(name))
        if not name and not context and text.lstrip().startswith("/"):
            context = _NO_COMMAND  # opencode would drop a message that starts with a path.
        # Some agents join the blocks with nothing in between, and a command must come first.
        notes = [text_block(f"\n\n{context}" if name else f"{context}\n\n")] if context else []
        if self.capabilities.takes_images:
            notes += map(messages.image_block, prompt.images)
        said = [text_block(text)] if text else []
        blocks = said + notes if name else notes + said
        params = {"sessionId": self.conversation_id, "prompt": blocks}
        subject = f"{self._prompts_answered}:{prompt.id}"
        request = messages.request(f"prompt:{prompt.id}:{name}", "session/prompt", params)
        return mark("before", subject) + request + mark("after", subject)

    def interrupt(self) -> bytes:
        cancel = {"method": "session/cancel", "params": {"sessionId": self.conversation_id}}
        replies = [messages.permission_reply(p.request["id"]) for p in self.approvals.values()]
        marks = [mark("decided", approval_id) for approval_id in self.approvals]
        marks.append(mark("stopping", self._prompts_answered))
        return b"".join([*(marks if self._answers_marks else ()), messages.line(cancel), *replies])

    def conclusion(self) -> bytes:
        """Nothing in the protocol ends what an agent says unprompted, so a mark's answer does."""
        is_needed = self._is_aside and self._answers_marks
        return mark("quiet", self._prompts_answered) if is_needed else b""

    def answer(self, approval_id: str, decision: Decision) -> bytes:
        reply = permissions.reply(self.approvals[approval_id], decision)
        if not self._answers_marks:
            return reply
        # The mark goes first, so that it is answered before a denial ends the turn.
        has_reason = decision.reason and not decision.allow
        return mark("explained" if has_reason else "decided", approval_id) + reply

    def probe(self, probe_id: str) -> bytes:
        """An agent may answer out of order what it reads together, so a second mark follows."""
        is_listening = self._turn.is_heard if self._taken else self._answers_marks
        return mark("probe", probe_id) if is_listening else b""

    @property
    def probe_is_proof(self) -> bool:
        """The mark before a prompt would have been answered long before the probe's second."""
        return self._answers_marks and not self.in_turn
