"""From a provider's settings to a running process. Everything here blocks."""

import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from longwatch.parsers import PARSERS, Chosen, NotSupportedError, Options, Parser
from longwatch.parsers.base import short_id
from longwatch.store import ConversationTurn, disk, fork_copies, history
from longwatch.store.catalog import AgentRecord, Meta, with_cli_session_id
from longwatch.store.layout import is_id
from longwatch.store.ledger import Ledger
from longwatch.store.records import OWN_SOURCE, utc_now

from ..config.keys import Config, Provider
from ..config.loader import explain_unknown, find_command, known_programs
from ..config.locations import own_command
from ..config.secrets import read_secret
from ..config.session_settings import DEFAULTS, SETTINGS, chosen_in
from ..errors import (
    BadRequestError,
    CannotStartError,
    ConfigError,
    LongwatchError,
    UnsupportedError,
)
from ..policy import trust
from ..processes import editable_installs
from ..processes.confinement import network
from ..processes.confinement.bubblewrap import confined, with_a_parent
from ..processes.confinement.walls import INSIDE, Folder, Walls
from ..processes.environment import work_environment
from ..processes.installations import installation
from ..processes.lasting_run import LastingRun
from ..processes.launch import SHELL, Launch
from ..processes.process import AgentProcess, new_record, new_run, start
from ..workspaces.confined import guard
from ..workspaces.confined.private_git import PrivateGit
from . import cli_files, confinement, settings, untrusted, walls
from .project_folders import project_folders

_FIRST_OPTIONS = (
    *("cwd", "resume", "model", "permission_mode", "sandbox"),
    *("system_prompt", "uploads", "extra_args"),
)


class Handoff(Struct):
    argv: list[str]
    cwd: str
    env: dict[str, str]


class WayIn(Struct):
    cwd: str
    env: dict[str, str]  # The session's own variables are left out.
    confined: bool


def new_agent(config: Config, name: str, provider: str, conversation: str = "") -> AgentRecord:
    if provider not in config.providers:
        raise BadRequestError(explain_unknown(config, "provider", provider))
    if not is_id(name):
        raise BadRequestError(f"{name[:140]!r} is not a valid name for an agent")
    stamp = f"{config.providers[provider].type}/{provider}"
    return AgentRecord(name=name, provider=stamp, cli_session_id=conversation, created_at=utc_now())


