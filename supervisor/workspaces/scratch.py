"""A throwaway repository in which trees are compared.

It reads another repository's objects, but has none of its config or attributes, and none of the
user's. So what git says there depends on the trees alone, and what git writes there is not kept.
"""

import contextlib
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .git import GIT_SECONDS, Git, GitError, quoted

LARGEST_TEXT = 64 * 2**20  # git treats a larger file as binary, and does not load it to count it.

_BORROWED = "GIT_ALTERNATE_OBJECT_DIRECTORIES"
_CONFIG = f"""
[core]
    repositoryFormatVersion = 1
    bare = true
    attributesFile = {os.devnull}
    bigFileThreshold = {LARGEST_TEXT}
    quotePath = false
    protectNTFS = false
    protectHFS = false
[extensions]
    objectFormat = {{object_format}}
"""


class Scratch:
    """Owns a temporary git directory. All of its methods block."""

    def __init__(self, directory: Path, source: Git) -> None:
        object_format, objects = source.object_store()
        self._directory, self._source = directory, source
        (directory / "refs").mkdir()
        (directory / "objects/info").mkdir(parents=True)
        # A link can hold any path, which a line of `alternates` cannot.
        (directory / "borrowed").symlink_to(objects)
        (directory / "objects/info/alternates").write_text("../borrowed\n")
        (directory / "HEAD").write_text("ref: refs/heads/none\n")
        (directory / "config").write_text(_CONFIG.format(object_format=object_format))
        inherited = source.environment().items()
        self._environment = {
            **{name: value for name, value in inherited if not name.startswith("GIT_")},
            **{name: value for name, value in source.variables.items() if name == _BORROWED},
            "GIT_DIR": str(directory),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "HOME": str(directory),
            "XDG_CONFIG_HOME": str(directory),
        }

    def collecting(self) -> Git:
        """The source repository, except that new objects are written here, and not synced."""
        unsynced = self._source.with_settings({"core.fsync": "none"})
        return unsynced.with_variables(GIT_OBJECT_DIRECTORY=str(self._directory / "objects"))

    def borrow(self, other: "Scratch") -> None:
        """From now on it reads all objects that the other does."""
        own = quoted(str(other._directory / "objects"))
        places = (self._environment.get(_BORROWED), other._environment.get(_BORROWED), own)
        self._environment[_BORROWED] = os.pathsep.join(filter(None, places))

    def tree_of(self, entries: list[tuple[str, str, bytes]]) -> str:
        """A new tree with just these files, each given as its mode, its object and its path."""
        listing = b"".join(
            f"{mode} {name}\t".encode() + path + b"\0" for mode, name, path in entries
        )
        (self._directory / "index").unlink(missing_ok=True)
        self.run("update-index", "-z", "--index-info", input=listing)
        return self.run("write-tree", "--missing-ok").decode().strip()

    def run(self, *arguments: str, input: bytes = b"") -> bytes:
        with self.reading(*arguments, input=input) as output:
            return output.read()

    @contextlib.contextmanager
    def reading(self, *arguments: str, input: bytes = b"") -> Iterator[IO[bytes]]:
        """git's output as it comes. If the reader leaves before the end, git is ended."""
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as complaints:
            given.write(input)
            given.seek(0)
            with (
                subprocess.Popen(
                    ["git", *arguments],
                    stdin=given,
                    stdout=subprocess.PIPE,
                    stderr=complaints,
                    cwd=self._directory,
                    env=self._environment,
                ) as process,
                _ended_in_time(process) as is_late,
            ):
                assert process.stdout
                yield process.stdout
                if not is_late.is_set() and (process.stdout.read(1) or process.wait() == 0):
                    return
            if is_late.is_set():
                raise GitError(
                    f"git {arguments[0]} took more than {GIT_SECONDS} s; name fewer paths"
                )
            complaints.seek(0)
            said = complaints.read(2000).decode(errors="backslashreplace").strip()
            raise GitError(f"git {arguments[0]} failed in {self._source.directory}: {said}")


@contextlib.contextmanager
def beside(source: Git) -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="longwatch-") as directory:
        yield Scratch(Path(directory), source)


@contextlib.contextmanager
def _ended_in_time(process: subprocess.Popen[bytes]) -> Iterator[threading.Event]:
    def give_up() -> None:
        is_late.set()
        process.kill()

    is_late, timer = threading.Event(), threading.Timer(GIT_SECONDS, give_up)
    timer.daemon = True
    timer.start()
    try:
        yield is_late
    finally:
        timer.cancel()
        process.kill()
