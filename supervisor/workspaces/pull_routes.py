"""Works out from a checkout's remotes where its pull requests go. It all blocks."""

import re
import shlex
from typing import NamedTuple

from msgspec.structs import replace

from longwatch.store.catalog import Worktree
from longwatch.store.pulls import Place, Route

from ..config.keys import ForgeSettings
from ..errors import ConflictError
from ..processes.environment import push_environment
from . import landable
from .git import Git, shown
from .user_commands import UserCommands

_HOST_NAME = 'while read -r key value; do [ "$key" != hostname ] || echo "$value"; done'
_ADDRESS = re.compile(
    r"(?:(?P<scheme>https?|git|(?:git\+)?ssh)://(?:[^/]*@)?|(?![\w+]+://)(?:[^/:]*@)?)"
    r"(?P<host>\w[\w.-]*)(?(scheme)(?P<port>:\d+)?/|:/?)(?P<above>(?:[\w.~-]+/)*?)"
    r"(?P<name>[\w-][\w.-]*/[\w.-]+?)(?:\.git)?/?"
)
_LOOPBACK = ("127.0.0.1", "localhost")


class _Located(NamedTuple):
    url: str = ""
    repo: str = ""


def of(settings: ForgeSettings, worktree: Worktree, onto: str = "") -> Route:
    git = Git(worktree.repository, push_environment())
    if onto:
        landable.check_name(git, onto)
    if not (remotes := git.text("remote").split()):
        raise ConflictError(
            f"{shown(git.directory)} has no remote to push to; `git remote add` adds one"
        )
    own, base = _destination(git, remotes, worktree, onto)
    remote, found = own, _locate(git, own)
    if settings.repo and not _is_same(found.repo, settings.repo):  # The base's may be a fork.
        named = (each for each in remotes if _is_same(_locate(git, each).repo, settings.repo))
        remote = next(named, own)
    url, repo = settings.url or found.url, settings.repo or found.repo
    if not (url and repo):
        raise ConflictError(
            f"the remote {own} is no address on a forge; give the project a [forge] table with "
            "its `url` and `repo`"
        )
    place = Place(type=settings.type, url=url, repo=repo, token_file=settings.token_file)
    route = Route(
        place=place,
        remote=remote,
        base=base,
        push_remote=remote,
        head_repo=repo,
        branch=worktree.branch,
    )
    chosen = git.text("config", "--default=", f"branch.{worktree.branch}.pushRemote")
    chosen = chosen or git.text("config", "--default=", "remote.pushDefault") or own
    return through(worktree.repository, route, chosen)


def of_checkout(settings: ForgeSettings, directory: str, base: str) -> Route:
    """For sessions that are yet to be made. With no `base`, the route's means nothing."""
    return of(settings, Worktree(directory, "HEAD", "refs/heads/HEAD"), base)


def through(repository: str, route: Route, remote: str) -> Route:
    """The route by way of that remote, if it is a fork on the same forge."""
    git = Git(repository, push_environment())
    if remote == route.remote or remote not in git.text("remote").split():
        return route
    fork = _locate(git, remote)
    if not fork.repo or fork.url != _locate(git, route.remote).url:
        return route
    return replace(route, push_remote=remote, head_repo=fork.repo)


def _is_same(repo: str, other: str) -> bool:
    return repo.casefold() == other.casefold()


def _locate(git: Git, remote: str) -> _Located:
    """It is empty for a path. Only a `url` in the config sends a token in the clear."""
    address = git.text("remote", "get-url", "--", remote)
    written = git.text("config", "--default=", f"remote.{remote}.url")
    if not (parts := _ADDRESS.fullmatch(address) or _ADDRESS.fullmatch(written)):
        return _Located()
    if not (parts["scheme"] or "").startswith("http"):
        is_ssh = parts["scheme"] != "git"
        return _Located(
            f"https://{_real_host(git, parts['host']) if is_ssh else parts['host']}", parts["name"]
        )
    scheme = parts["scheme"] if parts["host"] in _LOOPBACK else "https"
    url = f"{scheme}://{parts['host']}{parts['port'] or ''}/{parts['above']}"
    return _Located(url.rstrip("/"), parts["name"])


def _real_host(git: Git, host: str) -> str:
    """It may be an alias from the user's ssh config. `ssh -G` connects to nothing."""
    variables = git.environment()
    ssh = variables.get("GIT_SSH_COMMAND") or git.text("config", "--default=", "core.sshCommand")
    ssh = ssh or shlex.quote(variables.get("GIT_SSH") or "ssh")
    asking = ["/bin/sh", "-c", f'{ssh} -G "$1" | {{ {_HOST_NAME}; }}', "ssh", host]
    found = UserCommands.of_directory(git.own_directory()).run("ssh -G", asking, git).stdout or host
    return "github.com" if found == "ssh.github.com" else found


def _destination(git: Git, remotes: list[str], worktree: Worktree, onto: str) -> tuple[str, str]:
    """The remote, and the base's name there."""
    ref = worktree.base
    if onto:
        ref = f"refs/remotes/{onto}" if onto.partition("/")[0] in remotes else f"refs/heads/{onto}"
    for remote in remotes:
        if ref.startswith(prefix := f"refs/remotes/{remote}/"):
            return remote, ref.removeprefix(prefix)
    if not ref.startswith("refs/heads/"):
        raise ConflictError(
            "the session's base is no branch; name the one to merge into with --onto"
        )
    name = ref.removeprefix("refs/heads/")
    tracked = git.text("config", "--default=", f"branch.{name}.remote")
    upstream = git.text("config", "--default=", f"branch.{name}.merge")
    if tracked in remotes and upstream.startswith("refs/heads/"):
        return tracked, upstream.removeprefix("refs/heads/")
    for remote in (tracked, "origin", *remotes * (len(remotes) == 1)):
        if remote in remotes:
            return remote, name
    raise ConflictError(
        f"{name} tracks none of the remotes {', '.join(remotes)}; say --onto {remotes[0]}/{name}"
    )