def digest(provider: Provider) -> str:
    """Of the settings that are fixed when a process starts.

    Live agents carry this value across upgrades, so the text that is hashed must not change for a
    provider that uses nothing new. A later option is hashed only where it is set.
    """
    options, unset = asdict(provider.options()), asdict(Options())
    later = [
        name for name in options if name not in _FIRST_OPTIONS and options[name] != unset[name]
    ]
    fields = ", ".join(f"{name}={options[name]!r}" for name in (*_FIRST_OPTIONS, *later))
    environment = sorted((provider.env | provider.env_files).items())
    text = f"({provider.command!r}, {environment!r}, Options({fields}))"
    text += f", {sorted(provider.pass_env)!r}" if provider.pass_env else ""
    for name, value in chosen_in(provider).items():
        if SETTINGS[name].needs_new_process and name not in options and value != DEFAULTS[name]:
            text += f", {name}={value!r}"
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def launch(config: Config, ledger: Ledger, agent_name: str, defaults: Chosen) -> AgentProcess:
    """`defaults` is what a new conversation of this CLI starts with, as far as that is known."""
    ahead = ledger.meta.confined and network.begin(
        Folder(ledger.layout.confined(ledger.session_id))
    )
    if agent_name in ledger.meta.moved_agents:
        _follow_move(ledger, agent_name)
    if has_stale_fork(ledger, agent_name):
        ledger.save_agents(with_cli_session_id(ledger.agents, agent_name, ""))
    agent, provider, options = _prepare(config, ledger, agent_name, defaults)
    cwd = options.cwd or ""
    verdict = trust.judge_session(config, agent.provider_name, ledger.meta, cwd)
    inside = walls_for(config, ledger, agent)
    cli_files.bring(ledger.layout, ledger.session_id, ledger.meta, agent, provider)
    first = ledger.inbox.first("queued")
    options = replace(
        options,
        trusted=verdict.is_trusted,
        real_cwd=trust.real_name(cwd),
        confined=bool(inside),
        schema=PARSERS[provider.type].schema_option(first.schema if first else None),
        tools=_tools(config, ledger.session_id, cwd, bool(inside)) if provider.delegate else (),
    )
    parser = PARSERS[provider.type](options)
    ours = _own_variables(config, ledger.session_id)
    command, environment = outfit(
        agent.provider_name, provider, parser, ours, _checkout(ledger.meta)
    )
    argv = [*command, *_supported(parser.arguments, CannotStartError)]
    untrusted.refuse_or_tell(ledger, agent.provider_name, verdict)

    ledger.mark_unfinished()
    disk.make_directory(ledger.layout.uploads(ledger.session_id))
    with confined(Launch(argv, environment, parser.options.cwd), inside, ahead or None) as agents:
        run = new_run(ledger.layout.runs(ledger.session_id))
        record = replace(
            new_record(run, agent.name, agent.provider, parser.options),
            settings=digest(provider),
            own_settings=settings.own_digest(ledger.meta, agent.name),
            approvals=ledger.meta.approvals,
            root=inside.root if inside else "",
            logins=inside.inodes_of_logins() if inside else {},
        )
        return start(run, record, with_a_parent(agents) if inside else agents)


def _tools(config: Config, session_id: str, cwd: str, is_confined: bool) -> tuple[str, ...]:
    """Some CLIs give an MCP server none of their variables, so the command says it all."""
    path = Path(INSIDE, "config.toml") if is_confined else config.path
    return tuple(own_command(path, "mcp", "--cwd", cwd, "--of-agent", session_id))


def walls_for(config: Config, ledger: Ledger, agent: AgentRecord | None) -> Walls | None:
    """Every process that runs the session's files gets its walls here, if it is to have any."""
    meta = confinement.settled(config, ledger.meta, agent)
    if meta.confined:
        meta = replace(meta, confined=replace(meta.confined, has_run=True))
    elif (
        provider := agent and settings.resolve(config, meta, agent.name, agent.provider)
    ) and provider.confine is False:
        PrivateGit(ledger.layout, ledger.session_id).sync()
        guard.take_down(ledger.layout, ledger.session_id)
    if meta != ledger.meta:
        ledger.save_meta(meta)
    return walls.build(config, ledger.session_id, meta, agent)


def may_start_ahead(ledger: Ledger) -> bool:
    """Whether starting the active agent would change nothing, if no message then came."""
    meta, agent = ledger.meta, ledger.agent(ledger.meta.active_agent)
    # A CLI may forget a new conversation in which nothing was said, and we would call it lost.
    if meta.archived or not (agent and agent.cli_session_id) or agent.name in meta.moved_agents:
        return False
    # A resumed CLI can bring back timers that were ended with its last process.
    for turn in (line.record for line in history.skim(ledger.layout, ledger.session_id)):
        if turn.notice == "work_ended":
            return False
        if turn.agent == agent.name and turn.status == "answered" and turn.source != OWN_SOURCE:
            break
    return True


def has_stale_fork(ledger: Ledger, agent_name: str) -> bool:
    """Whether the copy that the CLI is yet to make could hold turns from after the fork."""
    agent = ledger.agent(agent_name)
    source = agent.fork if agent and not agent.cli_session_id else None
    return bool(source and not fork_copies.can_copy(ledger.layout, source))


