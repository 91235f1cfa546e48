"""What a session is: `meta.json` and `agents.json`. Both are replaced whole."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from . import disk
from .errors import AlreadyExistsError, CorruptError, NewerFormatError, NotFoundError, StoreError
from .jsonl.header import FORMAT_VERSION, Versioned
from .layout import Layout

Approvals = Literal["ask", "allow", "deny"]
Stage = Literal["", "checkout", "setup"]


class ProcessId(Struct, frozen=True):
    """A process for ever: a pid alone is given out again."""

    pid: int
    started: int  # in clock ticks since boot, on Linux
    boot: str


class Worktree(Struct, frozen=True):
    repository: str
    branch: str
    base: str = ""  # This is a full ref, or is empty if the branch began at a bare commit.
    base_commit: str = ""  # The first release recorded neither of these.
    stage: Stage = ""  # This is still to be done before a turn.
    base_as_given: str = ""  # A name such as HEAD~1 may mean another commit by now.
    found_at: str = ""  # The session continues a branch of the user's, which was at this commit.
    notes: tuple[str, ...] = ()  # These say what could not be fetched when it was planned.

    @property
    def base_name(self) -> str:
        """As a person would type it."""
        return self.base.split("/", 2)[-1] or self.base_commit[:12]


class Confined(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a confined session works. For one with a worktree of its own, that says it all."""

    host: str = ""  # It works in the worktree of this session.
    root: str = ""  # Or else it may write in this directory,
    checkout: str = ""  # which is part of this checkout,
    protected: tuple[str, ...] = ()  # except to these paths below it.
    has_run: bool = False  # A confined process may have written its files.
    is_read_only: bool = False  # It may write nowhere in its directory, and has no git there.


class Dependency(Struct, frozen=True, kw_only=True):
    """A session whose work must pass before another begins."""

    id: str
    created_at: datetime  # It tells the session from a later one of its name.
    # awaited: the other has not begun
    # taken:   the other began from its files, and lands after them
    # done:    its work had landed by then, or it had none to land
    state: Literal["awaited", "taken", "done"] = "awaited"
    taken_at: datetime | None = None
    is_excused: bool = False  # Its removal holds nothing up, as when its work has landed.
    is_indirect: bool = False  # Nobody named it, but one that was named began from its files.


# By name, these are the settings that were chosen. The daemon has the table of them.
Choices = dict[str, str | bool | tuple[str, ...]]


