"""Runs the `git` program. Everything here blocks."""

import builtins
import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Self

from longwatch.store.layout import Layout, is_id

from ..errors import ConflictError
from ..processes.confinement.walls import Folder
from ..processes.environment import git_environment
from ..processes.launch import Launch
from ..wording.text import exact_line

GIT_SECONDS = 300
NAMES_IN_A_NOTE = 5

# A daemon that was started from a hook or an alias would otherwise work on that repository.
_UNWANTED = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_NAMESPACE"),
    *("GIT_EXTERNAL_DIFF", "GIT_DIFF_OPTS", "GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS"),
    *("GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS"),
)
# Looking never writes an index, and nothing waits for a terminal. Faults are known by their words.
_FIXED = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "C"}
PRIVATELY = {
    "core.hooksPath": os.devnull,
    "core.splitIndex": "false",
    "core.safecrlf": "false",
    "diff.orderFile": os.devnull,  # `git status` fails if the user's is not in this checkout.
    # A record must not outlast a power cut that its objects do not.
    "core.fsync": "committed",
    "core.fsyncMethod": "batch",
}


# These would look into a nested repository, whose config an agent may have written.
_NESTING = ("status", "diff-files")
_GUARD = "include.path"

_guarded_layouts: list[Layout] = []


def guard_worktrees_of(layout: Layout) -> None:
    """The daemon says this once. From then on, git in a confined worktree has its guard."""
    _guarded_layouts[:] = [layout, Layout(layout.root.resolve())]


class GitError(ConflictError):
    pass


