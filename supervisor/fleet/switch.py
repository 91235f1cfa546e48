"""Turns the fleet on and off. Until this host has joined one, none of its code is imported."""

from pathlib import Path
from typing import TYPE_CHECKING

import structlog
import trio
from starlette.types import ASGIApp
from trio import to_thread

from longwatch.store import disk
from longwatch.store.errors import StoreError

from ..background.health import Fault
from ..config.locations import MEMBERSHIP
from ..errors import ConflictError
from ..service.access import explained
from ..service.hosts.other_hosts import OtherHosts
from ..service.service import Service
from ..wording.text import plural

if TYPE_CHECKING:
    from .fleet import Fleet
    from .membership import Membership


log = structlog.get_logger()


class FleetSwitch:
    """Owns `fleet.json`, and the tasks of the fleet that it names."""

    def __init__(self, service: Service, nursery: trio.Nursery) -> None:
        self.current: Fleet | None = None
        self._service, self._nursery = service, nursery
        self._part = service.background.part("fleet")
        self._file = Path(service.config.state_dir, MEMBERSHIP)
        self._lock, self._tasks, self._ended = trio.Lock(), trio.CancelScope(), trio.Event()
        self._app: ASGIApp  # It is set at the boot.

    def require(self) -> "Fleet":
        if not self.current:
            raise ConflictError("this host is in no fleet; `longwatch fleet join` adds it to one")
        return self.current

    def require_control(self) -> "Fleet":
        (fleet := self.require()).peers.check_control()
        return fleet

    async def boot(self, app: ASGIApp) -> None:
        """A damaged membership is no reason to leave the local sessions without a daemon."""
        self._app = app
        if not self._file.exists():
            return
        from .records import MEMBERSHIP_FILE

        try:
            await self._start(await to_thread.run_sync(MEMBERSHIP_FILE.read, self._file))
        except (StoreError, OSError) as error:
            log.error("the fleet is off", error=str(error))
            self._part.show("off", Fault("", str(error), "mend that, or else join again"))

    async def join(self, invitation: str) -> "Fleet":
        from .membership import read_invitation
        from .records import MEMBERSHIP_FILE

        membership = read_invitation(invitation)
        async with self._lock:
            old = self.current and self.current.membership
            if old and (old.name, old.fleet_key) != (membership.name, membership.fleet_key):
                raise ConflictError(
                    f"this host is already {old.name} in a fleet; run `longwatch fleet leave` first"
                )
            with trio.CancelScope(shield=True), explained():  # The file and the tasks must agree.
                await to_thread.run_sync(MEMBERSHIP_FILE.write, self._file, membership)
                await self.stop()
                await self._start(membership, has_joined_anew=True)
        return self.require()

    async def leave(self, *, force: bool) -> None:
        """What was delivered here is remembered, in case this host joins again."""
        async with self._lock:
            if not self._file.exists():
                self.require()
            waiting = len(self.current.outbox.book.under_way()) if self.current else 0
            if waiting and not force:
                raise ConflictError(
                    f"`longwatch outbox` has {plural(waiting, 'message')} on the way; "
                    "cancel them, or give --force, after which they may still arrive"
                )
            with trio.CancelScope(shield=True), explained():  # The file and the tasks must agree.
                if self.current:
                    await self.current.seat.give_up()
                await self.stop()
                await to_thread.run_sync(self._forget)
            self._part.show("")

    def _forget(self) -> None:
        for name in ("outbox", "followed", "seen"):
            if (directory := self._file.with_name("fleet") / name).exists():
                disk.remove_tree(directory)
        self._file.unlink()
        disk.sync_directory(self._file.parent)

    async def stop(self) -> None:
        if self.current:
            self.current = self._service.hosts.others = None
            self._part.show("")
            self._tasks.cancel()
            await self._ended.wait()

    async def _start(self, membership: "Membership", *, has_joined_anew: bool = False) -> None:
        from .fleet import Fleet

        async def run(task_status: trio.TaskStatus[Exception | None]) -> None:
            async with trio.open_nursery() as nursery:
                fleet = Fleet(membership, self._service, self._app, nursery)
                try:
                    await fleet.start(has_joined_anew=has_joined_anew)
                except (StoreError, OSError) as error:  # No task has been started yet.
                    return task_status.started(error)
                self.current = fleet
                self._service.hosts.others = (
                    OtherHosts(fleet.peers, fleet.outbox) if membership.is_control else None
                )
                self._part.describe = fleet.describe
                self._tasks, self._ended = nursery.cancel_scope, trio.Event()
                task_status.started(None)
            self._ended.set()

        if error := await self._nursery.start(run):
            raise error
