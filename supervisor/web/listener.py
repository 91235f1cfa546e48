"""TCP is off until the config or `longwatch web` asks for it."""

import contextlib
import socket
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import structlog
import trio
from starlette.types import ASGIApp
from trio import to_thread

from longwatch.store import disk
from longwatch.store.errors import StoreError

from ..background.health import Fault
from ..config.loader import split_address
from ..errors import ConfigError, DiskError
from ..http.server import Server
from ..service.service import Service
from .access import Access
from .guard import Guard

LOOPBACK, USUAL_PORT = "127.0.0.1", 7878

log = structlog.get_logger()


class _Open(NamedTuple):
    server: Server
    listening: socket.socket  # or else it would be collected, and closed
    access: Access
    address: str


class Listener:
    def __init__(
        self,
        service: Service,
        api: ASGIApp,
        nursery: trio.Nursery,
        peer_pid: Callable[[socket.socket], int | None],
    ) -> None:
        self._service, self._api, self._nursery, self._peer_pid = service, api, nursery, peer_pid
        self._settings, self._state_dir = service.config.http, Path(service.config.state_dir)
        # Where `longwatch web` opened it, so that an open console outlasts a restart.
        self._memo = self._state_dir / "web-address"
        self._lock = trio.Lock()
        self._open: _Open | None = None

    async def open_if_wanted(self) -> None:
        """A port that is taken is no reason to leave the agents without a daemon."""
        try:
            address = self._settings.listen
            if address or (self._memo.exists() and (address := self._memo.read_text())):
                await self._listen(*split_address(address))
        except (ConfigError, OSError, StoreError, ValueError) as error:
            log.error("TCP is off", error=(fault := str(error)))
            self._service.background.part("web").show(
                "off", Fault("", fault, "correct http.listen, and restart")
            )

    async def new_link(self) -> str:
        async with self._lock:
            try:
                opened = self._open or await self._open_on_request()
            except (OSError, StoreError) as error:
                raise DiskError(f"cannot use the state directory: {error}") from None
        return f"http://{opened.address}/login?code={opened.access.new_code()}"

    async def close(self, *, for_good: bool) -> None:
        if for_good:
            with contextlib.suppress(OSError):
                self._memo.unlink()
        if self._open:
            await self._open.server.close()

    async def _open_on_request(self) -> _Open:
        if self._settings.listen:
            return await self._listen(*split_address(self._settings.listen))
        try:
            opened = await self._listen(LOOPBACK, USUAL_PORT)
        except ConfigError:
            opened = await self._listen(LOOPBACK, 0)
        await to_thread.run_sync(disk.replace_file, self._memo, opened.address.encode())
        return opened

    async def _listen(self, host: str, port: int) -> _Open:
        access = await to_thread.run_sync(Access, self._state_dir, self._service.report)
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        try:
            listening = await to_thread.run_sync(  # a name must be looked up
                lambda: socket.create_server((host.strip("[]"), port), family=family, backlog=1024)
            )
        except (OSError, ValueError, TypeError) as error:
            raise ConfigError(f"cannot listen on {host}:{port}: {error}") from None
        guard = Guard(self._api, access, {host, *self._settings.allowed_hosts})
        server = Server(guard, self._peer_pid)
        self._nursery.start_soon(server.serve, listening)
        reachable = {"0.0.0.0": LOOPBACK, "[::]": "[::1]"}.get(host, host)
        address = f"{reachable}:{listening.getsockname()[1]}"
        self._service.background.part("web").show(f"http://{address}")
        self._open = _Open(server, listening, access, address)
        return self._open
