"""Who may put a session into the merge queue, and on which terms. What reads files blocks."""

from msgspec.structs import replace

from longwatch.store import Layout, catalog
from longwatch.store.catalog import Worktree
from longwatch.store.layout import check_id
from longwatch.store.pulls import read_pull
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.queue_entries import Entry, Terms

from ...config.keys import Config
from ...errors import ConflictError
from ...policy.standing import Restraint
from ...workspaces import freed_marks, landable
from ...workspaces.git import Git
from ...workspaces.landing_terms import Landed
from ..review import land_targets, land_wishes
from ..review.land_wishes import LandRequest
from .gates import Gate

_ONLY_CHILDREN = "land anything but the sessions that it started, onto its own branch"


def target(layout: Layout, session_id: str, onto: str) -> tuple[str, str, str]:
    """The repository's common directory, the branch, and the session whose branch that is."""
    worktree = _worktree_of(layout, session_id)
    repository = Git(worktree.repository)
    if onto:
        landable.check_name(repository, onto)
    branch = landable.target(repository, worktree, onto)
    host = land_targets.owner_of(layout, worktree, branch)
    return landable.common_directory(repository), branch, host


def check_request(
    layout: Layout, session_id: str, request: LandRequest, restraint: Restraint
) -> None:
    if _is_an_agent(restraint):
        _check_own_child(layout, check_id(session_id), restraint)
        if request.pr or request.onto or request.force:
            restraint.forbid("land with pr, onto or force; a person has to")
    if not (request.pr or request.force):
        _refuse_if_in_review(layout, check_id(session_id))


def check_consent(config: Config, session_id: str, restraint: Restraint) -> None:
    layout = Layout(config.state_dir)
    _refuse_if_in_review(layout, session_id)
    if _is_an_agent(restraint):
        _check_own_child(layout, session_id, restraint)
        project = config.projects.get(catalog.read_meta(layout, session_id).project)
        if project and project.check:
            restraint.check_command()


def of_the_freed(layout: Layout, session_id: str) -> Landed | None:
    """A worktree is freed only if it has nothing to land."""
    if not freed_marks.is_freed(layout, check_id(session_id)):
        return None
    if not (last := landings.read_landings(layout, session_id).landed):
        return Landed(outcome="nothing", branch=_worktree_of(layout, session_id).base_name)
    return Landed(
        outcome="already_landed", branch=last.branch, commit=last.commit, changes=last.changes
    )


def terms_of(request: LandRequest, gate: Gate, restraint: Restraint) -> Terms:
    """Work goes back to its agent unasked only if a check will judge it, or nobody is there."""
    if _is_an_agent(restraint) and gate.command:
        restraint.check_command()
    is_about_these_files = request.if_tree or request.force or request.resolve
    is_unattended = gate.command or request.detach or _is_an_agent(restraint)
    usual = gate.rounds if is_unattended and not is_about_these_files else 0
    rounds = usual if request.rounds is None else request.rounds
    return replace(land_wishes.terms_of(request), rounds=rounds)


def with_consent_of(old: Entry | None, entry: Entry, request: LandRequest) -> Entry:
    """A `land` that is refused must not end the consent that stands, so its entry takes that on."""
    is_about_these_files = request.if_tree or request.force or request.resolve
    if not (old and old.is_open and old.terms.stands) or is_about_these_files:
        return entry
    if request.rounds == 0:
        return entry
    terms = replace(entry.terms, stands=True, rounds=request.rounds or old.terms.rounds)
    return replace(entry, terms=terms, message_ids=old.message_ids, began_red=old.began_red)


def is_repeat(session_id: str, entry: Entry, request: LandRequest) -> bool:
    """Whether the request only wants to know what comes of this entry."""
    if entry.id == request.id:  # A refusal that changed nothing is tried again.
        return entry.is_under_way or not entry.fault or bool(entry.round)
    if not entry.is_under_way:
        return False
    terms, branch = land_wishes.terms_of(request), (request.onto or "").removeprefix("refs/heads/")
    own = replace(entry.terms, rounds=0, stands=False)
    has_its_rounds = request.rounds in (None, entry.terms.rounds)
    if terms in (Terms(), own) and branch in ("", entry.branch) and has_its_rounds:
        return True
    if entry.state == "parked":
        return False
    raise ConflictError(
        f"session {session_id} is in the merge queue already, with other options; "
        f"`longwatch queue --cancel {session_id}` takes it out"
    )


def _refuse_if_in_review(layout: Layout, session_id: str) -> None:
    if (pull := read_pull(layout, session_id)) and pull.is_followed:
        raise ConflictError(
            f"the work of session {session_id} goes to {pull.url or 'a pull request'}; `longwatch "
            f"land {session_id} --pr` pushes it there, and --force lands it here all the same"
        )


def _is_an_agent(restraint: Restraint) -> bool:
    return bool(restraint.own or restraint.session)


def _check_own_child(layout: Layout, session_id: str, restraint: Restraint) -> None:
    meta = catalog.read_meta(layout, session_id)
    base = meta.worktree and land_targets.owner_of(layout, meta.worktree, meta.worktree.base)
    if not (restraint.session and meta.parent == base == restraint.session):
        restraint.forbid(_ONLY_CHILDREN)


def _worktree_of(layout: Layout, session_id: str) -> Worktree:
    if not (worktree := catalog.read_meta(layout, session_id).worktree):
        raise ConflictError(
            f"session {session_id} has no worktree; `ask --worktree` starts one that has"
        )
    return worktree
