"""What a session's work must pass before it lands, and with which rights. It blocks."""

from pathlib import Path
from typing import NamedTuple

from longwatch.store import Layout, catalog
from longwatch.store.catalog import Meta
from longwatch.store.journal import key_of

from ...config.keys import Config, Project
from ...sessions import settings
from ...sessions.project_folders import project_folders
from ...workspaces.confined import guard
from ..review import land_wishes
from ..schemas import DEFAULT_ROUNDS


class Gate(NamedTuple):
    command: str  # It is empty if there is no check.
    timeout: float
    folder: Path  # The check runs here. This and the next start at the top of the repository.
    project_folder: Path
    source: Path  # `copy` takes its files from here.
    project: Project
    rounds: int
    rights: str  # This names what the walls let through, and is empty if there are none.

    @property
    def key(self) -> str:
        """It changes with all that decides a trial, other than the files."""
        places = str(self.folder), str(self.project_folder)
        return key_of(self.command, self.project.setup, *places, *self.project.copy)

    def on(self, tree: str) -> str:
        return key_of(self.key, tree)


NO_GATE = Gate("", 0.0, Path(), Path(), Path(), Project(), 0, "")


def gate_of(config: Config, session_id: str, *, is_forced: bool) -> Gate:
    """`force` passes over the session's own check, and never over the project's."""
    layout = Layout(config.state_dir)
    meta, top = catalog.read_meta(layout, session_id), layout.worktree(session_id)
    project = config.projects.get(meta.project, Project())
    source, in_worktree = project_folders(config, session_id, meta)
    own, folder = land_wishes.last_check(layout, session_id), in_worktree.relative_to(top)
    gate = Gate(
        project.check,
        project.check_timeout,
        *(folder, folder, source, project),
        rounds=own.rounds if own else DEFAULT_ROUNDS,
        rights=_rights(config, session_id, meta) if guard.is_up(layout, session_id) else "",
    )
    if project.check or is_forced or not (own and own.command):
        return gate
    cwd = Path(meta.cwd).relative_to(top) if Path(meta.cwd).is_relative_to(top) else folder
    return gate._replace(command=own.command, timeout=own.timeout or gate.timeout, folder=cwd)


def _rights(config: Config, session_id: str, meta: Meta) -> str:
    stamp = catalog.provider_of(Layout(config.state_dir), session_id, meta.active_agent)
    provider = settings.resolve(config, meta, meta.active_agent, stamp)
    if not (meta.confined and provider):  # The walls are those of a guest in its worktree.
        return session_id
    allowed = provider.allow_hosts, provider.allow_read, provider.allow_write
    return key_of(stamp, meta.project, repr(allowed), repr(sorted(meta.env.items())))