class Meta(Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: int
    created_at: datetime
    cwd: str = ""
    active_agent: str = ""
    title: str = ""  # if empty, the first prompt stands for it
    imported_from: str = ""
    project: str = ""
    worktree: Worktree | None = None
    archived: bool = False
    forked_from: str = ""
    parent: str = ""  # An agent of this session started it.
    reviewer_of: str = ""  # It was made to review this session, whose agent cannot reach it.
    tool_place: str = ""  # An MCP client started it, through a server for this project or folder.
    depth: int = 0  # It has this many ancestors.
    grants: tuple[str, ...] = ()  # the scopes that were allowed for the session
    handed_to: ProcessId | None = None  # the CLI's own screen, while it has the conversation
    # These are the session's own settings, which come before the config's.
    approvals: Approvals | None = None
    env: dict[str, str] = {}
    settings: Choices = {}  # These hold for all its agents, as `approvals` does.
    # `/plan` also keeps `mode_before_plan` here, as "" if no mode had been chosen.
    settings_by_agent: dict[str, Choices] = {}
    moved_agents: tuple[str, ...] = ()  # These have not started since `cwd` was changed.
    confined: Confined | None = None
    has_unknown_cost: bool = False  # The user was told that a limit cannot count all of it.
    after: tuple[Dependency, ...] = ()

    @property
    def named_dependencies(self) -> tuple[str, ...]:
        return tuple(one.id for one in self.after if not one.is_indirect)

    @property
    def awaits(self) -> tuple[str, ...]:
        """No message begins while there is any."""
        return tuple(one.id for one in self.after if one.state == "awaited")

    def settings_of(self, agent: str) -> Choices:
        """All that the session has chosen for this agent, or for all."""
        approvals: Choices = {"approvals": self.approvals} if self.approvals else {}
        return self.settings | approvals | self.settings_by_agent.get(agent, {})

    def with_settings(self, agent: str | None, **changes: Any) -> Self:
        """With no agent, they are for all. None takes a choice back."""
        if agent is None:
            approvals = changes.pop("approvals", self.approvals)
            return replace(self, approvals=approvals, settings=_chosen(self.settings | changes))
        own = _chosen(self.settings_by_agent.get(agent, {}) | changes)
        merged = self.settings_by_agent | {agent: own}
        return replace(self, settings_by_agent={k: v for k, v in merged.items() if v})


def _chosen(values: dict[str, Any]) -> Choices:
    return {name: value for name, value in values.items() if value is not None}


class ForkSource(Struct, frozen=True, kw_only=True):
    """Another session's CLI conversation, of which an agent's own is a copy, or is to be one."""

    session: str
    cli_session_id: str
    turn_id: str  # The copy goes as far as this answer.
    fork_point: str


class AgentRecord(Struct, frozen=True, kw_only=True):
    name: str
    provider: str = ""  # "type/name"
    cli_session_id: str = ""
    created_at: datetime
    fork: ForkSource | None = None

    def with_conversation(self, cli_session_id: str) -> Self:
        """Only its first conversation can be the copy of another."""
        keeps_fork = cli_session_id and self.cli_session_id in ("", cli_session_id)
        return replace(self, cli_session_id=cli_session_id, fork=self.fork if keeps_fork else None)

    @property
    def provider_name(self) -> str:
        return self.provider.partition("/")[2]


def new_meta(created_at: datetime, cwd: str = "", active_agent: str = "") -> Meta:
    return Meta(version=FORMAT_VERSION, created_at=created_at, cwd=cwd, active_agent=active_agent)


def create_session(layout: Layout, session_id: str, meta: Meta, agents: list[AgentRecord]) -> None:
    """The session appears whole or not at all."""
    directory = layout.session(session_id)
    disk.make_directory(layout.sessions)
    staging = disk.temporary_name(directory)
    staging.mkdir(disk.DIRECTORY_MODE)
    try:
        disk.write_json(staging / layout.meta(session_id).name, meta)
        disk.write_json(staging / layout.agents(session_id).name, agents)
        _put_in_place(staging, layout, session_id)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextlib.contextmanager
def staged_session(
    layout: Layout, session_id: str, meta: Meta, agents: list[AgentRecord]
) -> Iterator[Layout]:
    """A layout in which a new session can be filled. It appears whole at the end, or not at all."""
    staging = Layout(disk.temporary_name(layout.session(session_id)))
    try:
        create_session(staging, session_id, meta, agents)
        yield staging
        _put_in_place(staging.session(session_id), layout, session_id)
    finally:
        shutil.rmtree(staging.root, ignore_errors=True)


def _put_in_place(staging: Path, layout: Layout, session_id: str) -> None:
    try:
        os.rename(staging, layout.session(session_id))
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
            raise AlreadyExistsError(f"session {session_id} already exists") from None
        raise
    disk.sync_directory(layout.sessions)


def read_meta(layout: Layout, session_id: str) -> Meta:
    path = layout.meta(session_id)
    try:
        data = disk.read_file(path)
    except FileNotFoundError:
        if path.parent.is_dir():
            raise CorruptError(path, None, "the file is missing") from None
        raise NotFoundError(f"there is no session {session_id}") from None
    if (version := disk.decode_json(path, data, Versioned).version) > FORMAT_VERSION:
        raise NewerFormatError(path, version, FORMAT_VERSION)
    return disk.decode_json(path, data, Meta)


def write_meta(layout: Layout, session_id: str, meta: Meta) -> None:
    disk.write_json(layout.meta(session_id), meta)


def read_agents(layout: Layout, session_id: str, *, must_exist: bool = False) -> list[AgentRecord]:
    try:
        return disk.read_json(layout.agents(session_id), list[AgentRecord])
    except FileNotFoundError:
        if must_exist:
            raise CorruptError(layout.agents(session_id), None, "the file is missing") from None
        return []


def provider_of(layout: Layout, session_id: str, agent: str) -> str:
    """It is empty if that cannot be read."""
    with contextlib.suppress(StoreError, OSError):
        return next((a.provider for a in read_agents(layout, session_id) if a.name == agent), "")
    return ""


def write_agents(layout: Layout, session_id: str, agents: list[AgentRecord]) -> None:
    disk.write_json(layout.agents(session_id), agents)


def owner_of(layout: Layout, wanted: AgentRecord) -> str | None:
    """The session that has this agent's CLI conversation, if any. It reads every session."""
    for session_id in layout.session_ids() if wanted.cli_session_id else ():
        with contextlib.suppress(CorruptError):
            for agent in read_agents(layout, session_id):
                if agent.cli_session_id == wanted.cli_session_id:
                    return session_id
    return None


def with_cli_session_id(
    agents: list[AgentRecord], name: str, cli_session_id: str
) -> list[AgentRecord]:
    return [a.with_conversation(cli_session_id) if a.name == name else a for a in agents]
