"""A real repository, its tasks, what an agent does about each, and what green means there."""

import contextlib
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.simulation.disk import real

SHARED = "shared"  # Tasks that add a line at its end conflict.
MARKERS = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")
GIT_CONFIG = "[user]\nname = user\nemail = user@example.invalid\n"
# A first draft may have these faults. Each is a file, until the agent is told of it in these words.
FLAWS = {
    "untested": "failed with exit status",
    "sloppy": "It is sloppy",
    "flaky": "has failed the CI",
    "unpolished": "Polish it",
}


@dataclass
class Task:
    name: str
    provider: str
    needs: tuple[str, ...] = ()
    reviewer: str | None = None
    shares: bool = False
    side: str = ""  # "left" and "right" each pass alone, and fail together.
    flaws: tuple[str, ...] = ()

    def do(self, cwd, heard):
        """It does only what is left to do. `heard` is all that its conversation was told."""
        lines = [line for line in read(cwd / SHARED) if not line.startswith(MARKERS)]
        lines += [self.name] * (self.shares and self.name not in lines)
        (cwd / SHARED).write_text("".join(f"{line}\n" for line in dict.fromkeys(lines)))
        if not (own := cwd / f"task-{self.name}").exists():
            for name in [f"{flaw}-{self.name}" for flaw in self.flaws] + [self.side] * bool(
                self.side
            ):
                (cwd / name).write_text(name)
            own.write_text("".join(f"task-{name}\n" for name in (self.name, *self.needs)))
        mended = [f"{flaw}-{self.name}" for flaw in self.flaws if FLAWS[flaw] in heard]
        for name in mended + ["right"] * (cwd / "left").exists():
            with contextlib.suppress(FileNotFoundError):
                real.unlink(cwd / name)


def read(path):
    return path.read_text().splitlines()


def is_green(names, lines_of):
    needed = {line for name in names if name.startswith("task-") for line in lines_of(name)}
    return not (
        needed - {*names}
        or {"left", "right"} <= {*names}
        or any(name.startswith("untested-") for name in names)
        or any(line.startswith(MARKERS) for line in lines_of(SHARED))
    )


def passes(_command, cwd):
    return is_green(os.listdir(cwd), lambda name: read(Path(cwd, name)))


class Repository:
    """It is the user's checkout, or the forge's own copy."""

    def __init__(self, world, path):
        self._world, self.path = world, path

    @classmethod
    def make(cls, world, root):
        shutil.rmtree(root, ignore_errors=True)
        (checkout := root / "checkout").mkdir(parents=True)
        (root / ".gitconfig").write_text(GIT_CONFIG)
        (checkout / SHARED).write_text("first\n")
        repository = cls(world, checkout)
        repository.git("init", "-q", "-b", "main", "--template=")
        repository.git("add", "."), repository.git("commit", "-qm", "The evening")
        return repository

    def git(self, *arguments):
        dates = {f"GIT_{role}_DATE": self._world.git_date for role in ("AUTHOR", "COMMITTER")}
        variables = {"PATH": os.defpath, "HOME": str(self.path.parent)} | dates
        options = {"cwd": self.path, "env": variables, "capture_output": True, "text": True}
        return subprocess.run(["git", *arguments], check=True, **options).stdout.splitlines()

    def names_in(self, commit):
        return self.git("ls-tree", "--name-only", commit)

    def is_green_at(self, commit):
        return is_green(self.names_in(commit), lambda name: self.git("show", f"{commit}:{name}"))
