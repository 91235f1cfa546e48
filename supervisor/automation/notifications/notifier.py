"""Runs a courier for each target, and wakes them when the journal grows."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import structlog
import trio
from trio import to_thread

from longwatch.store import Repair, disk
from longwatch.store.errors import StoreError

from ...background.at_once import at_once
from ...background.health import Description
from ...background.journal_feed import parse_position
from ...config.keys import Config
from ...config.locations import UNSENT_NOTICES
from ...errors import GoneError
from ...service.programs import Program
from ...service.service import Service
from ...wording.text import plural
from . import records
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
    program = _program(config, name, settings.command or APPRISE, purpose)
    return AppriseUrl(program, settings.url) if settings.url else Command(program)


def _program(config: Config, name: str, argv: tuple[str, ...], purpose: str = "") -> Program:
    directory = str(config.path.parent) if config.path else "/"
    return Program(argv, f"{config.state_dir}\0{name}\0{purpose}", directory)


class Notifier:
    """Owns the couriers, and `notify/` in the state directory."""

    def __init__(self, service: Service, nursery: trio.Nursery) -> None:
        self._service, self._nursery = service, nursery
        self._directory = Path(service.config.state_dir, DIRECTORY)
        self._unsent = Path(service.config.state_dir, UNSENT_NOTICES)
        self._couriers: dict[str, Courier] = {}

    async def load(self) -> None:
        """It comes before sessions are recovered, so that a new target hears of their turns too."""
        with contextlib.suppress(OSError):
            await self._tidy_up()
        for name in self._service.config.notify:
            path = self._directory / f"{name}.json"
            self._couriers[name] = Courier(self._service, name, path, self._nursery)
            await self._couriers[name].load()
        if self._couriers:
            self._service.background.part("notify").describe = self._describe

    async def start(self, slack: SlackTargets | None) -> None:
        for name, courier in self._couriers.items():
            courier.start(make_target(self._service.config, name, slack))
            self._service.feed.on_growth(courier.wake)
            self._service.listen(courier.forget_text)

    async def finish_in_hand(self) -> None:
        """It comes before a restart closes the sessions."""
        await at_once(Courier.finish_in_hand, self._couriers.values())

    async def drain(self) -> None:
        """It comes after a shutdown has ended the open turns, so that those are told too."""
        left = [*filter(None, await at_once(Courier.drain, self._couriers.values()))]
        for sentence in left:
            log.warning("notices not sent", left=sentence)
        if left:
            with contextlib.suppress(OSError):
                text = "".join(f"{line}\n" for line in sorted(left)).encode(errors="replace")
                await to_thread.run_sync(disk.replace_file, self._unsent, text)

    def _describe(self) -> Description:
        couriers = self._couriers.values()
        failing = sum(courier.is_failing for courier in couriers)
        state = plural(len(couriers), "target") + (f", {failing} failing" if failing else "")
        return state, (fault for courier in couriers for fault in courier.faults())

    async def _tidy_up(self) -> None:
        """A removed target that is added again is new, and is not sent what happened meanwhile."""
        config, directory = self._service.config, trio.Path(self._directory)
        await to_thread.run_sync(disk.sweep, self._directory)
        await trio.Path(self._unsent).unlink(missing_ok=True)
        for path in await directory.glob("*.json"):
            name, record = path.stem, None
            with contextlib.suppress(StoreError, OSError):
                record = await to_thread.run_sync(records.FILE.read, Path(path))
            if not record or record.in_hand or record.aside:  # A kill may have left it running.
                await _program(config, name, ()).end_leftovers()
            if name in config.notify:
                continue
            if not record or await self._is_behind(record):
                fault = f"notify.{name} is no longer in the config, and had not caught up"
                self._service.report(Repair("notify", fault, "dropped the notices left for it"))
            log.info("notify target forgotten", name=name)
            await path.unlink()
        if not config.notify:
            await directory.rmdir()

    async def _is_behind(self, record: records.Record) -> bool:
        if record.in_hand or record.aside or record.gap:
            return True
        try:
            return bool((await self._service.feed.read(parse_position(record.cursor)))[0])
        except GoneError:
            return True
