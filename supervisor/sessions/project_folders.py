"""Where a project's `copy` and `setup` belong. Its session may work in a folder further down."""

from pathlib import Path
from typing import NamedTuple

from longwatch.store import Layout
from longwatch.store.catalog import Meta

from ..config.keys import Config


class ProjectFolders(NamedTuple):
    original: Path  # This is in the user's checkout.
    in_worktree: Path


def project_folders(config: Config, session_id: str, meta: Meta) -> ProjectFolders:
    """If the project's folder holds whole repositories, the session's own stands for it."""
    assert meta.worktree
    top = original = Path(meta.worktree.repository).resolve()
    if project := config.projects.get(meta.project):
        folder = Path(project.cwd).resolve()
        original = folder if folder.is_relative_to(top) else top
    worktree = Layout(config.state_dir).worktree(session_id)
    return ProjectFolders(original, worktree / original.relative_to(top))
