"""The config file's keys and their defaults. docs/configuration.md describes each."""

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
    type: str = ""  # left out, it follows from the provider's name
    command: tuple[Word, ...] = ()
    env: dict[str, Word] = field(default_factory=dict)
    env_files: dict[str, Word] = field(default_factory=dict)
    pass_env: tuple[Word, ...] = ()
    approval_timeout: Duration = Duration(3600)
    on_failure: OnFailure = "hold"
    stall_timeout: Duration = Duration(600)
    start_timeout: Duration = Duration(60)
    system_prompt: Word | None = None
    extra_args: tuple[Word, ...] = ()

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
    url: Word = ""  # Left out, these two follow from the remote.
    repo: Word = ""
    token_file: Word = ""
    label: Word = ""
    poll_interval: Duration = Duration(60)
    rounds: Annotated[int, Meta(ge=0, le=100)] = 5
    draft: bool = False
    merge: bool = False


class Project(Optionally, Struct, frozen=True, kw_only=True):
    cwd: Word = ""
    provider: str = ""
    worktree: bool = False
    base: Word = ""
    branch_prefix: Word = "longwatch/"
    copy: tuple[Word, ...] = ()
    setup: Word = ""
    setup_timeout: Duration = Duration(1800)
    teardown: Word = ""
    teardown_timeout: Duration = Duration(300)
    check: Word = ""
    check_timeout: Duration = Duration(1800)
    parallel_checks: Annotated[int, Meta(ge=1, le=32)] = 4
    pass_env: tuple[Word, ...] = ()
    forge: ForgeSettings | None = None
    # These replace the provider's own, as do the settings that it inherits.
    on_failure: OnFailure | None = None
    system_prompt: Word | None = None

    def adjust(self, provider: Provider, *, is_its_own: bool) -> Provider:
        """A model or a mode means something only to the provider that the project names."""
        names = ["on_failure", "system_prompt"]
        names += (name for name, each in SETTINGS.items() if is_its_own or each.scope == "session")
        own = {name: value for name in names if (value := getattr(self, name)) not in (None, "")}
        own |= over(provider, own)
        return replace(provider, pass_env=(*provider.pass_env, *self.pass_env), **own)


class PoolSettings(Struct, frozen=True, kw_only=True):
    max_agents: Positive = 8
    idle_timeout: Duration = Duration(600)
    max_queue: Positive = 1000
    max_waiting: Positive = 1000


class Limits(Struct, frozen=True, kw_only=True):
    message_size: Size = Size(1024 * 1024)
    upload_size: Size = Size(50 * 1024 * 1024)
    memory: Size | None = None
    turn_size: Size = Size(128 * 1024 * 1024)
    turn_time: Duration = Duration(math.inf)
    session_tokens: Positive | None = None
    session_cost_usd: Annotated[float, Meta(gt=0)] | None = None
    daily_tokens: Positive | None = None
    daily_cost_usd: Annotated[float, Meta(gt=0)] | None = None
    min_free_memory: Size = Size(200 * 1024 * 1024)
    min_free_disk: Size | None = None


class TrashSettings(Struct, frozen=True, kw_only=True):
    max_age: Duration = Duration(30 * 86400)
    max_size: Size = Size(20 * 1024**3)


class HttpSettings(Struct, frozen=True, kw_only=True):
    listen: str = ""
    hosts: tuple[str, ...] = ()
    public_url: str = ""

    @property
    def allowed_hosts(self) -> set[str]:
        public = re.fullmatch(PUBLIC_URL, self.public_url)
        return {*self.hosts, *([public[1]] if public else [])}


class SlackTarget(Struct, frozen=True, kw_only=True):
    """Where and with what a thread's session works."""

    cwd: Word = ""
    project: str = ""
    provider: str = ""
    host: str = ""  # This is a host of the fleet, or "any". The other three are then its own.


class SlackSettings(SlackTarget, frozen=True, kw_only=True):
    allow_users: tuple[str, ...] = ()
    api_url: str = "https://slack.com/api/"
    bot_token_file: Word = ""
    app_token_file: Word = ""
    catch_up_interval: Duration = Duration(300)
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
    default_provider: str = ""
    record_raw: bool = False
    retention: Duration = Duration(math.inf)
    free_worktrees_after: Duration = Duration(86400)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    pass_env: tuple[Word, ...] = ()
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
