"""What a session's branch starts from, and what its work is compared with. These all block."""

from longwatch.store.catalog import Worktree

from ..errors import BadRequestError
from ..text import ACTIVE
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


def head_and_branch_point(git: Git, worktree: Worktree) -> tuple[str, str]:
    """The checkout's commit, and the last commit of the base that it has taken in.

    So what the base gains later is never shown as the session's work, even after a merge.
    """
    names = (f"{worktree.base or worktree.base_commit}^{{commit}}", worktree.base_commit)
    head, merging, *bases = git.resolve("HEAD", "MERGE_HEAD", *(n or "-" for n in names))
    if not head:
        raise GitError(f"{shown(git.directory)} is on a branch that has no commits")
    if not worktree.base_commit:  # The first release recorded no base.
        bases = Git(worktree.repository).resolve("HEAD")
    bases = [*filter(None, bases)]
    if head in bases and not merging:
        return head, head
    point = _merge_base(git, head, bases) or worktree.base_commit or head
    incoming = merging and _merge_base(git, merging, bases)
    is_newer = incoming and git.succeeds("merge-base", "--is-ancestor", point, incoming)
    return head, incoming if is_newer else point


def branch_point(git: Git, worktree: Worktree) -> str:
    return head_and_branch_point(git, worktree)[1]


def _merge_base(git: Git, commit: str, bases: list[str]) -> str:
    return git.attempt("merge-base", commit, *bases).stdout.decode().strip() if bases else ""
