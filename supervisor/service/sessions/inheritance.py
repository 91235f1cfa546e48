"""What a session has from the one whose agent starts it. Everything here blocks."""

from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from longwatch.store import Layout, catalog
from longwatch.store.catalog import AgentRecord, Meta

from ...config.keys import Config, Project
from ...config.session_settings import SETTINGS, chosen_in
from ...config.setting_structs import SettingsChange
from ...policy.standing import Restraint
from ...sessions import settings


class Parent(NamedTuple):
    id: str
    meta: Meta
    agent: AgentRecord | None
    restraint: Restraint


def parent_for(layout: Layout, restraint: Restraint) -> Parent | None:
    if not restraint.session:
        return None
    meta = catalog.read_meta(layout, restraint.session)
    if meta.reviewer_of:
        restraint.forbid("start a session, since it only reviews")
    agents = catalog.read_agents(layout, restraint.session)
    agent = next((agent for agent in agents if agent.name == meta.active_agent), None)
    return Parent(restraint.session, meta, agent, restraint)


def project_of(config: Config, parent: Parent, cwd: str) -> tuple[str, Project]:
    """For a child among its parent's files, which also decide where its own begin.

    A `setup` would run those files, so a parent that may not do that passes on no such project.
    """
    project, top = config.projects.get(parent.meta.project), Layout(config.state_dir).worktrees
    is_inside = Path(cwd).resolve().is_relative_to(top.resolve() / parent.id)
    if not (project and is_inside) or (project.setup and not parent.restraint.is_unbounded):
        return "", Project()
    return parent.meta.project, replace(project, worktree=False, base="")


def with_settings(config: Config, parent: Parent, meta: Meta, agent: AgentRecord) -> Meta:
    """Each value that holds for the parent, where the child's config would give another."""
    theirs = parent.agent and settings.resolve(
        config, parent.meta, parent.agent.name, parent.agent.provider
    )
    if not (parent.agent and theirs):
        return meta
    own, is_alike = settings.require(config, meta, agent), parent.agent.provider == agent.provider
    inherited: dict[str, Any] = {
        name: value
        for name, value in chosen_in(theirs).items()
        if value not in (None, (), getattr(own, name))
        and (is_alike or SETTINGS[name].scope == "session")
    }
    if own.review:
        inherited.pop("review", None)
    return settings.apply(SettingsChange(**inherited), meta, agent.name)


def with_walls(parent: Parent, meta: Meta) -> Meta:
    """It also gets the parent's variables, which those walls were built with."""
    meta = replace(meta, env=parent.meta.env | meta.env)
    if not parent.restraint.is_confined:
        return meta
    if not parent.meta.confined:
        parent.restraint.forbid("start a session while its own confinement is being changed")
    assert parent.meta.confined
    # The parent can turn any path below its own into a link, so the child's is not looked at.
    place = replace(parent.meta.confined, has_run=True)
    place = replace(place, host=parent.id) if parent.meta.worktree else place
    meta = meta if "confine" in meta.settings else meta.with_settings(None, confine=True)
    return replace(meta, confined=place)
