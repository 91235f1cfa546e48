"""`trust.json`: the repositories and folders that `longwatch trust` was given."""

from pathlib import Path

from msgspec import Struct

from .record_file import RecordFile
from .records import Moment


class _Trusted(Struct):
    folders: dict[str, Moment]


_FILE = RecordFile(
    "trust.json", _Trusted, "it granted nothing, so run `longwatch trust` again in each repository"
)


def path_in(state_dir: str | Path) -> Path:
    return Path(state_dir) / "trust.json"


def read(state_dir: str | Path) -> dict[str, Moment]:
    """Each folder's real path, with the time since which it is trusted."""
    return stored.folders if (stored := _FILE.find(path_in(state_dir))) else {}


def write(state_dir: str | Path, folders: dict[str, Moment]) -> None:
    _FILE.write(path_in(state_dir), _Trusted(folders))
