"""The one step of a landing that touches the user's branch and files. Everything here blocks."""

from longwatch.store.worktrees.landings import Intent

from ..errors import ConflictError, InTheWayError
from . import checkouts, reflog
from .git import PRIVATELY, Git, shown
from .user_commands import GRACE_SECONDS, UserCommands


def tip_of(repository: Git, branch: str) -> str:
    return repository.text("rev-parse", "--verify", f"refs/heads/{branch}")


def move(commands: UserCommands, repository: Git, checkout: Git | None, intent: Intent) -> bool:
    """It returns False if the user moved the base or switched branches first."""
    branch, old, new = intent.branch, intent.tip, intent.commit
    try:
        if checkout:
            if checkouts.current_branch(checkout) != branch:
                return False
            said = checkouts.advance(commands, checkout, branch, new, intent.id)
        else:
            logged = ("--create-reflog", "-m", reflog.message(intent.id))
            update = ("update-ref", *logged, f"refs/heads/{branch}", new, old)
            said = commands.git(repository, *update, grace=GRACE_SECONDS).output
    except ConflictError as error:  # It may be a post-merge hook that passed a limit.
        said = str(error)
    if has_moved(repository, intent):
        if checkout:
            checkouts.remove_mark(checkout)
        elif (late := checkouts.find(repository, branch)) and late.resolve("HEAD") == [new]:
            checkouts.catch_up(late, old, new)
        return True
    if checkout and checkout.resolve("HEAD") == [new]:
        # The user switched to another branch at the same commit, and git moved that one.
        checkout.with_settings(PRIVATELY).bytes("reset", "--quiet", "--keep", old)
        return False
    if tip_of(repository, branch) != old:
        take_back(repository, intent)
        return False
    raise InTheWayError(f"git cannot move {branch}, so nothing was landed:\n{said}")


def has_moved(repository: Git, intent: Intent) -> bool:
    """Whether the work ever landed. What the user then did with the commit is their affair."""
    ref = f"refs/heads/{intent.branch}"
    if repository.is_ancestor(intent.commit, ref):
        return True
    ours = (e.commit for e in reflog.read(repository, ref) if e.landing_id == intent.id)
    return intent.commit in ours


def take_back(repository: Git, intent: Intent) -> None:
    """The work has not landed, so put back the files that git had written by then."""
    if not (checkout := _written_checkout(repository, intent)):
        return
    head, commit = checkout.resolve("HEAD", intent.commit)
    # An earlier release left no mark, so only an unmoved HEAD shows that the files are ours.
    if not (head and commit) or (intent.checkout is None and head != intent.tip):
        return
    try:
        checkouts.take_back(checkout, intent.tip, commit, head)
    except (ConflictError, OSError) as error:
        raise ConflictError(
            f"nothing was landed, but files in {shown(checkout.directory)} were changed and cannot "
            f"be put back yet: {error}; mend that and land again, which first puts them back"
        ) from None
    checkouts.remove_mark(checkout)


def _written_checkout(repository: Git, intent: Intent) -> Git | None:
    if intent.checkout is None:
        return checkouts.find(repository, intent.branch)
    checkout = Git.in_worktree(intent.checkout)
    return checkout if intent.checkout and checkouts.has_begun(checkout, intent.id) else None
