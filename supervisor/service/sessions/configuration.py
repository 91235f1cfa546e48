"""Checks a change to a session's settings, whether a request or a command makes it."""

from msgspec import UNSET
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers.commands import Command
from longwatch.store.catalog import AgentRecord, Meta

from ...background.at_once import at_once
from ...config.keys import Config
from ...config.loader import explain_unknown, find_command
from ...config.setting_structs import SettingsChange
from ...errors import BadRequestError, ConflictError, UnsupportedError
from ...policy.callers import Asker
from ...policy.standing import ASKING, Restraint
from ...processes.activation import venv_named_in
from ...sessions import confinement, fallback, launch, own_commands, schema_check, settings
from ...sessions.registry import Registry
from ...sessions.session import AgentCheck, Session
from .. import schemas
from ..restraints import restraint_on, standing
from .directories import existing_directory
from .summaries import shown_pause


async def check_offered(
    registry: Registry, meta: Meta, agent: AgentRecord, change: SettingsChange, cwd: str
) -> None:
    if change.choices or change.takes_back_a_choice:
        provider = settings.require(registry.config, meta, agent)
        await registry.offers.check(agent.provider_name, provider, _survey_place(meta, cwd), change)


def _survey_place(meta: Meta, cwd: str) -> str:
    """A survey is not confined, so it keeps out of what a confined agent has written."""
    return "" if meta.confined and meta.confined.has_run else cwd


def check_fallback(
    registry: Registry, meta: Meta, agents: list[AgentRecord], change: SettingsChange
) -> None:
    """It blocks. Whoever names a fallback learns now if it cannot take over, and not at night."""
    if change.given.get("fallback"):
        fallback.agent_for(registry.config, registry.offers, meta, agents)


def check_reviewer(config: Config, change: SettingsChange, *, has_worktree: bool) -> None:
    """It blocks. Whoever names a reviewer learns now if it cannot review."""
    if name := change.given.get("review"):
        require_installed(config, name)
        if not has_worktree:
            raise BadRequestError(
                "only work in a worktree has a review as its gate; `longwatch review` looks at any"
            )


def check_choice_of_reviewer(
    registry: Registry, restraint: Restraint, before: Meta, after: Meta, agent: AgentRecord
) -> None:
    """It blocks. An agent may give a new session a reviewer, but not in the place of another."""
    old, new = (settings.require(registry.config, meta, agent).review for meta in (before, after))
    if restraint.own and old and new != old:
        restraint.forbid("change who reviews a session")
    if restraint.own and new and not old:
        check_reviewers_reach(registry, restraint, after, new)


def check_reviewers_reach(
    registry: Registry, restraint: Restraint, author: Meta, name: str
) -> None:
    """It blocks. A reviewer has its provider's allowances, which the asker may lack."""
    reviewer = launch.new_agent(registry.config, name, name)
    restraint.check_start(standing(registry, author, reviewer), "have a review by")


def require_installed(config: Config, name: str) -> None:
    """It blocks."""
    if name not in config.providers:
        raise BadRequestError(explain_unknown(config, "provider", name))
    if not find_command(provider := config.providers[name]):
        raise BadRequestError(launch.missing_command(name, provider))


async def change_session(
    registry: Registry, session: Session, request: schemas.SessionChange, asker: Asker
) -> None:
    """All of it is changed in one write, or nothing is."""
    if request == schemas.SessionChange():
        raise BadRequestError("nothing to change; give a title, a cwd or settings")
    meta, agent = await session.active_agent()
    change, restraint = request.settings, Restraint()
    if request.cwd is not UNSET or change != SettingsChange():
        restraint = await restraint_on(registry, asker)
    if request.cwd is not UNSET:
        restraint.forbid("move a session to another directory")
        if meta.worktree:
            raise ConflictError("this session works in a worktree of its own, which stays")
    if change.env is not UNSET:
        restraint.forbid("change a session's variables")
    if "review" in change.given:
        restraint.forbid("change who reviews a session")
    cwd = None if request.cwd is UNSET else existing_directory(request.cwd)

    def edit(before: Meta, agents: list[AgentRecord]) -> Meta:
        after = settings.apply(change, before, agent.name)
        if request.title is not UNSET:
            after = replace(after, title=" ".join(request.title.split()))
        if cwd and cwd != before.cwd:
            # The grants were given for the old directory.
            after = replace(after, cwd=cwd, grants=(), moved_agents=tuple(a.name for a in agents))
            after = confinement.moved(registry.config, after)
        for each in agents if restraint.who else ():  # Approvals hold for them all.
            restraint.check_change(
                standing(registry, before, each), standing(registry, after, each)
            )
        if request.cwd is UNSET and change == SettingsChange():
            return after
        after = confinement.settled(registry.config, after, agent)
        check_fallback(registry, after, agents, change)
        check_reviewer(registry.config, change, has_worktree=bool(after.worktree))
        return after

    await check_offered(
        registry, settings.apply(change, meta, agent.name), agent, change, cwd or meta.cwd
    )
    await session.change(edit)


