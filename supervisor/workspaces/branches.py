"""Which branches are sessions', and which of those go with their session. It all blocks.

`longwatch/<id>` is the branch of that session. A branch with any other name says whose it is in
the repository's config, since git moves that entry with a rename and deletes it with the branch.
A branch goes with its session only while it has the name under which we made it.
"""

import re
import threading
import time
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from longwatch.store import Layout
from longwatch.store.catalog import Meta, Worktree
from longwatch.store.layout import is_id

from ..wording.text import ACTIVE
from . import reflog
from .git import PRIVATELY, Git, GitError, fields, shown

USUAL_PREFIX = "longwatch/"
HEADS = "refs/heads/"
MAX_NAME_BYTES = 200  # git keeps a ref as a file, and adds to its name.
LOCK_PAUSES_SECONDS = (0.02, 0.1, 0.3, 1.0)
_KEY = "longwatch-session"
_LOGGED = re.compile(r"^refs/heads/(.+)@\{([0-9]+)\}$", re.MULTILINE)

_writing = threading.Lock()  # git fails at once if another git is writing the config.


class Claim(NamedTuple):
    session: str
    made_as: str = ""  # It is empty if we did not make the branch.


def is_valid(git: Git, name: str) -> bool:
    is_odd = name.startswith("-") or name == "@" or ACTIVE.search(name) or shown(name) != name
    if is_odd or len(name.encode()) > MAX_NAME_BYTES:
        return False
    return git.succeeds("check-ref-format", HEADS + name)


def would_mislead(git: Git, name: str) -> bool:
    """Whether a new branch would stand in for something else, such as a tag or `origin/main`."""
    first = name.partition("/")[0]
    if first in ("refs", "heads", "tags", "remotes", "HEAD", *git.text("remote").split()):
        return True
    return bool(git.find(name) or on_remotes(git, name))


def on_remotes(git: Git, name: str) -> list[str]:
    """The refs of the remotes' branches with this name. That of origin comes first."""
    remotes = sorted(git.text("remote").split(), key=lambda remote: remote != "origin")
    refs = [f"refs/remotes/{remote}/{name}" for remote in remotes]
    return [ref for ref, tip in zip(refs, git.resolve(*refs), strict=False) if tip]


def claims(git: Git) -> dict[str, Claim]:
    """By branch. Those with the usual name need none."""
    listing = git.attempt("config", "--local", "-z", "--get-regexp", rf"^branch\..*\.{_KEY}$")
    found = {}
    for entry in fields(listing.stdout):
        key, _, value = entry.partition("\n")
        found[key.removeprefix("branch.").rpartition(".")[0]] = Claim(*value.partition(" ")[::2])
    return found


def session_of(git: Git, branch: str) -> str:
    """The session that it seems to belong to, if any. Only that one's record can confirm it."""
    usual = branch.removeprefix(USUAL_PREFIX) if branch.startswith(USUAL_PREFIX) else ""
    session_id = claims(git).get(branch, Claim(usual)).session
    return session_id if is_id(session_id) else ""


def goes_with(git: Git, session_id: str, worktree: Worktree) -> bool:
    """Whether the session's removal may delete its branch."""
    usual = Claim(session_id, USUAL_PREFIX + session_id)
    is_ours = claims(git).get(worktree.branch, usual) == (session_id, worktree.branch)
    return is_ours and not worktree.found_at


def lasting_refs(git: Git) -> tuple[str, ...]:
    """Options of `rev-list` for the refs that keep a commit safe. Sessions' own come and go."""
    made = (name for name, claim in claims(git).items() if claim.made_as == name)
    unwanted = (f"--exclude={name}" for name in (f"{USUAL_PREFIX}*", *made))
    return (*unwanted, "--branches", "--remotes", "--tags")


