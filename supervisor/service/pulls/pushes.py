"""Takes a session's work to its branch on the forge, and sees that this has a pull request."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from longwatch.store import catalog
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.pulls import Pull, Route
from longwatch.store.worktrees.queue_entries import Terms

from ...errors import BusyError, ConflictError, ForgeRefusedError
from ...forges import posting
from ...forges.facts import PullRequest
from ...workspaces import pull_routes
from ...workspaces.git import Git
from ...workspaces.landing_terms import Landed
from ...workspaces.pull_steps import PullSteps
from ...workspaces.threads import in_git_thread
from ...workspaces.trees import tree_of
from ..access import in_thread, using
from ..sessions import unlanded
from .outlook import withdrawal_of
from .parts import Parts
from .texts import Publisher


async def meta_of(parts: Parts, session_id: str) -> tuple[Meta, Worktree]:
    meta = await in_thread(catalog.read_meta, parts.registry.layout, session_id)
    if not meta.worktree:
        raise ConflictError(
            f"session {session_id} has no worktree; `ask --worktree` starts one that has"
        )
    return meta, meta.worktree


async def route_of(parts: Parts, session_id: str, onto: str = "") -> Route:
    """Whoever cannot push to the base's repository pushes to `origin`, if that is their fork."""
    meta, worktree = await meta_of(parts, session_id)
    route = await in_git_thread(
        session_id, pull_routes.of, parts.settings(meta.project), worktree, onto
    )
    try:
        can_push = (await parts.forge(meta.project, route.place).repository()).can_push
    except ForgeRefusedError as error:
        where = f"{route.place.repo} on {route.place.url}, as a {route.place.type} forge"
        raise ConflictError(f"cannot read {where}, so check that and the token: {error}") from None
    if can_push or route.push_remote != route.remote:
        return route
    return await in_git_thread(
        session_id, pull_routes.through, worktree.repository, route, "origin"
    )


async def steps_of(parts: Parts, project: str, pull: Pull, *, is_asked: bool = True) -> PullSteps:
    own_issue = pull.take.issue if pull.take else 0
    objection = None if is_asked else partial(posting.closes_others, own_issue=own_issue)
    return PullSteps(pull, await parts.git_token(project, pull.route), objection)


async def push(
    parts: Parts, session_id: str, pull: Pull, terms: Terms, *, is_asked: bool
) -> tuple[Landed, Pull]:
    """It also returns the record as that leaves it. Repeating it opens no second pull request."""
    (meta, worktree), route = await meta_of(parts, session_id), pull.route
    forge, steps = (
        parts.forge(meta.project, route.place),
        await steps_of(parts, meta.project, pull, is_asked=is_asked),
    )
    result = await parts.lander.step_for_pull(session_id, steps.push, terms)
    if not (commit := result.commit):
        return result, pull
    find = partial(forge.find_pull, route.head_repo, route.branch, commit, pull.earlier)
    found, is_new = None if pull.number else await find(), False
    if not (pull.number or found):
        if pull.take and not is_asked and await withdrawal_of(forge, pull.take):
            raise BusyError("its issue was withdrawn while its work was being pushed")
        publisher = await in_thread(Publisher, parts.registry.config, session_id, forge.link.token)
        title, text = await in_thread(
            publisher.opening, pull, terms.message * is_asked, steps.message
        )
        try:
            found = await forge.open_pull(
                route.head_repo, route.branch, route.base, title, text, is_draft=pull.is_draft
            )
        except ForgeRefusedError:  # A request of a daemon that was killed may only now have come.
            if not (found := await find()):
                raise
        is_new = True
    if commit != pull.head:
        files = await in_git_thread(session_id, tree_of, Git(worktree.repository), commit)
        pull = replace(pull, head=commit, files=files, ci="none", review="none", merge_refusal="")
    pull = replace(
        pull,
        state="open",
        refused="",
        refusal="",
        fault="",
        why="",
        **(facts_of(found) if found else {}),
    )
    with using(parts.registry, session_id) as session:
        if steps.base_commit:  # Others have merged the base, or rebased onto it.
            based = replace(worktree, base_commit=steps.base_commit)
            await session.change(lambda meta, _: replace(meta, worktree=based))
            await session.record_files()
        text = f"The work so far is committed, and is pushed to {pull.url}"
        await session.announce("landed", text, f"{unlanded.PUSHED}{commit}")
    return replace(result, pull_request=pull.url, is_new_pull_request=is_new), pull


def facts_of(found: PullRequest) -> dict[str, Any]:
    return {"number": found.number, "url": found.url, "is_draft": found.is_draft}