async def agent_check(registry: Registry, asker: Asker) -> AgentCheck:
    """A switch to an agent that is set up more loosely loosens the session."""
    restraint = await restraint_on(registry, asker)
    return lambda meta, old, new: restraint.check_change(
        standing(registry, meta, old), standing(registry, meta, new)
    )


async def check_message(
    registry: Registry, session: Session, request: schemas.NewMessage, asker: Asker
) -> None:
    await check_message_to(registry, *await session.active_agent(), request, asker)


async def check_message_to(
    registry: Registry, meta: Meta, agent: AgentRecord, request: schemas.NewMessage, asker: Asker
) -> None:
    """Refuse now what could only fail when its turn comes."""
    await to_thread.run_sync(confinement.settled, registry.config, meta, agent)
    if request.mode == "steer" and not own_commands.must_queue(request.text):
        known = await to_thread.run_sync(registry.offers.of, registry.config, meta, agent)
        if not known.offer.capabilities.steers:
            raise UnsupportedError(
                f"not supported: {agent.provider_name} cannot be steered; "
                "queue the message, or stop the turn first"
            )
    has_schema = request.schema is not None
    if (request.until or has_schema) and request.mode == "steer":
        raise BadRequestError("a message that steers a turn cannot have a check")
    if request.schema is not None:
        await to_thread.run_sync(schema_check.refuse_if_bad, request.schema)
    if request.until and request.until.command and request.no_check:
        raise BadRequestError("give a check or `no_check`, not both")
    if request.until and request.until.command:
        (await restraint_on(registry, asker)).check_command()
        command_line, checkout = request.until.command, meta.worktree and meta.worktree.repository
        if checkout and (venv := await to_thread.run_sync(venv_named_in, command_line, checkout)):
            raise BadRequestError(
                f"the check names {venv}, which would test your checkout and not the session's "
                "worktree; give the project a `setup` that makes a venv, and use .venv/bin/…"
            )
    elif request.until and not (
        request.land or has_schema or request.source in schemas.OWN_SOURCES
    ):
        project = registry.config.projects.get(meta.project)
        has_check = project and project.check and meta.worktree
        if not (has_check or settings.reviewer(registry.config, meta, agent)) or request.no_check:
            raise BadRequestError(
                "rounds and a check's time limit need a check: --until, --review, --schema, or a "
                "project's `check` in a worktree"
            )
    if command := own_commands.find(request.text, agent.provider):
        if request.attachments or request.until or request.land or has_schema:
            raise BadRequestError(f"/{command.name} takes no attachments and no check")
        await _check_command(registry, command, meta, agent, asker)


async def _check_command(
    registry: Registry, command: Command, meta: Meta, agent: AgentRecord, asker: Asker
) -> None:
    config, offers, name = registry.config, registry.offers, agent.provider_name
    provider, cwd = settings.require(config, meta, agent), _survey_place(meta, meta.cwd)
    known = await to_thread.run_sync(offers.known, name, provider)
    if command == Command("model"):
        known = await offers.get(name, provider, cwd=cwd)
    elif command.name == "model":
        await offers.check(name, provider, cwd, own_commands.model_change(command.argument))
    elif command == own_commands.LEAVE_PLAN or (
        command.name == "plan" and not known.offer.lists_every_mode
    ):
        known = await offers.get(name, provider, cwd=cwd, suffices=lambda o: o.plan_mode)
    after = own_commands.carry_out(command, config, meta, agent, known).meta
    if command == own_commands.LEAVE_PLAN:
        restraint = await restraint_on(registry, asker)
        if restraint.own or asker.tool:
            restraint.forbid("end plan mode")
        # A chat may undo `/plan`, and may always go back to being asked.
        if after != meta and meta.settings_of(agent.name).get("mode_before_plan") is None:
            wanted = await to_thread.run_sync(standing, registry, after, agent)
            restraint.check_change(replace(wanted, mode=ASKING), wanted)


async def list_providers(registry: Registry, *, refresh: bool) -> schemas.ProviderList:
    config = registry.config

    async def describe(name: str) -> schemas.ProviderView:
        provider = config.providers[name]
        known = await to_thread.run_sync(registry.offers.known, name, provider)
        if is_installed := bool(await to_thread.run_sync(find_command, provider)):
            known = await registry.offers.get(name, provider, refresh=refresh)
        offer = known.offer
        return schemas.ProviderView(
            name=name,
            type=provider.type,
            is_default=name == config.default_provider,
            installed=is_installed,
            error=(known.error if is_installed else launch.missing_command(name, provider)) or None,
            checked_at=known.asked_at,
            version=offer.version or None,
            models=offer.models,
            takes_any_model=offer.takes_any_model,
            modes=offer.modes,
            plan_mode=offer.plan_mode or None,
            sandboxes=offer.sandboxes,
            commands=offer.commands,
            capabilities=offer.capabilities,
            paused=shown_pause(registry.pauses.in_force(name)),
            windows=registry.pauses.windows_of(name),
        )

    return schemas.ProviderList(await at_once(describe, config.providers))
