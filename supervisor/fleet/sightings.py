"""Remembers the other hosts' latest sessions, so that a host that is off can still be shown."""

import contextlib
from collections.abc import Collection
from pathlib import Path

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import disk, record_file
from longwatch.store.errors import StoreError
from longwatch.store.repairs import RepairReporter

from ..errors import LongwatchError
from ..service.hosts.host_schemas import SilentHost
from ..service.hosts.session_names import qualify
from ..service.schemas import SessionPage, SessionSummary
from .peers import Peers
from .records import SIGHTING_FILE, Sighting

MAX_SESSIONS = 50
REST_SECONDS = 1.0
REST_FACTOR = 10  # A slow link is asked more rarely, so that this never keeps it busy.


class Sightings:
    """Owns a file for each other host. It is a cache, so no fault of it is more than a gap."""

    def __init__(
        self, peers: Peers, directory: Path, report: RepairReporter, nursery: trio.Nursery
    ) -> None:
        self._peers, self._directory, self._report = peers, directory, report
        self._nursery = nursery
        self._stale: dict[str, bool] = {}  # A host is in here for as long as it has a task.

    def note_change(self, host: str) -> None:
        if host not in self._stale:
            self._nursery.start_soon(self._keep_up, host)
        self._stale[host] = True

    async def of_silent_hosts(self) -> list[SilentHost]:
        """With no connection, the members are not known, and the files name them."""
        names = await to_thread.run_sync(disk.list_names, self._directory)
        hosts = [name.removesuffix(".json") for name in names if name.endswith(".json")]
        members = self._peers.members.known
        faults = {h: self._peers.fault_of(h) for h in hosts if h in members or not members}
        return [
            SilentHost(host, fault, await to_thread.run_sync(self._read, host))
            for host, fault in sorted(faults.items())
            if fault
        ]

    def forget(self, host: str) -> None:
        self._nursery.start_soon(to_thread.run_sync, self._write, host, ())

    async def _keep_up(self, host: str) -> None:
        query = {"order": "recent", "limit": MAX_SESSIONS}
        while self._stale[host]:
            self._stale[host], began = False, trio.current_time()
            with contextlib.suppress(LongwatchError):  # The relay tells when the host is back.
                page = await self._peers.call(host, "GET", "/v1/sessions", SessionPage, query=query)
                sessions = [*map(_lasting, qualify(host, page).sessions[:MAX_SESSIONS])]
                if sessions != await to_thread.run_sync(self._read, host):
                    await to_thread.run_sync(self._write, host, sessions)
            await trio.sleep(max(REST_SECONDS, REST_FACTOR * (trio.current_time() - began)))
        del self._stale[host]

    def _read(self, host: str) -> list[SessionSummary]:
        with contextlib.suppress(OSError, StoreError):
            if found := SIGHTING_FILE.recover(self._directory / f"{host}.json", self._report):
                return [*found.sessions]
        return []

    def _write(self, host: str, sessions: Collection[SessionSummary]) -> None:
        path = self._directory / f"{host}.json"
        with contextlib.suppress(OSError):
            if not sessions:
                return record_file.remove(path)
            disk.make_directory(self._directory)
            SIGHTING_FILE.write(path, Sighting(tuple(sessions)))


def _lasting(summary: SessionSummary) -> SessionSummary:
    return replace(summary, pid=None, memory_bytes=None, cpu_percent=None)
