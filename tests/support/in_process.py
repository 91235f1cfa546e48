"""The real service, sessions and store in the test's own process, with no daemon and no waiting.

The agents, checks and clock are the simulation's. Each message must name itself in angle brackets,
as in "<one>". An agent answers with a few words. The check "true" passes, and any other fails.
"""

import sys
from unittest.mock import Mock

import msgspec
import trio

from longwatch.supervisor.config.loader import load_config
from longwatch.supervisor.policy.callers import OWNER
from longwatch.supervisor.service import schemas
from longwatch.supervisor.service.service import Service
from longwatch.supervisor.sessions.registry import Registry
from tests.simulation import seams
from tests.simulation.processes import ProcessTable
from tests.simulation.world import World
from tests.support.site import toml


class InProcess:
    def __init__(self, root, monkeypatch):
        self.root, self.world = root, World(seed=1)
        self.table, self.promises = ProcessTable(self.world), Mock()
        self.promises.last_words.return_value = ""
        seams.install_processes(self.world, self.table, self.promises, monkeypatch.setattr)
        monkeypatch.setattr(trio.to_thread, "run_sync", self.world.in_a_thread)

    def run(self, test, **config):
        """Calls `await test(service)` after a boot."""
        claude = {"command": [sys.executable, "claude"], "approvals": "allow", "confine": False}
        config = {"state_dir": "state", "providers": {"claude": claude}} | config
        (file := self.root / "config.toml").write_text(
            "".join(f"{key} = {toml(value)}\n" for key, value in config.items())
        )
        (self.root / "state").mkdir(exist_ok=True)
        finished = []

        async def live(nursery):
            registry = Registry(load_config(str(file)), nursery)
            self.service = Service(registry, nursery)
            await registry.prepare()
            await registry.boot()
            nursery.start_soon(registry.patrol)
            await self.service.queue.load()
            finished.append(await test(self.service))

        try:
            self.world.live(live)
        finally:
            self.table.forget_daemon()
        assert finished, "the daemon died"

    async def session(self, asker=OWNER, **fields):
        request = msgspec.convert({"cwd": str(self.root)} | fields, schemas.NewSession)
        return (await self.service.sessions.create_session(request, asker)).id

    async def send(self, session, text, **fields):
        request = msgspec.convert({"text": text} | fields, schemas.NewMessage)
        return (await self.service.messages.send(session, request)).id

    async def wait(self, session):
        waited = await self.service.waits.wait(schemas.WaitRequest(sessions=(session,)))
        assert waited.outcome == "finished"
        return waited.sessions[0]
