"""The part of the parser that asks claude about itself, and changes its model and mode."""

from msgspec.structs import replace

from ..base import Checkpoint, Parser
from ..events import AgentError
from ..installation import Installation
from ..offers import Chosen, is_older
from ..wire import Json, as_object, as_text, as_texts
from . import own_files, usage, work
from .control import request
from .offer import (
    CAPABILITIES,
    OFFER,
    OLDEST_VERSION,
    PLAN_MODE,
    commands_in,
    defaults_in,
    models_in,
    resets,
)

ASK_VERSION = request("version", "get_binary_version")
ASK_SANDBOX = request("sandbox", "get_settings")
ASK_WORK = request("work", "initialize")  # It may be repeated, and nothing else lists the timers.


class ClaudeSettings(Parser):
    """Owns `offer`, `chosen` and the exchanges that keep them true. `ClaudeParser` adds turns.

    A resumed claude goes back to its last model, and to plan mode if it was in that. Flags cannot
    undo this, since they would also override the project's settings. So such a process is asked
    what is configured, and is put right before its first prompt.
    """

    capabilities = CAPABILITIES
    offer = OFFER
    oldest_version = OLDEST_VERSION

    @classmethod
    def login_variables(cls, installation: Installation) -> list[str]:
        return [*super().login_variables(installation), *own_files.cloud_login(installation)]

    def _restore_state(self, state: Json) -> None:
        options, is_new = self.options, self._lines.offset == 0
        has_unset = not (options.model and options.permission_mode)
        self._is_resetting = bool(is_new and options.resume and options.defaults and has_unset)
        self._greeting: Json = {}
        self.model = as_text(state.get("model"))
        # These are in claude's own words: the mode that it has, and its own if we chose none.
        started_in = PLAN_MODE if options.permission_mode == PLAN_MODE else ""
        self._mode: str = state.get("mode", started_in)
        self._own_mode = as_text(state.get("own_mode"))
        self._has_sandbox = bool(state.get("sandbox"))
        self._running_cost: float | None = state.get(
            "cost", 0.0 if is_new and not options.resume else None
        )

    def _save_state(self) -> Json:
        modes = {"mode": self._mode, "own_mode": self._own_mode}
        sandbox = {"sandbox": True} if self._has_sandbox else {}
        return {"model": self.model, "cost": self._running_cost, **modes, **sandbox}

    def checkpoint(self) -> Checkpoint | None:
        return None if self._is_resetting else super().checkpoint()

    # Commands

    @property
    def ready(self) -> bool:
        return not self._is_resetting

    def handshake(self) -> bytes:
        """A resumed process may have brought back timers and a running cost."""
        if not self.options.resume:
            return ASK_SANDBOX
        return ASK_SANDBOX + request("cost", "get_session_cost") + request("resumed", "initialize")

    def survey(self) -> bytes:
        return request("survey version", "get_binary_version") + request("survey", "initialize")

    def change(self, wanted: Chosen) -> bytes:
        """It is all or nothing. Only a new process finds a default that this one never had."""
        data = b""
        if wanted.model != self.chosen.model:
            if not wanted.model:
                return b""
            data += request(f"model:{wanted.model}", "set_model", model=wanted.model)
        if wanted.permission_mode != self.chosen.permission_mode:
            if not (mode := wanted.permission_mode or self._own_mode):
                return b""
            request_id = f"mode:{wanted.permission_mode or ''}"
            data += request(request_id, "set_permission_mode", mode=mode)
        return data

    # Output

    def _read_reply(self, request_id: str, reply: Json, has_failed: bool) -> None:
        """The reply to a request that failed is empty."""
        topic, _, wanted = request_id.partition(":")
        match topic:
            case "model" if not has_failed:
                self.model = as_text(reply.get("model"))
                self._note_choice(model=wanted)
            case "mode" if not has_failed:
                self._mode = as_text(reply.get("mode")) or wanted or self._own_mode
                self._note_choice(permission_mode=wanted or None)
            case "version":
                self._note_version(as_text(reply.get("version")))
            case "sandbox":
                sandbox = as_object(as_object(reply.get("effective")).get("sandbox"))
                self._has_sandbox = sandbox.get("enabled") is True
            case "cost":
                self._running_cost = usage.cost_in_report(reply)
            case "work":
                self.work = work.with_listed_timers(self.work, reply)
                self._request_next(b"")
            case "resumed":
                self._read_greeting(reply)
                self.work = work.with_listed_timers(self.work, reply)
                if self._is_resetting:
                    self._request_next(request("reset settings", "get_settings"))
            case "reset settings":
                self._request_next(self._resets(reply) + request("reset done", "mcp_status"))
            case "reset done":
                self._is_resetting = False
                self._request_next(b"")
            case "survey version":
                self._learn(version=as_text(reply.get("version")))
            case "survey":
                self._read_greeting(reply)
                self._request_next(request("survey settings", "get_settings"))
            case "survey settings":
                self._learn_defaults(reply)
                self.is_surveyed = True
                self._request_next(b"")

    def _read_greeting(self, greeting: Json) -> None:
        self._greeting = greeting
        commands = commands_in(greeting) or self.offer.commands
        self._learn(models=models_in(greeting), commands=commands)

    def _learn_defaults(self, settings: Json) -> None:
        if self.options.chosen == Chosen():
            self._learn(defaults=defaults_in(self._greeting, settings))

    def _resets(self, settings: Json) -> bytes:
        wanted, data = resets(self.options, self._greeting, settings), b""
        if wanted.model:
            data += request("reset model", "set_model", model=wanted.model)
        if wanted.permission_mode:
            data += request("reset mode", "set_permission_mode", mode=wanted.permission_mode)
        return data

    def _read_facts(self, init: Json) -> None:
        self.model = as_text(init.get("model")) or self.model
        self._note_mode(as_text(init.get("permissionMode")))
        if "capabilities" in init:
            # Otherwise a stop would leave a steering message in its queue, to run after all.
            steers = "interrupt_cancel_queued_v1" in as_texts(init["capabilities"])
            self._learn(capabilities=replace(self.capabilities, steers=steers))
        self._note_version(as_text(init.get("claude_code_version")))

    def _note_mode(self, mode: str) -> None:
        """The first report is how the process started. Any other that differs is a change."""
        if mode and self._mode and mode != self._mode:
            self._note_choice(permission_mode=mode)
        elif not (self._mode or self.options.permission_mode) and mode != PLAN_MODE:
            self._own_mode = mode
        self._mode = mode or self._mode

    def _note_version(self, version: str) -> None:
        if not version or version == self.offer.version:
            return
        self._learn(version=version)
        if is_older(version, self.oldest_version):
            # It may already be working on a message, so its silence must prove nothing.
            self._learn(capabilities=replace(self.capabilities, acknowledges=False, steers=False))
            oldest = ".".join(map(str, self.oldest_version))
            error = (
                f"claude {version} is too old: it does not say which messages it has begun. "
                f"Run `claude update` to get {oldest} or later."
            )
            self.fatal = AgentError(error)  # No turn is ours to end, so this is no event.
