"""What a session's branch starts from, and what its work is compared with. These all block."""

import contextlib

from longwatch.store import Layout
from longwatch.store.catalog import Worktree
from longwatch.store.errors import CorruptError
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.landings import Intent

from ..errors import BadRequestError
from ..wording.text import ACTIVE
from . import merged
from .git import Git, GitError, shown


def choose(git: Git, wanted: str) -> tuple[str, str]:
    """The full name of a ref, which is "" for a bare commit, and the commit that it is at."""
    if wanted.startswith("-") or "\n" in wanted or ACTIVE.search(wanted):
        raise BadRequestError(f"{wanted[:200]!r} is not a valid name for a base")
    # If a tag has the same name as a branch, the branch is meant.
    branch, commit = git.resolve(f"refs/heads/{wanted}", f"{wanted}^{{commit}}")
    if branch and git.succeeds("check-ref-format", f"refs/heads/{wanted}"):
        return f"refs/heads/{wanted}", branch
    if commit:
        name = git.attempt("rev-parse", "--verify", "--quiet", "--symbolic-full-name", wanted)
        ref = name.stdout.decode(errors="replace").strip()
        return ref if ref.startswith("refs/") else "", commit
    where = shown(git.directory)
    if wanted == "HEAD":
        raise BadRequestError(f"{where} has no commits yet, and a worktree must start from one")
    remote = git.text("for-each-ref", "--format=%(refname:short)", f"refs/remotes/*/{wanted}")
    hint = f"; did you mean {remote.split()[0]}?" if remote else ""
    raise BadRequestError(f"{where} has no branch, tag or commit {wanted[:200]!r}{hint}")


def head_and_branch_point(layout: Layout, session_id: str, worktree: Worktree) -> tuple[str, str]:
    """The checkout's commit, and the last commit of the base that it has taken in.

    So what the base gains later is never shown as the session's work, even after a merge.
    """
    git = Git.in_worktree(layout.worktree(session_id))
    names = (f"{worktree.base or worktree.base_commit}^{{commit}}", worktree.base_commit)
    head, merging, *bases = git.resolve("HEAD", "MERGE_HEAD", *names)
    if not head:
        raise GitError(f"{shown(git.directory)} is on a branch that has no commits")
    if not worktree.base_commit:  # The first release recorded no base.
        bases = Git(worktree.repository).resolve("HEAD")
    tip, bases = bases[0], [*filter(None, bases)]
    if head in bases and not merging:
        return head, head
    point = git.merge_base(head, *bases) or worktree.base_commit or head
    incoming = merging and git.merge_base(merging, *bases)
    is_newer = incoming and git.is_ancestor(point, incoming)
    point, last = incoming if is_newer else point, None
    # Damage is reported at boot and refuses a landing. It must not cost a turn its snapshot too.
    with contextlib.suppress(CorruptError):
        last = landings.read_landings(layout, session_id).landed
    return head, rewritten_landing(git, last, point, head, tip) or point


def rewritten_landing(git: Git, last: Intent | None, point: str, head: str, tip: str) -> str:
    """The last commit that landed, if that is newer than `point` and `tip` has it under another id.

    That is so after an amend or a `git pull --rebase`. The work would otherwise count as not
    landed, and later work would conflict with its own start.
    """
    if not last or last.commit == point or not tip:
        return ""
    if not (git.is_ancestor(point, last.commit) and git.is_ancestor(last.commit, head)):
        return ""
    twins = git.attempt("cherry", tip, last.commit, last.tip).stdout.splitlines()
    if twins and all(line.startswith(b"-") for line in twins):
        return last.commit
    return last.commit if merged.missing_paths(git, last.commit, last.commit, tip) == [] else ""
