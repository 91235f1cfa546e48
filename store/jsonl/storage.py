"""A directory of files, one `<id>.jsonl` each."""

import builtins
import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, overload

import filelock

from .. import disk
from ..closing import Closing
from ..errors import LockedError, StoreError
from ..layout import check_id, is_id
from ..repairs import RepairReporter, log_repair
from .header import Header
from .reader import LoadReport, Reader
from .writer import SyncPolicy, Writer

T = TypeVar("T")


class Loaded(NamedTuple, Generic[T]):
    header: Header | None  # None if the file was cut short inside it
    records: list[T]
    report: LoadReport


class Storage(Closing):
    """Safe to share between threads. Its own methods count as one writer, each lease as another."""

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        sync: SyncPolicy = "append",
        salvage: bool = False,
        lock: bool = True,
        on_repair: RepairReporter = log_repair,
    ) -> None:
        if sync not in ("append", "flush"):
            raise ValueError(f"sync must be 'append' or 'flush', not {sync!r}")
        if lock and filelock.FileLock is filelock.SoftFileLock:
            raise StoreError("this platform has no file locks; pass lock=False to do without")
        self.directory = Path(directory).absolute()
        self._salvage = salvage
        self._new_writer: Callable[[str], Writer] = lambda log_id: Writer(
            self.path(log_id), owner=log_id, sync=sync, lock=lock, report=on_repair
        )
        self._mutex = threading.RLock()
        self._own: dict[str, Writer] = {}
        self._leases: dict[str, Writer] = {}
        disk.make_directory(self.directory)

    def path(self, log_id: str) -> Path:
        return self.directory / f"{check_id(log_id)}.jsonl"

    def create(self, log_id: str, meta: dict[str, Any] | None = None) -> None:
        with self._writer(log_id) as writer:
            writer.create(meta)

    def append(self, log_id: str, *records: object) -> None:
        with self._writer(log_id) as writer:
            writer.append(*records)

    def flush(self, log_id: str) -> None:
        with self._mutex:
            if writer := self._own.get(log_id):
                writer.flush()

    def delete(self, log_id: str) -> None:
        with self._writer(log_id) as writer:
            writer.delete()
            del self._own[log_id]

    def release(self, log_id: str) -> None:
        with self._mutex:
            if writer := self._own.pop(log_id, None):
                writer.release()

    def close(self) -> None:
        """Release every file, leased ones too."""
        with self._mutex, contextlib.ExitStack() as stack:
            for writers in (self._own, self._leases):
                while writers:
                    stack.callback(writers.popitem()[1].release)

    def lease(self, log_id: str) -> Writer:
        """The sole right to write `log_id` through this storage, until it is released."""
        with self._mutex:
            self._leases = {key: held for key, held in self._leases.items() if not held.released}
            if log_id in self._own or log_id in self._leases:
                raise LockedError(f"{self.path(log_id)} is held by another writer")
            self._leases[log_id] = self._new_writer(log_id)
            return self._leases[log_id]

    @overload
    def read(self, log_id: str) -> Reader[Any]: ...
    @overload
    def read(self, log_id: str, kind: type[T]) -> Reader[T]: ...
    def read(self, log_id: str, kind: type[Any] = object) -> Reader[Any]:
        return Reader(self.path(log_id), kind, salvage=self._salvage)

    @overload
    def load(self, log_id: str) -> Loaded[Any]: ...
    @overload
    def load(self, log_id: str, kind: type[T]) -> Loaded[T]: ...
    def load(self, log_id: str, kind: type[Any] = object) -> Loaded[Any]:
        with self.read(log_id, kind) as reader:
            return Loaded(reader.header, [*reader], reader.report)

    def list(self) -> builtins.list[str]:  # from Python 3.14, a bare `list` here is this method
        names = (name for name in disk.list_names(self.directory) if name.endswith(".jsonl"))
        return sorted(filter(is_id, (name.removesuffix(".jsonl") for name in names)))

    @contextlib.contextmanager
    def _writer(self, log_id: str) -> Iterator[Writer]:
        with self._mutex:
            if (lease := self._leases.get(log_id)) and not lease.released:
                raise LockedError(f"{self.path(log_id)} is leased to another writer")
            is_new = log_id not in self._own
            if is_new:
                self._own[log_id] = self._new_writer(log_id)
            try:
                yield self._own[log_id]
            except BaseException:
                if is_new:  # a first write that fails holds nothing
                    self.release(log_id)
                raise