def _follow_move(ledger: Ledger, agent_name: str) -> None:
    """A conversation that is bound to its directory would fail, or go on working in the old one."""
    meta, agent = ledger.meta, ledger.agent(agent_name)
    parser = PARSERS.get(agent.provider.partition("/")[0]) if agent else None
    is_bound = parser and not parser.capabilities.resumes_elsewhere
    if agent and (agent.cli_session_id or agent.fork) and is_bound:
        text = (
            f"{agent.provider_name} cannot take a conversation to another directory; "
            "going on in a new one, seeded from the stored transcript."
        )
        ledger.announce("conversation_lost", text, turn_id=short_id(agent.cli_session_id, meta.cwd))
        ledger.save_agents(with_cli_session_id(ledger.agents, agent_name, ""))
    others = tuple(name for name in meta.moved_agents if name != agent_name)
    ledger.save_meta(replace(meta, moved_agents=others))


def _own_variables(config: Config, session_id: str) -> dict[str, str]:
    """With these, `longwatch` in an agent's shell finds this daemon, and knows where it is."""
    ours = {"LONGWATCH_SESSION": session_id}
    return ours | ({"LONGWATCH_CONFIG": str(config.path)} if config.path else {})


def interactive(config: Config, ledger: Ledger) -> Handoff:
    """How to open the CLI's own screen on the active agent's conversation.

    The session's own variables are left out, since their values never leave its files.
    """
    agent, provider, options = _prepare(config, ledger, ledger.meta.active_agent, Chosen())
    parser, inside = PARSERS[provider.type], walls_for(config, ledger, agent)
    was_confined = Folder(ledger.layout.confined(ledger.session_id)).path.exists()
    if was_confined and not (inside or options.sandbox):  # It would resume with no sandbox at all.
        options = replace(
            options, sandbox=parser.usual_sandbox(installation(agent.provider_name, provider))
        )
    options = replace(options, confined=bool(inside))
    arguments = _supported(parser(options).interactive_arguments, UnsupportedError)
    argv = [*_command(agent.provider_name, provider), *arguments]
    cli_files.bring(ledger.layout, ledger.session_id, ledger.meta, agent, provider)
    if inside:
        entering = own_command(config.path, "exec", "--as-agent", ledger.session_id, "--")
        return Handoff([*entering, *argv], ledger.meta.cwd, {})
    shared = {k: v for k, v in _environment(provider).items() if k not in ledger.meta.env}
    return Handoff(argv, ledger.meta.cwd, shared)


def way_in(config: Config, ledger: Ledger, *, as_agent: bool) -> WayIn:
    """How to run a person's command as the session would. `as_agent` adds the CLI's login."""
    agent, provider, options = _prepare(config, ledger, ledger.meta.active_agent, Chosen())
    inside = walls_for(config, ledger, agent)
    variables = command_environment(config, ledger.session_id, ledger.meta)
    if as_agent:
        parser = PARSERS[provider.type]
        passed = [
            *parser.login_variables(installation(agent.provider_name, provider)),
            *provider.pass_env,
        ]
        variables |= work_environment(passed, checkout=_checkout(ledger.meta)) | _environment(
            provider
        )
    if inside and ledger.meta.confined:
        PrivateGit(ledger.layout, ledger.meta.confined.host or ledger.session_id).sync()
    shared = {name: value for name, value in variables.items() if name not in ledger.meta.env}
    return WayIn(options.cwd or "", shared, bool(inside))


def outfit(
    name: str,
    provider: Provider,
    parser: Parser,
    ours: Mapping[str, str] | None = None,
    checkout: str = "",
) -> tuple[list[str], dict[str, str]]:
    """The command and the whole environment with which a provider's CLI is started."""
    command = _command(name, provider)
    passed = [*parser.login_variables(installation(name, provider)), *provider.pass_env]
    inherited = work_environment(passed, checkout=checkout, programs=known_programs().values())
    environment = {**inherited, **parser.environment, **(ours or {}), **_environment(provider)}
    return command, environment | parser.enforced_environment(environment)


