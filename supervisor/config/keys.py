"""The config file's keys and their defaults. `make docs` makes their reference from this."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from longwatch.parsers import PARSERS, Options

from .notify_settings import NotifySettings
from .quantities import Duration, Size
from .session_settings import SETTINGS, over
from .setting_structs import Optionally, WithDefaults, Word

HOST = r"[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]"
PUBLIC_URL = rf"https?://({HOST})(:[0-9]{{1,5}})?/?"
Positive = Annotated[int, Meta(ge=1)]
OnFailure = Literal["hold", "continue"]  # what becomes of messages that wait behind failed work


class Provider(WithDefaults, Struct, frozen=True, kw_only=True):
    type: str = ""
    """`claude`, `codex` or `acp`. It follows from the name of a known agent."""
    command: tuple[Word, ...] = ()
    """The program and its first arguments, or for `acp` the whole command line."""
    env: dict[str, Word] = field(default_factory=dict)
    """It is added to the agent's environment."""
    env_files: dict[str, Word] = field(default_factory=dict)
    """The same for secrets. Each value is a file, or `credential:NAME` under systemd."""
    pass_env: tuple[Word, ...] = ()
    """More of the daemon's variables, for this agent only."""
    approval_timeout: Duration = Duration(3600)
    """An undecided request is denied after this. Time with no daemon counts."""
    on_failure: OnFailure = "hold"
    """Whether messages behind failed work are held, or run."""
    stall_timeout: Duration = Duration(600)
    """A turn that is silent for this long is stopped."""
    start_timeout: Duration = Duration(60)
    """How long an agent may take to start, or to begin a message."""
    system_prompt: Word | None = None
    """It is added to the CLI's own instructions."""
    extra_args: tuple[Word, ...] = ()
    """These follow the protocol's own arguments."""

    def options(self, **more: Any) -> Options:
        # An agent that makes no requests would get past `deny_commands`.
        is_unattended = self.approvals == "allow" and not self.deny_commands
        return Options(
            model=self.model,
            permission_mode=self.permission_mode,
            sandbox=self.sandbox,
            system_prompt=self.system_prompt,
            extra_args=self.extra_args,
            unattended=is_unattended and PARSERS[self.type].heeds_unattended,
            **more,
        )


class ForgeSettings(Struct, frozen=True, kw_only=True):
    type: Literal["github", "gitea"] = "github"
    """The kind of forge."""
    url: Word = ""
    """Such as `"https://git.example.org"`. By default it follows from the remote."""
    repo: Word = ""
    """Such as `"team/app"`. By default it follows from the remote."""
    token_file: Word = ""
    """A file, or `credential:NAME`. By default `gh auth token` is asked."""
    label: Word = ""
    """An issue that gets this label starts a session."""
    poll_interval: Duration = Duration(60)
    """The time between two looks at the forge."""
    rounds: Annotated[int, Meta(ge=0, le=100)] = 5
    """How often a pull request may set its agent to work, up to 100."""
    draft: bool = False
    """Whether new pull requests are drafts."""
    merge: bool = False
    """Whether longwatch merges what is approved and green."""


class Project(Optionally, Struct, frozen=True, kw_only=True):
    cwd: Word = ""
    """The project's directory, which is required."""
    provider: str = ""
    """The provider of its sessions. By default it is `default_provider`."""
    worktree: bool = False
    """Whether each session gets a git worktree and a branch."""
    base: Word = ""
    """The branch, tag or commit from which a worktree starts. By default it is `HEAD`."""
    branch_prefix: Word = "longwatch/"
    """A new branch is named by this and the session's id."""
    copy: tuple[Word, ...] = ()
    """Ignored files that a new worktree gets from your checkout, such as `[".env"]`."""
    setup: Word = ""
    """A shell command that runs in a new worktree, before its first turn."""
    setup_timeout: Duration = Duration(1800)
    """How long that may take."""
    teardown: Word = ""
    """A shell command that runs in a worktree before it goes."""
    teardown_timeout: Duration = Duration(300)
    """How long that may take."""
    check: Word = ""
    """A shell command that must pass after each answer, and at each landing."""
    check_timeout: Duration = Duration(1800)
    """How long one run of it may take."""
    parallel_checks: Annotated[int, Meta(ge=1, le=32)] = 4
    """How many entries of a merge queue are checked side by side, up to 32."""
    pass_env: tuple[Word, ...] = ()
    """More of the daemon's variables, for its agents, checks and setups."""
    forge: ForgeSettings | None = None
    on_failure: OnFailure | None = None
    """It replaces the provider's."""
    system_prompt: Word | None = None
    """It replaces the provider's."""

    def adjust(self, provider: Provider, *, is_its_own: bool) -> Provider:
        """A model or a mode means something only to the provider that the project names."""
        names = ["on_failure", "system_prompt"]
        names += (name for name, each in SETTINGS.items() if is_its_own or each.scope == "session")
        own = {name: value for name in names if (value := getattr(self, name)) not in (None, "")}
        own |= over(provider, own)
        return replace(provider, pass_env=(*provider.pass_env, *self.pass_env), **own)


class PoolSettings(Struct, frozen=True, kw_only=True):
    max_agents: Positive = 8
    """The most agent processes at once. The one that was idle longest makes room."""
    idle_timeout: Duration = Duration(600)
    """An agent with no turn and no background work ends after this."""
    max_queue: Positive = 1000
    """The most unfinished messages in one session."""
    max_waiting: Positive = 1000
    """The most sessions that wait for an agent, or are paused."""


