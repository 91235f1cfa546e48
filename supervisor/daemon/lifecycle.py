"""The daemon's life: take the state directory, recover, serve, and then leave or restart."""

import os
import signal
import socket
import subprocess
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import Literal

import structlog
import trio

from longwatch.store import Layout

from ..automation.schedules.scheduler import Scheduler
from ..config.keys import Config
from ..config.locations import own_command
from ..errors import ConfigError, UnavailableError
from ..fleet.switch import FleetSwitch
from ..http.api import Api
from ..http.app import make_app
from ..http.boot_gate import BootGate
from ..http.proxy import Forwarding
from ..http.server import Server
from ..processes import platform
from ..processes.confinement.mounts import keep_secret
from ..processes.environment import pass_to_git
from ..render.renderer import Renderer
from ..service.service import Service
from ..sessions.registry import PATROL_SECONDS, Registry
from ..web.listener import Listener
from ..wording.findings import Check
from ..wording.text import plural
from ..workspaces.git import guard_worktrees_of
from .lock import DaemonLock
from .logs import configure_logging
from .sd_notify import keep_reporting, notify

SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR2}
CHECK_SECONDS = 30
CLOSE_SECONDS = 20  # whatever is left undone then, the next boot recovers

log = structlog.get_logger()


class Daemon:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.ending: Literal["restart", "leave", "shutdown"] | None = None
        self._directory = os.stat(config.state_dir)
        self._ended = trio.Event()
        self._tcp: Listener  # from the boot on

    async def restart(self) -> None:
        """A new process tries the new code on the new config first, while we still run."""
        check = own_command(self.config.path, "serve", "--check")
        with trio.move_on_after(CHECK_SECONDS) as waiting:
            result = await trio.run_process(
                check,
                stdin=subprocess.DEVNULL,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
            )
        if waiting.cancelled_caught:
            raise ConfigError("not restarting: checking the config took too long")
        if result.returncode:
            reason = result.stderr.decode(errors="replace").strip().removeprefix("Error: ")
            raise ConfigError(f"not restarting: {reason}")
        if os.fsdecode(result.stdout).removesuffix("\n") != self.config.state_dir:
            raise ConfigError("not restarting: state_dir has changed; shut down and start again")
        if self.ending in ("leave", "shutdown"):
            raise UnavailableError("the daemon is shutting down")
        self.ending = "restart"
        self._ended.set()

    def shut_down(self) -> None:
        self.ending = "shutdown"
        self._ended.set()

    async def open_console(self) -> str:
        return await self._tcp.new_link()

    async def try_notify_targets(self, name: str | None) -> list[Check]:
        from .notify_trials import try_targets

        return await try_targets(self.config, name)

    async def run(self, listening: socket.socket) -> None:
        with trio.open_signal_receiver(*SIGNALS) as signals:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._obey, signals, nursery)
                registry = Registry(self.config, nursery)
                service = Service(registry, nursery)
                nursery.start_soon(keep_reporting, lambda: _status_line(service))
                notifier = None
                if self.config.notify or Path(self.config.state_dir, "notify").exists():
                    from ..automation.notifications.notifier import Notifier

                    notifier = Notifier(service, nursery)
                scheduler = Scheduler(service, nursery)
                fleet = FleetSwitch(service, nursery)
                own_api = make_app(Api(service, self, Renderer(nursery), scheduler, fleet))
                app = Forwarding(own_api, service, fleet)
                server = Server(gate := BootGate(app), platform.peer_pid)
                await registry.prepare()
                if notifier:
                    await notifier.load()
                nursery.start_soon(server.serve, listening)
                await registry.boot()
                await fleet.boot(own_api)
                self._tcp = Listener(service, app, nursery, platform.peer_pid)
                await self._tcp.open_if_wanted()
                gate.opened.set()
                nursery.start_soon(self._watch_state_directory)
                service.start_upkeep()
                service.background.start("schedule", scheduler.run, is_lasting=True)
                slack_targets = None
                if self.config.slack:
                    from ..slack.connector import start_slack  # its HTTP client is slow to load
                    from ..slack.notices import Channels

                    slack_targets = (channels := Channels()).target
                    start_slack(service, self.config.slack, channels, nursery)
                if notifier:
                    service.background.start("notify", partial(notifier.start, slack_targets))
                notify("READY=1", f"STATUS={_status_line(service)}")
                log.info("ready", pid=os.getpid(), state_dir=self.config.state_dir)

                await self._ended.wait()
                if is_homeless := self._has_lost_its_directory():
                    # Whatever is at that path now may be another daemon's, and is left alone.
                    log.error("the state directory is gone", state_dir=self.config.state_dir)
                    self.ending = "leave"
                elif notifier and self.ending != "shutdown":
                    await notifier.finish_in_hand()
                log.info(self.ending)
                ending = self.ending
                if ending == "restart":
                    server.stop_accepting()
                else:
                    notify("STOPPING=1")
                with trio.move_on_after(CLOSE_SECONDS):
                    await registry.close(end_agents=ending == "shutdown")
                    await service.queue.leave(end_checks=ending == "shutdown")
                if notifier and ending == "shutdown":
                    await notifier.drain()
                await self._tcp.close(for_good=ending == "shutdown")
                await server.close()
                await fleet.stop()
                # From here a signal waits for the next daemon, which unblocks it when it can obey.
                signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
                if is_homeless:  # A signal that came meanwhile changes nothing.
                    self.ending = "leave"
                elif self.ending == "shutdown" != ending:
                    self.ending = "restart"  # too late for us: the agents are let go
                    signal.raise_signal(signal.SIGTERM)
                nursery.cancel_scope.cancel()

    async def _obey(self, signals: AsyncIterator[int], nursery: trio.Nursery) -> None:
        async for number in signals:
            if number in (signal.SIGINT, signal.SIGTERM):
                self.shut_down()
            elif number == signal.SIGUSR2 and self.ending != "shutdown":
                self.ending = "leave"  # exit, with the agents left for the next daemon
                self._ended.set()
            elif not self.ending:
                nursery.start_soon(self._restart_or_log)

    async def _watch_state_directory(self) -> None:
        """Without it no client can reach us, and the next command would start a second daemon."""
        while not self._has_lost_its_directory():
            await trio.sleep(PATROL_SECONDS)
        self._ended.set()

    def _has_lost_its_directory(self) -> bool:
        try:
            return not os.path.samestat(self._directory, os.stat(self.config.state_dir))
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    async def _restart_or_log(self) -> None:
        try:
            await self.restart()
        except (ConfigError, UnavailableError, OSError) as error:
            log.error("restart refused", error=str(error))


def _status_line(service: Service) -> str:
    now = service.activity()
    agents = plural(now.agents, "agent")
    return f"{agents}, {now.running} running, {now.waiting} waiting, {now.queued} queued"


def serve(config: Config, log_file: str | None) -> None:
    pass_to_git(config.pass_env)
    guard_worktrees_of(Layout(config.state_dir))
    keep_secret(config.own_files)
    lock = DaemonLock(Path(config.state_dir))
    listening = lock.take()
    configure_logging(config.log_level, log_file)
    platform.raise_descriptor_limit()
    platform.give_back_large_blocks()
    daemon = Daemon(config)
    trio.run(daemon.run, listening)
    if daemon.ending == "restart":
        lock.pass_on(listening)
        argv = own_command(config.path, "serve", *(["--log-file", log_file] if log_file else []))
        os.execv(argv[0], argv)
    if daemon.ending == "shutdown":
        lock.leave()  # otherwise the dead socket shows that agents may be about
