"""Pushes a session's branch, and finds or opens its pull request with `gh`. It all blocks."""

import shutil

import msgspec

from longwatch.store.catalog import Worktree

from ..errors import ConflictError
from .git import Git, shown
from .user_commands import UserCommands

NOT_LOGGED_IN = 4  # This is an exit status of gh.
MAX_TITLE_CHARS = 256  # GitHub takes no more.
_UNATTENDED = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}
_PLAIN = {"GH_FORCE_TTY": "", "CLICOLOR_FORCE": "0"}


class _Listed(msgspec.Struct, rename="camel"):
    url: str
    is_cross_repository: bool = False


class PullRequests:
    """Knows the remote that a session's branch goes to, and the branch there that it is for."""

    def __init__(self, commands: UserCommands, worktree: Worktree, onto: str) -> None:
        git = self._git = Git(worktree.repository, _UNATTENDED | _PLAIN)
        self._commands, self._branch = commands, worktree.branch
        if not (remotes := git.text("remote").split()):
            raise ConflictError(
                f"{shown(git.directory)} has no remote to push to; `git remote add` adds one"
            )
        self.remote, self.base = _destination(git, remotes, worktree, onto)
        if not shutil.which("gh", path=git.environment().get("PATH")):
            raise ConflictError(
                "a pull request needs `gh`, which is not on the daemon's PATH; "
                "see https://cli.github.com"
            )
        # Among several remotes gh would make its own choice, which may not have the branch.
        address = git.text("remote", "get-url", "--", self.remote)
        self._where = [f"--repo={address}"] if len(remotes) > 1 else []

    def find_open(self) -> str:
        """Its address, or nothing. One from a fork only shares the branch's name."""
        listing = self._gh("list", "--state=open", "--json=url,isCrossRepository")
        try:
            found = msgspec.json.decode(listing, type=list[_Listed])
        except msgspec.DecodeError as error:
            raise ConflictError(f"cannot read the answer of `gh pr list`: {error}") from None
        return next((one.url for one in found if not one.is_cross_repository), "")

    def push(self, commit: str, pushed_before: str) -> None:
        """It replaces nothing on the remote but what we ourselves pushed."""
        ref = f"refs/heads/{self._branch}"
        options = ["--quiet", "--no-follow-tags"]
        is_rewritten = pushed_before and not self._git.is_ancestor(pushed_before, commit)
        if is_rewritten and self._commands.git(self._git, "ls-remote", self.remote, ref).stdout:
            options.append(f"--force-with-lease={ref}:{pushed_before}")
        ended = self._commands.git(self._git, "push", *options, self.remote, f"{commit}:{ref}")
        if ended.status:
            raise ConflictError(f"cannot push {self._branch} to {self.remote}:\n{ended.output}")

    def open(self, message: str) -> str:
        title, _, body = message.partition("\n")
        options = (f"--base={self.base}", f"--title={title[:MAX_TITLE_CHARS]}", "--body-file=-")
        return self._gh("create", *options, input=body.strip().encode()).rpartition("\n")[2]

    def _gh(self, verb: str, *options: str, input: bytes = b"") -> str:
        command = ["gh", "pr", verb, f"--head={self._branch}", *self._where, *options]
        ended = self._commands.run(f"gh pr {verb}", command, self._git, input=input)
        if ended.status == NOT_LOGGED_IN:
            raise ConflictError("gh is not logged in; run `gh auth login`, and land again")
        if ended.status:
            raise ConflictError(f"`gh pr {verb}` failed:\n{ended.output}")
        return ended.stdout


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
    for remote in (tracked, "origin", *remotes * (len(remotes) == 1)):
        if remote in remotes:
            return remote, name
    raise ConflictError(
        f"{name} tracks none of the remotes {', '.join(remotes)}; say --onto {remotes[0]}/{name}"
    )