class Limits(Struct, frozen=True, kw_only=True):
    message_size: Size = Size(1024 * 1024)
    """The largest text of a message."""
    upload_size: Size = Size(50 * 1024 * 1024)
    """The largest attachment. A message can have 20."""
    memory: Size | None = None
    """The resident memory of one agent and its descendants. A breach ends the agent."""
    turn_size: Size = Size(128 * 1024 * 1024)
    """The most text and trace in a turn. Storing one takes about three times that."""
    turn_time: Duration = Duration(math.inf)
    """The longest turn, with its waits for approval."""
    session_tokens: Positive | None = None
    """A session's input, output and cache-write tokens."""
    session_cost_usd: Annotated[float, Meta(gt=0)] | None = None
    """A session's cost. The turn that crosses it finishes."""
    daily_tokens: Positive | None = None
    """The same for all sessions in a day. Past it, work pauses until midnight."""
    daily_cost_usd: Annotated[float, Meta(gt=0)] | None = None
    """The same for their cost."""
    min_free_memory: Size = Size(200 * 1024 * 1024)
    """No new agent starts while the host has less."""
    min_free_disk: Size | None = None
    """The same for the state's disk. By default it is 100 MiB, or 5% if less."""


class TrashSettings(Struct, frozen=True, kw_only=True):
    max_age: Duration = Duration(30 * 86400)
    """How long the trash keeps what `archive` and `rm` put there."""
    max_size: Size = Size(20 * 1024**3)
    """Past this its caches go, and then it takes no more without `--force`."""


class HttpSettings(Struct, frozen=True, kw_only=True):
    listen: str = ""
    """A TCP address for the console and the API, such as `"127.0.0.1:7878"`."""
    hosts: tuple[str, ...] = ()
    """Other host names by which clients reach it, such as a proxy's."""
    public_url: str = ""
    """The console's address for links in notices. Its host counts as one of `hosts`."""

    @property
    def allowed_hosts(self) -> set[str]:
        public = re.fullmatch(PUBLIC_URL, self.public_url)
        return {*self.hosts, *([public[1]] if public else [])}


class SlackTarget(Struct, frozen=True, kw_only=True):
    """Where and with what a thread's session works."""

    cwd: Word = ""
    """Where a thread's session works. By default it is the daemon's directory."""
    project: str = ""
    """Or else its project."""
    provider: str = ""
    """Its provider."""
    host: str = ""
    """A host of the fleet, or `"any"`. The other three are then its own."""


class SlackSettings(SlackTarget, frozen=True, kw_only=True):
    allow_users: tuple[str, ...] = ()
    """The member ids of those who may use it."""
    api_url: str = "https://slack.com/api/"
    """The address of Slack's API."""
    bot_token_file: Word = ""
    """A file, or `credential:NAME`. By default it is `$SLACK_BOT_TOKEN`."""
    app_token_file: Word = ""
    """The same for `$SLACK_APP_TOKEN`."""
    catch_up_interval: Duration = Duration(300)
    """How often history is read for messages that the socket missed."""
    channels: dict[str, SlackTarget] = field(default_factory=dict)

    def target_for(self, channel: str) -> SlackTarget:
        own = self.channels.get(channel, SlackTarget())
        if own.host:
            return own
        where = own if own.cwd or own.project else self
        is_inherited = not own.project and (where is self or not self.host)
        provider = own.provider or (self.provider if is_inherited else "")
        return SlackTarget(cwd=where.cwd, project=where.project, provider=provider, host=where.host)


class Settings(Struct, frozen=True, kw_only=True):
    """What the file may hold."""

    state_dir: str = ""
    """It holds the sessions. By default it is `$XDG_STATE_HOME/longwatch`."""
    default_provider: str = ""
    """For a session that names none. By default it is the first that is installed."""
    record_raw: bool = False
    """Whether the CLI's lines are mirrored into `raw.jsonl`."""
    retention: Duration = Duration(math.inf)
    """Sessions that are unused for this long are removed, unless archived or holding work."""
    free_worktrees_after: Duration = Duration(86400)
    """A worktree that has landed or holds nothing is freed after this."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """No level logs prompts, answers or secrets."""
    pass_env: tuple[Word, ...] = ()
    """More of the daemon's variables for every child: names, or patterns like `"APP_*"`."""
    providers: dict[str, Provider] = field(default_factory=dict)
    projects: dict[str, Project] = field(default_factory=dict)
    pool: PoolSettings = PoolSettings()
    limits: Limits = Limits()
    trash: TrashSettings = TrashSettings()
    http: HttpSettings = HttpSettings()
    slack: SlackSettings | None = None
    notify: dict[str, NotifySettings] = field(default_factory=dict)


class Config(Settings, frozen=True, kw_only=True):
    """The settings with every default filled in and every path absolute."""

    path: Path | None = None

    def forge_of(self, project: str) -> ForgeSettings:
        return self.projects.get(project, Project()).forge or ForgeSettings()

    @property
    def own_files(self) -> list[str]:
        """The state, the config and the secrets that it names, which no confined process sees."""
        named = [source for each in self.providers.values() for source in each.env_files.values()]
        named += (self.slack.bot_token_file, self.slack.app_token_file) if self.slack else ()
        named += (target.secret_file or "" for target in self.notify.values())
        named += (each.forge.token_file for each in self.projects.values() if each.forge)
        paths = (self.state_dir, str(self.path or ""), *named)
        return [path for path in paths if path and path.startswith("/")]
