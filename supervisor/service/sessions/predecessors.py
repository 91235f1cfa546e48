"""Checks the sessions that a new one is to come after. It blocks."""

from pathlib import Path

from msgspec.structs import replace

from longwatch.store import Layout, catalog
from longwatch.store.catalog import Dependency
from longwatch.store.errors import NotFoundError

from ...config.host_names import split
from ...errors import BadRequestError
from ...policy.standing import Restraint
from ..schemas import NewSession


def declared(
    layout: Layout, session_id: str, request: NewSession, cwd: str, restraint: Restraint
) -> tuple[tuple[Dependency, ...], NewSession]:
    """It also returns the request, with a worktree and the base of those in its repository.

    Only a new session has dependencies, and only on sessions that exist, so they form no cycle.
    """
    found = []
    for name in dict.fromkeys(request.after):
        if name == session_id:
            raise BadRequestError(f"session {name} cannot come after itself, which is a cycle")
        if split(name)[0]:
            raise BadRequestError(
                f"a session can come only after those of its own host, not {name}"
            )
        try:
            other = catalog.read_meta(layout, name)
        except NotFoundError:
            raise BadRequestError(f"there is no session {name} to come after") from None
        if restraint.own and other.parent != restraint.session:
            restraint.forbid("start a session after one that it did not start")
        found.append(Dependency(id=name, created_at=other.created_at))
        if (worktree := other.worktree) and _is_in(cwd, worktree.repository, layout, restraint):
            if request.worktree is False:
                raise BadRequestError(f"it needs a worktree, to begin from the files of {name}")
            base = request.base or worktree.base_name or None
            request = replace(request, worktree=True, base=base)
    return tuple(found), request


def _is_in(cwd: str, repository: str, layout: Layout, restraint: Restraint) -> bool:
    own = [str(layout.worktree(restraint.session))] if restraint.session else []
    return any(
        Path(cwd).resolve().is_relative_to(Path(top).resolve()) for top in (repository, *own)
    )