def command_environment(config: Config, session_id: str, meta: Meta) -> dict[str, str]:
    """For a check or a setup. It gets the session's variables, and none of a provider's."""
    project = config.projects.get(meta.project)
    passed = [*config.pass_env, *(project.pass_env if project else ())]
    inherited = work_environment(
        passed, checkout=_checkout(meta), programs=known_programs().values()
    )
    return inherited | _own_variables(config, session_id) | meta.env


def start_command(
    config: Config,
    ledger: Ledger,
    runs: Path,
    command: str,
    answer: ConversationTurn | None = None,
    *,
    cwd: str = "",
    label: str = "",
) -> LastingRun:
    """The check of an answer, or else a setup. By default it runs in the session's directory."""
    meta, name = ledger.meta, answer.agent if answer else ledger.meta.active_agent
    provider = (
        answer.provider if answer else active.provider if (active := ledger.agent(name)) else ""
    )
    variables = command_environment(config, ledger.session_id, meta)
    inside = walls_for(config, ledger, ledger.agent(name))
    if answer and meta.worktree:
        project = config.projects.get(meta.project)
        if project and command == project.check:  # The session may work in a folder further down.
            cwd = str(project_folders(config, ledger.session_id, meta).in_worktree)
        # A version manager reads the files where Python starts, and this runs outside the walls.
        start_in = meta.worktree.repository if inside else meta.cwd
        places = start_in, meta.worktree.repository, ledger.layout.worktree(ledger.session_id)
        variables |= editable_installs.redirection(variables, *places)
    with confined(Launch([SHELL, "-c", command], variables, cwd or meta.cwd), inside) as launch:
        return LastingRun.start(runs, launch, name, provider, label)


def _checkout(meta: Meta) -> str:
    return meta.worktree.repository if meta.worktree else ""


def _command(name: str, provider: Provider) -> list[str]:
    if not (program := find_command(provider)):
        raise CannotStartError(missing_command(name, provider))
    return [program, *provider.command[1:]]


def _supported(arguments: Callable[[], list[str]], refusal: type[LongwatchError]) -> list[str]:
    try:
        return arguments()
    except NotSupportedError as error:
        raise refusal(f"not supported: {error}") from None


def _environment(provider: Provider) -> dict[str, str]:
    try:
        return provider.env | {k: read_secret(source) for k, source in provider.env_files.items()}
    except ConfigError as error:
        raise CannotStartError(str(error)) from None


def _prepare(
    config: Config, ledger: Ledger, agent_name: str, defaults: Chosen
) -> tuple[AgentRecord, Provider, Options]:
    if not (agent := ledger.agent(agent_name)):
        raise CannotStartError(f"this session has no agent {agent_name!r}; choose one for it")
    provider = settings.require(config, ledger.meta, agent)
    try:
        cwd = ledger.meta.cwd or os.getcwd()
    except FileNotFoundError:
        raise CannotStartError(
            "this session has no directory of its own, and the daemon's has been deleted; "
            "shut the daemon down, and start it in another"
        ) from None
    if not os.path.isdir(cwd):
        raise CannotStartError(
            f"the session's directory {cwd} does not exist; "
            f"if it was moved, run `longwatch set {ledger.session_id} --cwd DIRECTORY`"
        )
    uploads = str(ledger.layout.uploads(ledger.session_id))
    # An agent that cannot resume starts afresh, and is then told what it missed.
    resume = agent.cli_session_id if PARSERS[provider.type].capabilities.resumes else ""
    fork_at = None
    if agent.fork and not agent.cli_session_id:
        resume, fork_at = agent.fork.cli_session_id, agent.fork.fork_point
    resuming = {"resume": resume, "fork_at": fork_at, "defaults": defaults} if resume else {}
    return agent, provider, provider.options(cwd=cwd, uploads=uploads, **resuming)


def missing_command(name: str, provider: Provider) -> str:
    program = provider.command[0]
    where = "not found, or not executable" if "/" in program else "not found on the daemon's PATH"
    return f"{program} is {where}; install it, or set providers.{name}.command to its full path"
