"""What the fleet adds to a stream, and what it costs to place a task among many hosts."""

import asyncio
import contextlib
import threading
import time

import psutil

from benchmarks import rig as bench
from benchmarks.rig import new_site, report, send
from benchmarks.streaming import shown
from longwatch.supervisor.fleet import errands
from longwatch.supervisor.fleet.letters import Verdict
from longwatch.supervisor.fleet.pace import FIRST_BYTES
from tests.supervisor.fleet.plain_member import PlainMember
from tests.supervisor.fleet.rig import Rig, arrival, bridge_of, task
from tests.support.site import Session

TASKS = 200
ROUNDS = 3
FLAT = 1.5  # This much growth from 3 to 100 hosts still counts as flat.


@contextlib.contextmanager
def new_fleet():
    with new_site() as site, contextlib.closing(Rig(site.model_url)) as fleet:
        yield fleet.start_server(), site


def remote_stream():
    with new_fleet() as (fleet, box):
        desk = fleet.host("desk", control=True)
        local = fleet.join(box.start(), "box").session("load-claude")
        figures = []
        for reader in (local, Session(desk, f"box:{local.id}")) * ROUNDS:
            with bench.subscribe(reader) as stream:
                send(local, "tick 400 20")
                figures.append(bench.delays(bench.read_until([stream]), 5))
    here, there = (sorted(figures[first::2], key=lambda f: f[1])[ROUNDS // 2] for first in (0, 1))
    added = [far - near for near, far in zip(here[:2], there[:2], strict=True)]
    beside = f"on its own host: {shown(here)}"
    report("delay, a stream from another host", shown(there), beside, "+10 ms", max(added) < 10)


async def simulated_host(membership, joining, ready, stop):
    """It takes tasks by the real protocol, and accepts each without making a session."""
    async with joining:  # One process cannot shake hands for all within the server's patience.
        member = await PlainMember.join(membership, ["app"])

    async def take():
        while True:
            if await member.ask(errands.AwaitTask()) and (
                won := await member.ask(errands.TakeTask())
            ):
                await member.ask(errands.Read(won["id"], 0, 0, FIRST_BYTES))
                await member.ask(errands.Settle(won["id"], Verdict("accepted")))

    async def await_mail():
        while True:
            await member.ask(errands.Look())

    jobs = [asyncio.create_task(job()) for job in (take, await_mail)]
    ready.release()
    while not stop.is_set():
        await asyncio.sleep(0.2)
    for job in jobs:
        job.cancel()
    await member.client.close()


def place_among(count):
    """For each task in ms: the time to its verdict, and the CPU of the server and of its sender."""
    with new_fleet() as (fleet, _):
        members = [
            fleet.directory.invite(f"h{n}", is_control=False, projects=["app"])
            for n in range(count)
        ]
        desk, ready, stop = fleet.host("desk", True), threading.Semaphore(0), threading.Event()

        async def simulate():
            joining = asyncio.Lock()
            await asyncio.gather(*(simulated_host(each, joining, ready, stop) for each in members))

        (hosts := threading.Thread(target=asyncio.run, args=(simulate(),))).start()
        try:
            assert all(ready.acquire(timeout=60) for _ in members)
            for number in range(20):
                arrival(desk, task(desk, f"warm{number}"))
            [server] = psutil.Process(fleet.server.pid).children()
            groups = [server.pid, fleet.server.pid], [desk.daemon.pid, bridge_of(desk).pid]

            def clocks():
                return [time.monotonic(), *(sum(map(bench.cpu_seconds, pids)) for pids in groups)]

            before = clocks()
            for number in range(TASKS):
                assert arrival(desk, task(desk, f"task{number}"))["status"] == "accepted"
            return [1000 * (b - a) / TASKS for a, b in zip(before, clocks(), strict=True)]
        finally:
            stop.set(), hosts.join()


def placement():
    def described(figures):
        return "{:.1f} ms; CPU: server {:.1f} ms, sender {:.1f} ms".format(*figures)

    few, many = place_among(3), place_among(100)
    is_flat = all(large <= FLAT * small for small, large in zip(few, many, strict=True))
    beside = f"3 hosts: {described(few)}"
    report("placing a task among 100 hosts", described(many), beside, f"{FLAT}x", is_flat)
