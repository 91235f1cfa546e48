"""Pushes a session's branch, and finds or opens its pull request with `gh`. It all blocks."""

import re
import shlex
import shutil

import msgspec

from longwatch.store.catalog import Worktree

from ..errors import ConflictError
from ..processes.environment import push_environment
from .git import Git, shown
from .user_commands import UserCommands

NOT_LOGGED_IN = 4  # This is an exit status of gh.
MAX_TITLE_CHARS = 256  # GitHub takes no more.
_UNATTENDED = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}
_PLAIN = {"GH_FORCE_TTY": "", "CLICOLOR_FORCE": "0"}
_HOST_NAME = 'while read -r key value; do [ "$key" != hostname ] || echo "$value"; done'
_ADDRESS = re.compile(
    r"(?:(?P<scheme>https?|git|(?:git\+)?ssh)://(?:[^/]*@)?|(?![\w+]+://)(?:[^/:]*@)?)"
    r"(?P<host>\w[\w.-]*)(?(scheme)(?P<port>:\d+)?/|:/?)(?P<name>[^/:]+/[^/]+?)(?:\.git)?/?"
)


class _Listed(msgspec.Struct, rename="camel"):
    url: str
    is_cross_repository: bool = False
    base_ref_name: str = ""


class PullRequests:
    """Knows the remote that a session's branch goes to, and the branch there that it is for."""

    def __init__(self, commands: UserCommands, worktree: Worktree, onto: str) -> None:
        git = self._git = Git(worktree.repository, push_environment() | _UNATTENDED | _PLAIN)
        self._commands, self._branch, self._onto = commands, worktree.branch, onto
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
        # gh would make its own choice of a repository, which may not have the branch.
        address = git.text("remote", "get-url", "--", self.remote)
        written = git.text("config", "--default=", f"remote.{self.remote}.url")
        repository = self._repository_at(address) or self._repository_at(written)
        self._where = [f"--repo={repository or address}"] if repository or remotes[1:] else []

    def find_open(self) -> str:
        """Its address, or nothing. `base` becomes the branch that it is for."""
        listing = self._gh("list", "--state=open", "--json=url,isCrossRepository,baseRefName")
        try:
            found = msgspec.json.decode(listing, type=list[_Listed])
        except msgspec.DecodeError as error:
            raise ConflictError(f"cannot read the answer of `gh pr list`: {error}") from None
        # One from a fork only shares the branch's name.
        ours = [one for one in found if not one.is_cross_repository]
        for one in ours:
            if one.base_ref_name in ("", self.base):
                return one.url
        if ours and not self._onto:  # Its base was changed on GitHub.
            self.base = ours[0].base_ref_name
            return ours[0].url
        return ""

    def base_tip(self) -> str:
        """The commit that the base is at on the remote. It is fetched, and no ref moves."""
        ref = f"refs/heads/{self.base}"
        listed = self._commands.git(self._git, "ls-remote", self.remote, ref)
        if listed.status:
            raise ConflictError(f"cannot reach {self.remote}:\n{listed.output}")
        tips = [line.split()[0] for line in listed.stdout.splitlines() if line.endswith(f"\t{ref}")]
        if not tips:
            raise ConflictError(
                f"{self.remote} has no branch {self.base} to merge into; push that first, or name "
                f"another with --onto {self.remote}/BRANCH"
            )
        if not self._git.find(tips[0]):
            only = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
            fetched = self._commands.git(self._git, "fetch", *only, "--refmap=", self.remote, ref)
            if not self._git.find(tips[0]):
                raise ConflictError(f"cannot fetch {self.base}:\n{fetched.output}")
        return tips[0]

    def push(self, commit: str, pushed_before: str) -> None:
        """It replaces nothing on the remote but what we ourselves pushed."""
        ref = f"refs/heads/{self._branch}"
        options = ["--quiet", "--no-follow-tags", "--recurse-submodules=no"]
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

    def _repository_at(self, address: str) -> str:
        """HOST/OWNER/NAME, as gh takes it. It is empty for a path."""
        if not (parts := _ADDRESS.fullmatch(address)):
            return ""
        if (parts["scheme"] or "ssh").endswith("ssh"):
            return f"{self._real_host(parts['host'])}/{parts['name']}"
        return f"{parts['host']}{parts['port'] or ''}/{parts['name']}"

    def _real_host(self, host: str) -> str:
        """It may be an alias from the user's ssh config. `ssh -G` connects to nothing."""
        variables = self._git.environment()
        ssh = variables.get("GIT_SSH_COMMAND") or self._git.text(
            "config", "--default=", "core.sshCommand"
        )
        ssh = ssh or shlex.quote(variables.get("GIT_SSH") or "ssh")
        asking = ["/bin/sh", "-c", f'{ssh} -G "$1" | {{ {_HOST_NAME}; }}', "ssh", host]
        found = self._commands.run("ssh -G", asking, self._git).stdout or host
        return "github.com" if found == "ssh.github.com" else found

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
    upstream = git.text("config", "--default=", f"branch.{name}.merge")
    if tracked in remotes and upstream.startswith("refs/heads/"):
        return tracked, upstream.removeprefix("refs/heads/")
    for remote in (tracked, "origin", *remotes * (len(remotes) == 1)):
        if remote in remotes:
            return remote, name
    raise ConflictError(
        f"{name} tracks none of the remotes {', '.join(remotes)}; say --onto {remotes[0]}/{name}"
    )
