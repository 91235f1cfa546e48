"""The user's git settings: which of them a confined process gets, and which would run its code."""

import os
import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from ..git import Git, fields

# Any other may hold a token, or name a key or a program that is not there.
_SHARED = re.compile(
    r"(user|author|committer)\.(name|email)|init\.defaultbranch|commit\.(template|cleanup)"
    r"|core\.(autocrlf|eol|safecrlf|filemode|symlinks|ignorecase|precomposeunicode|whitespace"
    r"|sparsecheckout\w*|commentchar|hookspath|excludesfile|attributesfile|quotepath)"
    r"|(filter|merge|diff|pull|rebase|rerere|branch|index)\..*"
    r"|remote\..*\.(url|fetch)|submodule\..*\.(url|active)|protocol\.file\.allow"
)
_REMOTE = re.compile(r"remote\..*\.(url|pushurl|fetch|promisor|partialclonefilter)")
_FORMAT = re.compile(r"core\.repositoryformatversion|extensions\..*")
_DRIVER = re.compile(r"filter\..*\.(clean|smudge|process)|merge\..*\.driver")
# It runs none of a repository's files, and needs the user's own store of large files.
_GIT_LFS = re.compile(r"git-lfs (filter-process|(clean|smudge) (--skip )?-- %f)( --skip)?")
_INERT = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",
    "submodule.recurse": "false",
    "status.submoduleSummary": "false",
    "diff.ignoreSubmodules": "dirty",
    # The agent's `.lfsconfig` could name any server. A file that is not here stays a pointer.
    "lfs.url": "file:///nonexistent",
    "lfs.skipDownloadErrors": "true",
}


class Entry(NamedTuple):
    key: str
    value: str
    is_local: bool = False


class GitConfig:
    """The settings that git has in one directory. Reading them blocks."""

    def __init__(self, git: Git) -> None:
        users = Git(git.directory, git.variables).unguarded()  # Our own settings are not theirs.
        listing = fields(users.bytes("config", "--list", "--show-scope", "-z"))
        pairs = zip(listing[::2], (item.partition("\n") for item in listing[1::2]), strict=True)
        self.entries = [
            Entry(key, value if has_value else "true", scope in ("local", "worktree"))
            for scope, (key, has_value, value) in pairs
        ]

    def get(self, key: str) -> str:
        return next((entry.value for entry in reversed(self.entries) if entry.key == key), "")

    def shared(self, *, with_local: bool, with_format: bool = False) -> bytes:
        """The user's and the system's settings, and with `with_local` the repository's too."""
        return _as_file(
            _without_login(entry)
            for entry in self.entries
            if (with_local or not entry.is_local)
            and (_SHARED.fullmatch(entry.key) or (with_format and _FORMAT.fullmatch(entry.key)))
        )

    def remotes(self) -> bytes:
        """For a clone that is to have the same ones."""
        own = (entry for entry in self.entries if entry.is_local and _REMOTE.fullmatch(entry.key))
        return _as_file(map(_without_login, own))

    def files(self) -> list[str]:
        """Those outside the repository that git reads, or runs as hooks."""
        usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git")
        keys = ("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template")
        paths = (f"{usual}/ignore", f"{usual}/attributes", *map(self.get, keys))
        return [*filter(os.path.isabs, map(os.path.expanduser, paths))]

    def guard(self, runner: str) -> bytes:
        """Settings under which git runs no hook, and runs each filter and driver by `runner`."""
        last = {entry.key: entry.value for entry in self.entries if _DRIVER.fullmatch(entry.key)}
        wrapped = {
            key: command if _GIT_LFS.fullmatch(command) else _run_by(runner, command, key)
            for key, command in last.items()
            if command
        }
        return _as_file(Entry(key, value) for key, value in (_INERT | wrapped).items())


def _without_login(entry: Entry) -> Entry:
    return entry._replace(value=re.sub(r"(https?://)[^/]*@", r"\1", entry.value))


def _run_by(runner: str, command: str, key: str) -> str:
    """git fills in each placeholder as a word for the shell, so those stay outside our quotes."""
    letters = "OABLPSXY" if key.startswith("merge.") else "" if key.endswith(".process") else "f"
    used = [letter for letter in letters if f"%{letter}" in command]
    for number, letter in enumerate(used, 1):
        command = re.sub(rf"""(["']?)%{letter}\1""", f'"${{{number}}}"', command)
    # Our objects are not inside the walls, and without them git would not know the repository.
    command = f"unset GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES; {command}"
    words = shlex.join([runner.replace("%", "%%") if letters else runner, "/bin/sh", "-c", command])
    return " ".join([words, "sh", *(f"%{letter}" for letter in used)])


def _as_file(entries: Iterable[Entry]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

    lines = []
    for key, value, _ in entries:
        section, _, rest = key.partition(".")
        middle, has_middle, name = rest.rpartition(".")
        heading = f"{section} {quoted(middle)}" if has_middle else section
        lines.append(f"[{heading}]\n\t{name} = {quoted(value)}\n")
    return os.fsencode("".join(lines))


def code_in(git: Git) -> list[str]:
    """The hooks and the files of settings, wherever they really are."""
    origins = fields(git.bytes("config", "--list", "--show-origin", "--name-only", "-z"))
    paths = {origin.removeprefix("file:") for origin in origins[::2] if origin.startswith("file:")}
    hooks = git.directory / git.text("rev-parse", "--git-path", "hooks")
    found = [*(git.directory / path for path in paths), hooks, *hooks.glob("*")]
    return [*map(os.path.realpath, found)]
