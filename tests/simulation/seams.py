"""Where the daemon meets the machine. This list is all that a simulation replaces."""

import os
import random
import subprocess
import traceback
from datetime import datetime, timedelta
from types import SimpleNamespace

import structlog
import trio
from msgspec.structs import replace

from longwatch.parsers import PARSERS, Choice
from longwatch.store import records
from longwatch.store.errors import LockedError
from longwatch.store.inbox import inbox_log
from longwatch.store.jsonl import header, writer
from longwatch.supervisor.automation.notifications import notifier
from longwatch.supervisor.processes import launch, platform, resources, stdin, strays, tree
from longwatch.supervisor.service import service
from longwatch.supervisor.sessions import agent_run, dispatcher, live_agents, offer_cache
from tests.simulation.agents import MODELS
from tests.simulation.people import Webhook
from tests.simulation.processes import Check
from tests.simulation.protocols import PROTOCOLS

# No person touches the files, so a repair that blames one has been misled.
FALSE_ALARMS = ("another program", "records may be lost", "cannot show", "cut or replaced")


def install(world, disk, table, promises, locks):
    """It lasts until the next call, so a simulation needs a process of its own."""
    _install_time_and_chance(world)
    install_processes(world, table, promises)
    platform.reserve = lambda *_: disk.step("reserve", "")
    writer.take_lock = lambda path, patience=0: _Lock(locks, path)
    notifier.make_target = lambda *_: Webhook(world, promises)
    service.version = lambda _: "simulated"
    # With these so low, a short run compacts its inboxes and saves its parsers' states.
    agent_run.CHECKPOINT_BYTES, inbox_log.MAX_SETTLED_MESSAGES = 2000, 6
    dispatcher.LONG_WAIT = timedelta(seconds=2)  # A limit of a few seconds calls for the fallback.

    def heed(_logger, _level, entry):
        world.note("log", entry)
        if entry.get("exc_info"):
            world.require(False, "the daemon met a bug", entry, traceback.format_exc())
        is_misled = any(words in entry.get("fault", "") for words in FALSE_ALARMS)
        world.require(not is_misled, "a repair was a false alarm", entry)
        raise structlog.DropEvent

    level = structlog.make_filtering_bound_logger("warning")
    structlog.configure(processors=[heed], wrapper_class=level)


def _install_time_and_chance(world):
    clock = SimpleNamespace(now=world.wall_time, fromtimestamp=datetime.fromtimestamp)
    records.datetime = header.datetime = clock
    os.urandom = random.Random(world.random.random()).randbytes
    trio.to_thread.run_sync = trio._path.run_sync = world.in_a_thread
    # trio keeps these two for property tests. With them, its order of tasks follows the seed.
    trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING = True
    trio._core._run._r.seed(world.random.random())


def install_processes(world, table, promises, patch=setattr):
    def spawn(argv, *, stdout, env, **options):
        if "LONGWATCH_SESSION" not in env:  # It is git, or a shell that runs git.
            world.step("git", argv[3:])
            dates = {f"GIT_{role}_DATE": world.git_date for role in ("AUTHOR", "COMMITTER")}
            return subprocess.Popen(argv, stdout=stdout, env=env | dates, **options)
        world.step("spawn", env["LONGWATCH_SESSION"])
        if protocol := PROTOCOLS.get(argv[1]):
            (child := protocol(table, argv, stdout, env)).start(promises)
            world.require(len(table.agents) <= table.max_agents, "the pool had too many agents")
        else:
            (child := Check(table, argv, stdout, env)).start()
            world.tally("checks")
        child.cwd = options["cwd"]
        return child

    def write_to_agent(self, data):
        world.step("send", data)
        if agent := table.of_run(self._run):
            agent.receive(data)
        return True

    async def survey(_name, provider, _cwd):
        known = PARSERS[provider.type].known_offer()
        capabilities = replace(known.capabilities, changes_model=True)
        return replace(known, capabilities=capabilities, models=tuple(map(Choice, MODELS))), ""

    patch(launch, "subprocess", SimpleNamespace(Popen=spawn))
    patch(stdin.Stdin, "_try_write", write_to_agent)
    patch(offer_cache, "survey", survey)
    patch(strays, "find_runs", table.find_runs)
    patch(live_agents, "AgentMonitor", lambda _nursery: table)
    patch(resources, "shortage", lambda *_: None)
    for name in ("boot_id", "start_time"):
        patch(platform, name, getattr(table, name))
    for name in ("send_signal", "end_tree", "is_writing_to"):
        patch(tree, name, getattr(table, name))


class _Lock:
    def __init__(self, held, path):
        if path in held:
            raise LockedError(f"{path} is held by another writer")
        held.add(path)
        self.release = lambda: held.discard(path)
