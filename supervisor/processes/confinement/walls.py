"""What a confined process can reach, and where a session keeps all that goes with that."""

import os
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from msgspec import Struct

from longwatch.store import disk

from ...gate.keeper import Rules

INSIDE = "/run/longwatch"  # Inside the walls, our own files are here.


class Mount(Struct, frozen=True, array_like=True):
    # read, write: a file or folder of the host, at its own path unless there is a source
    # own:         a folder of the session's, which hides whatever the host has there
    # hide:        an empty place that cannot be written
    # scratch:     an empty folder in memory
    # link:        a symbolic link to the source
    kind: Literal["read", "write", "own", "hide", "scratch", "link"]
    path: str
    source: str = ""


class Walls(Struct, frozen=True, kw_only=True):
    session: str
    state_dir: str
    folder: str
    mounts: tuple[Mount, ...]  # Each comes after those that it lies in.
    rules: Rules | None = None  # With none, it has no network and cannot reach the daemon.
    variables: dict[str, str | None] = {}  # These go over a process's own, and None removes one.
    root: str = ""  # It works in this directory.
    logins: tuple[str, ...] = ()

    def inodes_of_logins(self) -> dict[str, int]:
        return {path: inode_of(path) for path in self.logins}


class Folder:
    """A session's `confined/`. Its processes can write only in `own` and `private_git`.

    We follow no link in those two, and run no program there except inside the walls.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = path = Path(path)
        self.own = path / "own"
        self.given = path / "given"  # These files are made for it at each start.
        self.walls = path / "walls.json"  # These are the walls of its last start.
        self.gate_lock, self.gate_socket = path / "gate.lock", path / "gate.sock"
        self.api_socket, self.host_log = path / "api.sock", path / "hosts.log"
        self.private_git, self.git_given = path / "git", path / "git-given"
        self.git_lock, self.git_record = path / "git.lock", path / "git.json"
        # With these two, our own git runs nothing of the agent's outside the walls.
        self.git_guard, self.git_runner = path / "guard.gitconfig", path / "run-inside"
        self.merging = path / "merging"

    def mark_of(self, agent: str) -> Path:
        """It is there while that agent's conversation is in the session's own folders."""
        return self.path / "agents" / agent

    def own_folder(self, path: str) -> Path:
        """None of them lies in another, so that no process can put a link in the place of one."""
        return self.own / quote(path, safe="")[-200:]

    def read_walls(self) -> Walls:
        return disk.read_json(self.walls, Walls)


def write_if_changed(path: Path, data: bytes, mode: int = disk.FILE_MODE) -> None:
    """Most starts change nothing, and a sync would be most of their time."""
    if not (path.exists() and path.read_bytes() == data):
        disk.make_directory(path.parent)
        disk.replace_file(path, data)
    if mode != disk.FILE_MODE:
        os.chmod(path, mode)


def inode_of(path: str) -> int:
    return found[0] if (found := disk.signature(Path(path))) else 0


def lies_in(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
