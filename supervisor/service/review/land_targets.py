"""Landing on another session's branch, as a child does on its parent's. That one is the host."""

import contextlib
from collections.abc import AsyncIterator

import trio

from longwatch.store import Layout
from longwatch.store.catalog import Worktree
from longwatch.store.worktrees.landings import Intent

from ...config.quantities import Duration
from ...errors import ConflictError, MissingError
from ...sessions.registry import Registry
from ...sessions.session import Session
from ...workspaces import branch_choice
from ...workspaces.present_files import commit_for_landing
from ...workspaces.threads import in_git_thread
from ..access import using

LONGEST_WAIT = Duration(1800)


def owner_of(layout: Layout, worktree: Worktree, ref: str) -> str:
    """The other session whose branch this is, if any. It blocks."""
    branch = ref.removeprefix("refs/heads/")
    if branch == worktree.branch:
        return ""
    return branch_choice.owner_of(layout, worktree.repository, branch)


@contextlib.asynccontextmanager
async def holding(registry: Registry, session: Session, host_id: str) -> AsyncIterator[None]:
    """Hold the files of both. Nothing is held while the host works, as it may need its child."""
    if not (host_id and registry.layout.session(host_id).is_dir()):
        async with session.holding_files():
            yield
        return
    deadline = trio.current_time() + LONGEST_WAIT
    with using(registry, host_id) as host:
        while True:
            await _await_idle(registry, host, deadline)
            async with contextlib.AsyncExitStack() as held:
                try:
                    for one in sorted((session, host), key=lambda one: one.id):
                        await held.enter_async_context(one.holding_files(must_exist=one is session))
                except ConflictError:
                    if host.snapshot().state != "idle":
                        continue
                    raise
                with contextlib.suppress(ConflictError):  # It may have no worktree just now.
                    await host.record_files()
                    if await in_git_thread(host_id, commit_for_landing, registry.layout, host_id):
                        await host.record_files()
                yield
                return


async def tell(registry: Registry, session_id: str, intent: Intent) -> None:
    """Record the host's new files as a step of their own, and let its agent know of them."""
    if not intent.host:
        return
    with contextlib.suppress(MissingError), using(registry, intent.host) as host:
        with contextlib.suppress(ConflictError):
            await host.record_files()
        text = (
            f"The work of session {session_id} has landed on this branch as {intent.commit[:12]} "
            f"({intent.changes}), and is in the worktree."
        )
        await host.announce("worktree", text, intent.id)


async def _await_idle(registry: Registry, host: Session, deadline: float) -> None:
    with trio.move_on_at(deadline):
        await host.open()
        while host.snapshot().state != "idle":
            registry.check_open()
            await host.changed()
        return
    raise ConflictError(
        f"session {host.id}, whose branch this is, is still busy after {LONGEST_WAIT}, so nothing "
        "was landed; wait for it or stop it, and land again"
    )
