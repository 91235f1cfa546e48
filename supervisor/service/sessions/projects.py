"""Which project a new session is of. A folder inside a project is that project."""

from pathlib import Path

from longwatch.store import Layout

from ...config.keys import Config
from ...config.loader import explain_unknown
from ...errors import BadRequestError


def choose(config: Config, name: str | None, cwd: str | None) -> str:
    """The name of the project that is asked for, or else the innermost around `cwd`, if any."""
    if name is None:
        return _around(config, Path(cwd).resolve()) if cwd else ""
    if name not in config.projects:
        raise BadRequestError(explain_unknown(config, "project", name))
    if cwd:
        raise BadRequestError("a project has its own directory; give a project or a cwd, not both")
    return name


def _around(config: Config, folder: Path) -> str:
    # A project may be the whole home directory, but another session's worktree is no part of it.
    if folder.is_relative_to(Layout(config.state_dir).root.resolve()):
        return ""
    tops = {name: Path(project.cwd).resolve() for name, project in config.projects.items()}
    for place in (folder, *folder.parents):
        if len(names := [name for name, top in tops.items() if top == place]) > 1:
            listed = " and ".join(names)
            raise BadRequestError(f"{place} is the directory of {listed}; choose with --project")
        if names:
            return names[0]
    return ""