class Git:
    """git in one directory. The repository's hooks get the environment that an agent would."""

    def __init__(
        self,
        directory: str | Path,
        variables: Mapping[str, str] | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self.directory = Path(directory)
        self.variables, self.settings = {**(variables or {})}, {**(settings or {})}
        self._is_nested = False
        for layout in _guarded_layouts:
            below = str(self.directory).removeprefix(f"{layout.worktrees}/")
            name, _, inner = below.partition("/")
            if is_id(name) and (guard := Folder(layout.confined(name)).git_guard).exists():
                self.settings.setdefault(_GUARD, str(guard))
                self._is_nested = bool(inner)

    @property
    def guard(self) -> Folder | None:
        """That of the confined session whose files these are. See `confined/guard.py`."""
        path = self.settings.get(_GUARD, os.devnull)
        return None if path == os.devnull else Folder(os.path.dirname(path))

    def guarded_by(self, folder: Folder | None) -> Self:
        return self.with_settings({_GUARD: str(folder.git_guard)}) if folder else self

    def unguarded(self) -> Self:
        return self.with_settings({_GUARD: os.devnull})

    @classmethod
    def in_worktree(cls, path: str | Path) -> Self:
        """If its `.git` is gone, git fails, and does not find a repository further up."""
        return cls(path, {"GIT_CEILING_DIRECTORIES": str(Path(path).parent.resolve())})

    def with_variables(self, **variables: str) -> Self:
        return type(self)(self.directory, self.variables | variables, self.settings)

    def with_settings(self, settings: Mapping[str, str]) -> Self:
        return type(self)(self.directory, self.variables, self.settings | {**settings})

    def command(self, *arguments: str) -> list[str]:
        settings = (part for pair in self.settings.items() for part in ("-c", "=".join(pair)))
        command = ["git", "-C", str(self.directory), *settings, *arguments]
        stays_out = {"--ignore-submodules=dirty", "--ignore-submodules=all"} & {*arguments}
        if (guard := self.guard) and (
            self._is_nested or (arguments[0] in _NESTING and not stays_out)
        ):
            # Git LFS stores each file that it looks at, and only /tmp can be written in there.
            inside = self.unguarded().with_settings({"lfs.storage": "/tmp/lfs"})
            return [str(guard.git_runner), *inside.command(*arguments)]
        return command

    def environment(self) -> dict[str, str]:
        inherited = {k: v for k, v in git_environment().items() if k not in _UNWANTED}
        return inherited | _FIXED | self.variables

    def launch(self, *arguments: str) -> Launch:
        return Launch(self.command(*arguments), self.environment())

    def attempt(
        self, *arguments: str, input: bytes = b"", seconds: float = GIT_SECONDS
    ) -> subprocess.CompletedProcess[bytes]:
        """It raises only if git cannot be run or takes too long."""
        try:
            process = self.launch(*arguments).spawn(
                subprocess.PIPE, subprocess.PIPE, subprocess.PIPE
            )
        except OSError as error:
            raise GitError(f"cannot run git: {error.strerror}") from None
        with process:
            try:
                stdout, stderr = process.communicate(input, seconds)
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)  # A stuck filter goes with it.
                raise GitError(f"git {arguments[0]} took more than {seconds:g} s") from None
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def _ask(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        """git may say no, but one that was killed or cannot run has given no answer."""
        answer = self.attempt(*arguments)
        if answer.returncode < 0:
            raise GitError(f"git {arguments[0]} was ended by signal {-answer.returncode}")
        if answer.returncode > 1:
            check_runs()
        return answer

    def succeeds(self, *arguments: str) -> bool:
        return self._ask(*arguments).returncode == 0

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.succeeds("merge-base", "--is-ancestor", older, newer)

    def text(self, *arguments: str, input: bytes = b"") -> str:
        return os.fsdecode(self.bytes(*arguments, input=input)).removesuffix("\n")

    def merge_base(self, *commits: str) -> str:
        """It is empty if they share no history, or if there is only one."""
        if len(commits) < 2:
            return ""
        return self._ask("merge-base", *commits).stdout.decode().strip()

    def own_directory(self) -> Path:
        return Path(self.text("rev-parse", "--absolute-git-dir"))

    def common_directory(self) -> Path:
        """All worktrees of a repository share this one."""
        return self.directory / self.text("rev-parse", "--git-common-dir")

    def object_store(self) -> tuple[str, Path]:
        """The format of the repository's objects, and their directory."""
        facts = self.text("rev-parse", "--show-object-format", "--git-path", "objects")
        object_format, objects = facts.split("\n", 1)
        return object_format, self.directory / objects

    def resolve(self, *names: str) -> list[str]:
        """The object that each name stands for, or "" if there is none. It runs git once."""
        asked = os.fsencode("".join(f"{name or '-'}\n" for name in names))
        lines = self.text("cat-file", "--batch-check=%(objectname)", input=asked).split("\n")
        return ["" if " " in line else line for line in lines]

    def find(self, *names: str) -> str:
        """The first of these objects that exists, or "" if none does."""
        return next(filter(None, self.resolve(*names)), "")

    def bytes(self, *arguments: str, input: builtins.bytes = b"") -> builtins.bytes:
        result = self.attempt(*arguments, input=input)
        if result.returncode:
            cause = result.stderr.decode(errors="replace").strip()[-2000:]
            raise GitError(f"git {arguments[0]} failed in {shown(self.directory)}: {cause}")
        return result.stdout


def check_runs() -> None:
    """Call this before a failure is taken for git's answer. It may have had no memory, say."""
    Git(os.sep).bytes("version")


def joined(paths: Iterable[str]) -> bytes:
    """Paths as `-z --stdin` takes them."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def fields(output: bytes) -> list[str]:
    """What git wrote with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def quoted(path: str) -> str:
    """A path as git takes it on a line of its own."""
    return '"' + re.sub(r'["\\\n\r]', lambda match: f"\\{ord(match[0]):03o}", path) + '"'


def shown(path: str | bytes | PurePath) -> str:
    """A file's name can be any bytes, but JSON holds only text."""
    return os.fsencode(path).decode(errors="backslashreplace")


def in_a_note(paths: Sequence[str]) -> str:
    """The first few of these paths, and how many more there are."""
    names = ", ".join(exact_line(shown(path)) for path in paths[:NAMES_IN_A_NOTE])
    others = len(paths) - NAMES_IN_A_NOTE
    return f"{names} and {others:,} more" if others > 0 else names
