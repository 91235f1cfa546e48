"""`schedules/`: one file for each schedule, replaced whole. Everything here blocks."""

from pathlib import Path

from longwatch.store import disk, record_file
from longwatch.store.errors import StoreError
from longwatch.store.layout import is_id

from ...errors import DiskError
from .records import FILE, Record

SUFFIX = ".json"


class Files:
    def __init__(self, state_dir: str) -> None:
        self._directory = Path(state_dir, "schedules")
        self._is_durable = False  # The directory's own name is known to be synced.

    def read_all(self, *, sweep: bool = False) -> dict[str, Record | str]:
        """By name, each record or why it cannot be used.

        `sweep` clears away what a crash left half written, so nothing may be writing then.
        """
        try:
            if sweep and self._directory.exists():
                disk.sweep(self._directory)
                self._make_durable()
            names = disk.list_names(self._directory)
        except OSError as error:
            raise DiskError(f"cannot read the schedules: {error}") from None
        found: dict[str, Record | str] = {}
        for name in filter(is_id, (n.removesuffix(SUFFIX) for n in names if n.endswith(SUFFIX))):
            try:
                found[name] = FILE.read(self._path(name))
            except StoreError as error:
                found[name] = str(error)
            except OSError as error:
                found[name] = f"{self._path(name)} cannot be used: {error}"
        return found

    def write(self, record: Record) -> None:
        try:
            if not (self._is_durable and self._directory.is_dir()):
                self._is_durable = False
                self._directory.mkdir(disk.DIRECTORY_MODE, exist_ok=True)
                self._make_durable()
            FILE.write(self._path(record.name), record)
        except OSError as error:
            raise DiskError(f"cannot store the schedule: {error}") from None

    def remove(self, name: str) -> None:
        try:
            record_file.remove(self._path(name))
        except OSError as error:
            raise DiskError(f"cannot remove the schedule: {error}") from None

    def _make_durable(self) -> None:
        """The last daemon may have died before its syncs, and we will vouch for what we find."""
        disk.sync_directory(self._directory)
        disk.sync_directory(self._directory.parent)
        self._is_durable = True

    def _path(self, name: str) -> Path:
        return self._directory / f"{name}{SUFFIX}"
