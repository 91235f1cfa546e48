"""A request to land, and what the session's own records add to it."""

import contextlib
from functools import partial
from typing import Annotated

import msgspec

from longwatch.store import Layout, catalog, history
from longwatch.store.errors import StoreError
from longwatch.store.records import Until, as_moment
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.queue_entries import Terms
from longwatch.store.worktrees.snapshots import read_turn

from ...config.keys import Config
from ...errors import BadRequestError
from ...sessions.project_folders import project_folders
from ...workspaces import commit_messages
from ...workspaces.conflicts import Side
from ...workspaces.copied_secrets import Copied
from ...workspaces.landing_terms import Wish
from .. import schemas
from ..sessions import guests, unlanded
from . import approvals, prompts

MAX_MESSAGE_CHARS = 60_000


class LandRequest(schemas.Request, frozen=True, kw_only=True):
    # The default comes from the session's title, its agent's commits or its prompt.
    message: Annotated[str, msgspec.Meta(max_length=MAX_MESSAGE_CHARS)] | None = None
    onto: schemas.Label | None = None  # The session's base is the default.
    merge: bool = False
    resolve: bool = False
    pr: bool = False
    draft: bool = False  # A new pull request is a draft.
    force: bool = False  # It passes over all that the error `needs_force` names.
    keep: dict[str, Side] | None = None  # It has a side for each conflict with no markers.
    id: schemas.Label | None = None  # Repeating the last landing's id gives its answer again.
    if_tree: schemas.Label | None = None  # It is refused unless the files are this tree.
    # It may go back to the agent so often. Left out, that is 5 with a check or `detach`, or else 0.
    rounds: Annotated[int, msgspec.Meta(ge=0, le=100)] | None = None
    detach: bool = False  # The answer comes as soon as it is in the queue.
    timeout: Annotated[float, msgspec.Meta(ge=0, le=86400)] | None = None  # The same, this late.


def check(request: LandRequest) -> None:
    if request.pr and request.merge:
        raise BadRequestError("a pull request is merged on its forge, so it takes no merge")
    if request.draft and not request.pr:
        raise BadRequestError("only a pull request can be a draft")
    if (request.pr or request.resolve) and request.rounds:
        raise BadRequestError("rounds are for work that then lands, so pr and resolve take none")
    if request.pr and request.detach:
        raise BadRequestError("a pull request joins no queue, so it cannot be detached")
    if request.keep and request.resolve:
        raise BadRequestError("resolve lands nothing, so say what to keep when you land after it")
    if request.message is not None and not request.message.strip():
        raise BadRequestError("the commit message is empty")
    if "\0" in (request.message or ""):
        raise BadRequestError("a commit message cannot hold a NUL character")


def terms_of(request: LandRequest) -> Terms:
    return Terms(
        message=(request.message or "").strip(),
        keeps_commits=request.merge,
        resolves=request.resolve,
        force=request.force,
        keep=request.keep or {},
        if_tree=request.if_tree,
    )


def wish(
    config: Config, session_id: str, terms: Terms, onto: str, excused: str = "", gate: str = ""
) -> Wish:
    """It blocks. What the check `excused` said in the session's own worktree does not count.

    Nor does what the `gate` said before a later answer, if the work is to land by itself: a trial
    runs that very command on the mended files.
    """
    layout = Layout(config.state_dir)
    meta = catalog.read_meta(layout, session_id)
    project = config.projects.get(meta.project)
    folders = project_folders(config, session_id, meta)
    turns = unlanded.outcomes(layout, session_id)
    if terms.stands and turns and not turns[0].checked_command:
        excused = excused or gate
    has_ended_well = turns and (turns[0].check or turns[0].outcome == "answered")
    if has_ended_well and not unlanded.met_full_disk(layout, session_id):
        turns = [turn for turn in turns if not (excused and turn.checked_command == excused)]
    failures, checked = unlanded.verdict(layout, session_id, turns)
    failures += _failures_of_guests(layout, session_id, meta)
    return Wish(
        terms.message or meta.title * (not meta.title.endswith("…")),
        summary=commit_messages.summary_of(task(layout, session_id)),
        onto=onto,
        keeps_commits=terms.keeps_commits,
        resolves=terms.resolves,
        force=terms.force,
        keep=terms.keep,
        if_tree=terms.if_tree,
        copied=Copied(*folders, project.copy if project else None),
        checked=checked,
        objections=partial(approvals.objections, config, session_id),
        failures=failures,
        last_turn_id=last_turn_id(layout, session_id),
    )


def failed_check(layout: Layout, session_id: str) -> Until | None:
    """The check, if the last work ended with a command that failed. It blocks."""
    last = line.record if (line := history.last_outcome(layout, session_id)) else None
    if not (last and last.checked_command and last.check and last.check.outcome == "failed"):
        return None
    return None if unlanded.met_full_disk(layout, session_id) else last.until


def last_turn_id(layout: Layout, session_id: str) -> str:
    """That of the last answer or check. It blocks."""
    return next((x.record.id for x in history.skim(layout, session_id) if x.record.outcome), "")


def last_check(layout: Layout, session_id: str) -> schemas.NewUntil | None:
    """The check that the work which has not landed was last given. It blocks."""
    turns = unlanded.outcomes(layout, session_id)
    if not (until := next((turn.until for turn in turns if turn.checked_command), None)):
        return None
    return asked_again(until)


def asked_again(until: Until) -> schemas.NewUntil:
    """The project's check is not named, since it may have changed."""
    command = None if until.of_project else until.command or None
    return schemas.NewUntil(command=command, rounds=until.rounds, timeout=until.timeout)


def _failures_of_guests(layout: Layout, host_id: str, meta: catalog.Meta) -> list[str]:
    """What another session wrote in the worktree lands with the host's own work."""
    landed, found = landings.read_landings(layout, host_id).landed, list[str]()
    since = as_moment((landed and landed.began_at) or meta.created_at)
    for guest in guests.active_since(layout, host_id, since):
        with contextlib.suppress(StoreError):  # It may have been removed meanwhile.
            turns = [
                turn for turn in unlanded.outcomes(layout, guest) if as_moment(turn.ts) > since
            ]
            failures, _ = unlanded.verdict(layout, guest, turns)
            found += (f"in session {guest}, which shares the worktree, {one}" for one in failures)
    return found


def task(layout: Layout, session_id: str) -> str:
    """The first prompt since the last landing whose work changed a file, or else may have.

    That is work with a turn that was not recorded, or with a gap between two of its turns, in
    which a background command may have written.
    """
    asked = presumed = ""
    has_changed = has_gap = False
    number = history.count_answers(layout, session_id)
    for turn in unlanded.since_landing(layout, session_id):
        is_ours = turn.continues or turn.source in prompts.OWN_SOURCES or turn.status == "cancelled"
        if turn.role == "assistant":
            files, number = read_turn(layout, session_id, number), number - 1
            has_changed |= bool(files and files.changes and files.changes.files)
            has_gap |= not (files and files.changes)
        elif turn.role == "user" and not is_ours:
            asked = turn.text if has_changed else asked
            presumed = turn.text if has_gap else presumed
            has_changed = has_gap = False
        else:
            has_gap |= turn.continues
    return asked or presumed


def excused_check(failed: Until | None, projects_check: str, *, began_red: bool) -> str:
    """The command whose failure says nothing of the work, so that only a trial counts.

    That is the project's check if the base failed it too, or if the project has another by now.
    """
    is_outdated = failed and failed.of_project and failed.command != projects_check
    return failed.command if failed and is_outdated else projects_check * began_red
