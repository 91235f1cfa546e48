"""Fetches and pushes for one pull request. It all blocks."""

import base64
import re

from longwatch.store.pulls import Route

from ..errors import ConflictError, ForgeError
from ..processes.environment import push_environment
from .git import Git
from .user_commands import UserCommands

_FETCH = (
    "fetch",
    "--quiet",
    "--no-tags",
    "--no-write-fetch-head",
    "--no-recurse-submodules",
    "--refmap=",
)
_PUSH = ("push", "--quiet", "--no-follow-tags", "--recurse-submodules=no")
# Any other failure is of the network, or of a race with another push.
_REFUSED = re.compile(
    r"\[remote rejected\](?!.*(cannot lock|failed to update))|error: 403|denied to "
)


class Remote:
    """Knows one route. It runs git in the user's checkout, and pushes only the route's branch."""

    def __init__(self, commands: UserCommands, repository: str, route: Route, token: str) -> None:
        """Without a `token`, git logs in as it does for the user."""
        variables = push_environment() | {"LC_ALL": "C"}
        if token:  # A setting on the command line could be read by any user.
            count, login = int(variables.get("GIT_CONFIG_COUNT") or 0), f"x-access-token:{token}"
            basic = base64.b64encode(login.encode()).decode()
            variables |= {
                "GIT_CONFIG_COUNT": str(count + 1),
                f"GIT_CONFIG_KEY_{count}": f"http.{route.place.url}/.extraHeader",
                f"GIT_CONFIG_VALUE_{count}": f"Authorization: Basic {basic}",
            }
        self.route, self._commands, self._git = route, commands, Git(repository, variables)

    def base_tip(self) -> str:
        """It is fetched, and no ref moves."""
        remote, base = self.route.remote, self.route.base
        if not (tip := self._tip(remote, f"refs/heads/{base}")):
            raise ConflictError(
                f"{remote} has no branch {base} to merge into; push that first, or name another "
                f"with --onto {remote}/BRANCH"
            )
        return tip

    def branch_tip(self) -> str:
        """It is empty if the remote has no such branch."""
        return self._tip(self.route.push_remote, f"refs/heads/{self.route.branch}")

    def last_head(self, number: int) -> str:
        """A forge stops moving this ref when the pull request ends, though its branch may go on."""
        return self._tip(self.route.remote, f"refs/pull/{number}/head")

    def track_base(self) -> str:
        """Fetch the base as `git fetch` would. It returns the ref."""
        self.base_tip()  # A base that is gone must not look like a fault of the network.
        ref = f"refs/remotes/{self.route.remote}/{self.route.base}"
        self._run(
            self.route.remote, *_FETCH, self.route.remote, f"+refs/heads/{self.route.base}:{ref}"
        )
        return ref

    def push(self, commit: str, replaced: str = "") -> None:
        """It drops no commit from the remote, unless the branch there is at `replaced`."""
        remote, ref = self.route.push_remote, f"refs/heads/{self.route.branch}"
        lease = [f"--force-with-lease={ref}:{replaced}"] * bool(replaced)
        ended = self._commands.git(self._git, *_PUSH, *lease, remote, f"{commit}:{ref}")
        if ended.status:
            is_by_a_hook = (
                "failed to push" in ended.stderr
                and "rejected]" not in ended.stderr
                and "fatal:" not in ended.stderr
            )
            kind = ConflictError if is_by_a_hook or _REFUSED.search(ended.stderr) else ForgeError
            raise kind(f"cannot push {self.route.branch} to {remote}:\n{ended.output}")

    def _tip(self, remote: str, ref: str) -> str:
        lines = self._run(remote, "ls-remote", remote, ref).splitlines()
        tip = next((line.split()[0] for line in lines if line.endswith(f"\t{ref}")), "")
        if tip and not self._git.find(tip):
            self._run(remote, *_FETCH, remote, ref)
            if not self._git.find(tip):
                raise ForgeError(f"{ref} was rewritten on {remote} while it was being fetched")
        return tip

    def _run(self, remote: str, *arguments: str) -> str:
        ended = self._commands.git(self._git, *arguments)
        if ended.status:
            raise ForgeError(f"cannot reach {remote}:\n{ended.output}")
        return ended.stdout