def refs_of_others(git: Git) -> tuple[str, ...]:
    """Options of `rev-list` for the refs that are no session's, here or on a remote."""
    names = (f"{USUAL_PREFIX}*", *claims(git))
    local = (f"--exclude={name}" for name in names)
    remotes = git.text("remote").split()
    pushed = (f"--exclude={remote}/{name}" for remote in remotes for name in names[1:])
    return (*local, "--branches", f"--exclude=*/{names[0]}", *pushed, "--remotes", "--tags")


def provide(layout: Layout, session_id: str, worktree: Worktree, start: str) -> None:
    """Claim a branch that has no usual name, and make it at `start` if it is missing."""
    git, name = Git(worktree.repository), worktree.branch
    if name == USUAL_PREFIX + session_id and not worktree.found_at:
        return
    if git.find(HEADS + name):
        rival = claims(git).get(name, Claim("")).session
        if not (is_id(rival) and layout.session(rival).exists()):
            claim(git, name, Claim(session_id))
        return
    quietly = git.with_settings(PRIVATELY)
    quietly.bytes("branch", "--no-track", "--", name, start)
    # This comes second, so that a crash never leaves a claim on a name that the user may take.
    claim(git, name, Claim(session_id, "" if worktree.found_at else name))
    if worktree.found_at and (upstreams := on_remotes(git, name)):
        with _writing:
            quietly.attempt("branch", f"--set-upstream-to={upstreams[0]}", "--", name)


def claim(git: Git, branch: str, wanted: Claim) -> None:
    _configure(git, "--replace-all", f"branch.{branch}.{_KEY}", " ".join(wanted).strip())


def release(git: Git, session_id: str) -> None:
    """The branches that outlive a session are the user's from then on."""
    for name, known in claims(git).items():
        if known.session == session_id:
            _configure(git, "--unset-all", f"branch.{name}.{_KEY}")


def _configure(git: Git, *arguments: str) -> None:
    for pause in LOCK_PAUSES_SECONDS:
        with _writing:
            if git.succeeds("config", "--local", *arguments):
                return
        time.sleep(pause)
    git.bytes("config", "--local", *arguments)


def followed(layout: Layout, session_id: str, meta: Meta) -> Worktree:
    """With the names that its branch, and a session's branch that is its base, have by now."""
    assert meta.worktree
    worktree, since = meta.worktree, meta.created_at
    if worktree.stage == "checkout" and not layout.worktree_copy(session_id).exists():
        return worktree  # Its branch is yet to be made.
    git, own = Git.in_worktree(worktree.repository), worktree.branch
    base = worktree.base.removeprefix(HEADS) if worktree.base.startswith(HEADS) else ""
    try:
        has_branch, has_base = git.resolve(HEADS + own, HEADS + base)
        if not has_branch and (name := _new_name(git, own, since)) and name != base:
            if claims(git).get(name, Claim("")).session != session_id:
                claim(git, name, Claim(session_id))
            worktree = replace(worktree, branch=name)
        if base and not has_base and (name := _new_name(git, base, since)):
            is_a_sessions = base.startswith(USUAL_PREFIX) or name in claims(git)
            if is_a_sessions and name != worktree.branch:
                worktree = replace(worktree, base=HEADS + name)
    except GitError:
        pass  # Whatever needs the repository next says what is wrong with it.
    return worktree


def _new_name(git: Git, old: str, since: datetime) -> str:
    """A branch takes its reflog along. If a copy has done so too, neither is chosen."""
    words = f"--grep-reflog=Branch: renamed {HEADS}{old} to "
    options = ("--date=unix", "--format=%gD", "--no-show-signature", "--fixed-strings", words)
    refs = git.bytes("for-each-ref", "--format=%(refname)", HEADS)
    limit = f"--max-count={reflog.MAX_ENTRIES}"
    log = git.attempt("log", "--walk-reflogs", *options, limit, "--stdin", input=refs).stdout
    renames = _LOGGED.findall(log.decode(errors="replace"))
    names = {name for name, at in renames if int(at) >= int(since.timestamp())}
    return names.pop() if len(names) == 1 else ""
