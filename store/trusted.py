"""`trust.json`: the repositories and folders that `longwatch trust` was given."""

from pathlib import Path

from msgspec import Struct

from . import disk
from .errors import NewerFormatError
from .records import Moment

VERSION = 1


class _File(Struct):
    version: int
    folders: dict[str, Moment]


def path_in(state_dir: str | Path) -> Path:
    return Path(state_dir) / "trust.json"


def read(state_dir: str | Path) -> dict[str, Moment]:
    """Each folder's real path, with the time since which it is trusted."""
    try:
        stored = disk.read_json(path := path_in(state_dir), _File)
    except FileNotFoundError:
        return {}
    if stored.version > VERSION:
        raise NewerFormatError(path, stored.version, VERSION)
    return stored.folders


def write(state_dir: str | Path, folders: dict[str, Moment]) -> None:
    disk.write_json(path_in(state_dir), _File(VERSION, folders))
