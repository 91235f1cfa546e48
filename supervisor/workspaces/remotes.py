"""Fetches what a new worktree starts from, and says how far a base is behind. It all blocks."""

import re

from ..config.quantities import Duration
from ..processes.environment import push_environment
from ..wording.text import one_line
from . import branches
from .git import PRIVATELY, Git, GitError
from .user_commands import NO_HOUSEKEEPING

FETCH_LIMIT = Duration(20)
_ONLY = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap=")
_REMOTES = "refs/remotes/"


def fetch_base(git: Git, wanted: str) -> list[str]:
    """If it names a remote's branch, that is fetched. It returns what to say of a failure."""
    name = wanted.removeprefix(_REMOTES)
    if "/" not in name or not branches.is_valid(git, name) or git.find(branches.HEADS + wanted):
        return []
    if name.endswith("/HEAD"):
        target = git.attempt("symbolic-ref", "--quiet", _REMOTES + name).stdout
        name = target.decode(errors="replace").strip().removeprefix(_REMOTES)
    for remote in sorted(git.text("remote").split(), key=len, reverse=True):
        if name.startswith(f"{remote}/"):
            return _said(name, _fetch_branch(git, remote, name.removeprefix(f"{remote}/")))
    return []


def fetch_branch(git: Git, name: str) -> list[str]:
    """Look on the remote for a branch that is not here. That it has none is no failure."""
    if git.find(branches.HEADS + name):
        return []
    remotes, known = git.text("remote").split(), branches.on_remotes(git, name)
    having = [remote for remote in remotes if f"{_REMOTES}{remote}/{name}" in known] or remotes
    if not (remote := "origin" if "origin" in having else having[0] if len(having) == 1 else ""):
        return []
    failure = _fetch_branch(git, remote, name)
    return [] if "couldn't find remote ref" in failure else _said(f"{remote}/{name}", failure)


def fetch(git: Git, remote: str, refspec: str) -> str:
    """It returns why that failed, if it did. Nothing asks for a password."""
    variables = push_environment() | {"LC_ALL": "C"}
    git = git.with_variables(**variables).with_settings(PRIVATELY | NO_HOUSEKEEPING)
    try:
        ended = git.attempt("fetch", *_ONLY, "--", remote, refspec, seconds=FETCH_LIMIT)
    except GitError as error:
        return str(error)
    said = ended.stderr.decode(errors="replace").strip().partition("\n")[0]
    return one_line(re.sub(r"^fatal: ", "", said) or "git failed", 200) if ended.returncode else ""


def _fetch_branch(git: Git, remote: str, name: str) -> str:
    refspec = f"+{branches.HEADS}{name}:{_REMOTES}{remote}/{name}"
    failure = fetch(git, remote, refspec)
    # Sessions that start together fetch together, and only one of them can move the ref.
    return fetch(git, remote, refspec) if "cannot lock ref" in failure else failure


def _said(name: str, failure: str) -> list[str]:
    note = f"{name} could not be fetched, so what was last fetched is used: {failure}"
    return [note] if failure else []


def behind(git: Git, ref: str) -> tuple[str, int]:
    """A local branch's upstream, and how many of its commits it lacks as of the last fetch."""
    if not ref.startswith(branches.HEADS):
        return "", 0
    upstream = git.text("for-each-ref", "--count=1", "--format=%(upstream)", ref)
    if not all(git.resolve(ref, upstream)):
        return "", 0
    count = git.text("rev-list", "--count", upstream, f"^{ref}", "--")
    return upstream.split("/", 2)[-1], int(count)
