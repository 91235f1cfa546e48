"""Runs a courier for each target, and wakes them when the journal grows."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import structlog
import trio
from trio import to_thread

from longwatch.store import disk

from ...config import Config
from ...errors import GoneError, UnavailableError
from ...service.programs import Program
from ...service.service import Service
from ...text import plural
from .commands import APPRISE, AppriseUrl, Command
from .courier import Courier
from .targets import Target

DIRECTORY = "notify"

SlackTargets = Callable[[str], Target]  # It is given a channel.

log = structlog.get_logger()


def make_target(config: Config, name: str, slack: SlackTargets | None, purpose: str = "") -> Target:
    """A target that is made for another `purpose` never ends the processes of the real one."""
    settings = config.notify[name]
    if settings.slack_channel:
        assert slack
        return slack(settings.slack_channel)
    if settings.webhook:
        from .webhook import Webhook  # Its HTTP client is slow to load.

        return Webhook(settings.webhook, settings.secret_file)
    identity = f"{config.state_dir}\0{name}\0{purpose}"
    directory = str(config.path.parent) if config.path else "/"
    program = Program(settings.command or APPRISE, identity, directory)
    return AppriseUrl(program, settings.url) if settings.url else Command(program)


class Notifier:
    """Owns the couriers, and `notify/` in the state directory."""

    def __init__(self, service: Service, nursery: trio.Nursery) -> None:
        self._service, self._nursery = service, nursery
        self._directory = Path(service.config.state_dir, DIRECTORY)
        self._couriers: dict[str, Courier] = {}

    async def load(self) -> None:
        """It comes before sessions are recovered, so that a new target hears of their turns too."""
        with contextlib.suppress(OSError):
            await to_thread.run_sync(self._forget_removed_targets)
        for name in self._service.config.notify:
            path = self._directory / f"{name}.json"
            self._couriers[name] = Courier(self._service, name, path, self._nursery)
            await self._couriers[name].load()
        if self._couriers:
            self._service.connectors["notify"] = self._describe

    async def run(self, slack: SlackTargets | None) -> None:
        for name, courier in self._couriers.items():
            courier.start(make_target(self._service.config, name, slack))
        with contextlib.suppress(UnavailableError):  # The daemon is leaving.
            while self._couriers:
                with contextlib.suppress(GoneError):  # Each courier finds that out for itself.
                    await self._wake_couriers()
                await trio.sleep(1)

    async def _wake_couriers(self) -> None:
        seen = None
        batches = self._service.follow_all(self._service.last_event_id)
        async with contextlib.aclosing(batches):
            async for _ in batches:
                if seen != (seen := self._service.last_event_id):
                    for courier in self._couriers.values():
                        courier.wake()

    def _describe(self) -> list[str]:
        faults = [courier.faults() for courier in self._couriers.values()]
        failing = sum(map(bool, faults))
        state = plural(len(faults), "target") + (f", {failing} failing" if failing else "")
        return [state, *(fault for own in faults for fault in own)]

    def _forget_removed_targets(self) -> None:
        """One that is added again is new, and is not sent what happened meanwhile."""
        disk.sweep(self._directory)
        for path in self._directory.glob("*.json"):
            if path.stem not in self._service.config.notify:
                log.info("notify target forgotten", name=path.stem)
                path.unlink()
        if not self._service.config.notify:
            self._directory.rmdir()
