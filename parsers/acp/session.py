"""How a session is opened and set up, and how its model and mode are changed later.

Each step waits for the reply to the last: `initialize`, then a new, resumed, loaded or forked
session, then its model, then its mode, and then a mark. What the agent sends straight after opening
a session, such as its commands, has come by the time that mark is answered.
"""

from msgspec.structs import replace

from .. import jsonrpc
from ..base import Checkpoint, Parser
from ..commands import TOOLS_NAME, NotSupportedError
from ..events import AgentError
from ..offers import Capabilities, Choice, Chosen, Freedom
from ..wire import Json, as_object, as_objects, as_text, as_texts
from . import agents, messages, selectors
from .messages import error_text, mark
from .selectors import MODE, MODEL, Selector, has, listed

SETTINGS = (MODEL, MODE)  # They are set in this order, since a new model may reset the mode.
_NOUNS = {MODEL: "model", MODE: "permission mode"}
_COMPACT_COMMANDS = ("compact", "compress")


class AcpSession(Parser):
    """Owns all that is known of the agent and its session. `AcpParser` adds the turns."""

    capabilities = Capabilities(resumes=True)  # The agent's first reply says whether it does.
    usual_modes = tuple(Choice(mode, freedom=rank) for mode, rank in selectors.FREEDOMS.items())

    def _restore_state(self, state: Json) -> None:
        self._is_ready = self.is_surveyed = bool(state)
        self._agent_name = as_text(state.get("agent"))
        self.reports_on_stderr = self._quirks.logs_limits
        self._login_hint = as_text(state.get("login_hint"))
        self._answers_marks = bool(state.get("answers_marks"))
        self._has_listed_commands = bool(state.get("has_listed_commands"))
        saved = as_object(state.get("selectors"))
        self._selectors = {setting: Selector(*saved.get(setting, ())) for setting in SETTINGS}
        self.model = self._selectors[MODEL].current
        self._session_id = self.conversation_id or ""  # It is told only once the start succeeds.
        self._abilities: Json = {}  # These are the agent's own words, and serve only the start.

    def _save_state(self) -> Json:
        return {
            "agent": self._agent_name,
            "login_hint": self._login_hint,
            "answers_marks": self._answers_marks,
            "has_listed_commands": self._has_listed_commands,
            "selectors": {key: [s.current, s.config_id] for key, s in self._selectors.items()},
        }

    def checkpoint(self) -> Checkpoint | None:
        return super().checkpoint() if self._is_ready else None

    @property
    def _name(self) -> str:
        return self._agent_name or "the agent"

    @property
    def _quirks(self) -> agents.Quirks:
        return agents.QUIRKS.get(self._agent_name, agents.Quirks())

    @property
    def _compact_command(self) -> str:
        offered = (name for name in _COMPACT_COMMANDS if has(self.offer.commands, name))
        return next(offered, self._quirks.compact)

    # Starting

    def _read_setup_reply(
        self, purpose: str, subject: str, result: Json, error: Json | None
    ) -> None:
        if self.fatal:
            return
        if purpose == "hello":
            self._answers_marks = True
        elif self._is_ready:
            return
        elif purpose == "settled":
            self._become_ready()
        elif error is not None:
            self._fail_step(purpose, subject, error)
        elif purpose == "initialize":
            self._read_introduction(result)
        elif purpose == "open":
            self._read_opened(result, way=subject)
        elif purpose == "apply":
            if self._read_chosen(subject, self._first_value(subject) or "", result):
                self._apply(SETTINGS[SETTINGS.index(subject) + 1 :])
            else:
                kept = self._selectors[subject].current
                self._fail_step(purpose, subject, {"message": f"it kept {kept!r}"})

    def _read_introduction(self, result: Json) -> None:
        about = as_object(result.get("agentInfo"))
        self._agent_name = as_text(about.get("name"))[: selectors.MAX_NOTE_CHARS]
        self.reports_on_stderr = self._quirks.logs_limits
        self._abilities = as_object(result.get("agentCapabilities"))
        self._login_hint = _login_hint(as_objects(result.get("authMethods")))
        loads, resumes = self._abilities.get("loadSession") is True, self._can("resume")
        images = as_object(self._abilities.get("promptCapabilities")).get("image") is True
        self._learn(
            version=as_text(about.get("version"))[: selectors.MAX_NOTE_CHARS],
            capabilities=Capabilities(
                resumes=loads or resumes,
                forks=(loads or resumes) and self._can("fork"),
                takes_images=images,
                reports_cost=self._quirks.reports_cost,
            ),
        )
        if (version := result.get("protocolVersion")) != messages.PROTOCOL_VERSION:
            self._give_up(f"{self._name} speaks version {version!r:.40} of ACP, and not version 1")
        elif self.options.system_prompt and not self._can("systemPrompt"):
            self._give_up(f"not supported: {self._name} takes no system_prompt over ACP")
        elif self.options.fork_at and not self.capabilities.forks:
            self._fail_process(AgentError(f"{self._name} cannot fork", "conversation_lost"))
        else:
            way = "resume" if resumes else "load" if loads else "new"
            way = "fork" if self.options.fork_at else way
            self._request_next(mark("hello") + self._open(way if self.options.resume else "new"))

    def _can(self, ability: str) -> bool:
        return isinstance(as_object(self._abilities.get("sessionCapabilities")).get(ability), dict)

    def _open(self, way: str) -> bytes:
        options = self.options
        params: Json = {"cwd": options.cwd or ".", "mcpServers": []}
        if tools := options.tools:
            server = {"name": TOOLS_NAME, "command": tools[0], "args": tools[1:], "env": []}
            params["mcpServers"] = [server]
        if way != "new":
            params["sessionId"] = options.resume
        if options.uploads and self._can("additionalDirectories"):
            params["additionalDirectories"] = [options.uploads]
        if options.system_prompt:
            content = [messages.text_block(options.system_prompt)]
            params["systemPrompt"] = {"mode": "append", "content": content}
        return messages.request(f"open:{way}", f"session/{way}", params)

    def _read_opened(self, result: Json, *, way: str) -> None:
        is_new, has_new_id = way == "new", way in ("new", "fork")
        self._session_id = as_text(result.get("sessionId") if has_new_id else self.options.resume)
        if not self._session_id:
            self._give_up(f"{self._name} opened a session and gave it no id")
            return
        self._read_selectors(result)
        if self._quirks.hides_logout and self._selectors[MODEL].config_id and not self.offer.models:
            self._fail_login("it has no model")
            return
        if is_new:
            model = self._selectors[MODEL].current or None
            self._learn(defaults=Chosen(model=model, permission_mode=self._default_mode()))
        else:
            mode = self._default_mode() if self._is_judged else None
            self._learn(defaults=self.options.defaults or Chosen(permission_mode=mode))
        self._apply(SETTINGS)

    @property
    def _is_judged(self) -> bool:
        """Whether a model would decide in the person's place, although nobody chose that."""
        freedom = selectors.FREEDOMS.get(self._selectors[MODE].current)
        return freedom is Freedom.JUDGES and not self.options.unattended

    def _default_mode(self) -> str | None:
        asking = [mode.id for mode in self.offer.modes if mode.freedom is Freedom.ASKS]
        return asking[0] if asking and self._is_judged else self._selectors[MODE].current or None

    def _first_value(self, setting: str) -> str | None:
        """What the process is to start with. A resumed session may have kept another choice."""
        wanted: str | None = getattr(self.options, setting)
        default: str | None = getattr(self.offer.defaults, setting)
        return wanted or (default if has(self._choices(setting), default) else None)

    def _apply(self, settings: tuple[str, ...]) -> None:
        """Sets the first of these that needs it, or else finishes the start."""
        for setting in settings:
            value, choices = self._first_value(setting), self._choices(setting)
            if not value or value == self._selectors[setting].current:
                continue
            # Some agents list their choices only for a new session.
            is_old = self.options.fork_at or self._session_id == self.options.resume
            if has(choices, value) or (not choices and is_old):
                self._request_next(self._choose(f"apply:{setting}", setting, value))
            else:
                lack = f"{self._name} has no {_NOUNS[setting]} {value!r}"
                self._give_up(f"{lack}; it offers {listed(choices)}")
            return
        if self._answers_marks:
            self._request_next(mark("settled"))
        else:
            self._become_ready()

    def _become_ready(self) -> None:
        self._request_next(b"")
        self._name_conversation(self._session_id)
        self._is_ready = self.is_surveyed = True

    def _fail_step(self, purpose: str, subject: str, error: Json) -> None:
        reason, code = error_text(error), error.get("code")
        if code == messages.AUTH_REQUIRED:
            self._fail_login(reason)
        elif purpose == "apply":
            refusal = f"{self._name} refused the {_NOUNS[subject]} {self._first_value(subject)!r}"
            others = tuple(c for c in self._choices(subject) if c.id != self._first_value(subject))
            remedy = self._quirks.mode_remedy if subject == MODE else ""
            self._give_up(f"{refusal}: {reason}\nThe others are {listed(others)}. {remedy}".strip())
        elif purpose != "open" or subject == "new":
            self._give_up(reason)
        elif subject == "resume" and code == jsonrpc.METHOD_NOT_FOUND:
            self._request_next(self._open("load"))
        else:
            # Agents have no common code for a session that they do not know.
            self._request_next(b"")
            self._fail_process(AgentError(reason, "conversation_lost"))

    def _give_up(self, reason: str) -> None:
        self._request_next(b"")
        self._fail_process(AgentError(reason, "start"))

    def _fail_login(self, reason: str) -> None:
        error = self._login_error(reason)
        self._give_up(error.message)
        self.fatal = error  # The event says that no turn began, and this that none will.

    def _login_error(self, reason: str) -> AgentError:
        remedy = self._quirks.login or f"Log in with the agent's own command{self._login_hint}."
        return AgentError(f"{self._name} is not logged in: {reason}\n{remedy}", "login")

    # Models, modes and commands

    def _choices(self, setting: str) -> tuple[Choice, ...]:
        return self.offer.models if setting == MODEL else self.offer.modes

    def _choose(self, request_id: str, setting: str, value: str) -> bytes:
        method, params = self._selectors[setting].request(setting, value)
        return messages.request(request_id, method, {"sessionId": self._session_id, **params})

    def _read_selectors(self, state: Json) -> None:
        for setting, (selector, choices) in selectors.read_selectors(state).items():
            self._note_current(setting, selector.current)
            self._selectors[setting] = selector
            self._learn(**{"models" if setting == MODEL else "modes": choices})
        can_plan = has(self.offer.modes, selectors.PLAN_MODE)
        self._learn(plan_mode=selectors.PLAN_MODE if can_plan else "")
        self._learn_capabilities()

    def _note_current(self, setting: str, value: str) -> None:
        selector = self._selectors[setting]
        if value and value != selector.current:
            self._selectors[setting] = replace(selector, current=value)
            self.model = self._selectors[MODEL].current
            if self._is_ready and selector.current:
                self._note_choice(**{setting: value})

    def _read_chosen(self, setting: str, value: str, result: Json) -> bool:
        """False if the reply shows that the agent has another value after all."""
        self._note_current(setting, value)
        self._read_selectors(result)
        return self._selectors[setting].current == value

    def _read_change_reply(self, subject: str, result: Json, error: Json | None) -> None:
        setting, _, wanted = subject.partition(":")
        if setting in SETTINGS and error is None:
            value = wanted or getattr(self.offer.defaults, setting)
            if self._read_chosen(setting, value, result):
                self._note_choice(**{setting: wanted or None})

    def _read_commands(self, update: Json) -> None:
        self._has_listed_commands = True
        commands = selectors.read_choices(as_objects(update.get("availableCommands")), "name")
        # Some list each subcommand too.
        named = (replace(c, id=c.id.lstrip("/"), name="") for c in commands if " " not in c.id)
        self._learn(commands=tuple(named))
        self._learn_capabilities()

    def _learn_capabilities(self) -> None:
        self._learn(
            capabilities=replace(
                self.capabilities,
                changes_model=bool(self.offer.models),
                changes_mode=bool(self.offer.modes),
                compacts=bool(self._compact_command),
            )
        )

    # Commands

    @property
    def ready(self) -> bool:
        return self._is_ready

    def arguments(self) -> list[str]:
        if self.options.sandbox:
            raise NotSupportedError("ACP has no sandbox setting; put the agent's own in `command`")
        return list(self.options.extra_args)

    def interactive_arguments(self) -> list[str]:
        raise NotSupportedError("ACP has no handoff to an agent's own screen")

    def handshake(self) -> bytes:
        return messages.initialize()

    def survey(self) -> bytes:
        return messages.initialize()

    def change(self, wanted: Chosen) -> bytes:
        data = b""
        for setting in SETTINGS:
            word = getattr(wanted, setting)
            value = word or getattr(self.offer.defaults, setting)
            if word != getattr(self.chosen, setting) and has(self._choices(setting), value):
                data += self._choose(f"change:{setting}:{word or ''}", setting, value)
        return data


def _login_hint(methods: list[Json]) -> str:
    ways = (": ".join(as_texts([m.get("name"), m.get("description")])) for m in methods)
    text = "; ".join(way.rstrip(".") for way in ways if way)[: messages.MAX_ERROR_CHARS]
    return f" ({text})" if text else ""
