"""One seed's story: people work, daemons and agents die, and at last all must come to rest."""

import contextlib
import sys
from pathlib import Path

import trio

from longwatch.store import Layout, disk, fsck
from longwatch.supervisor.automation.notifications.notifier import Notifier
from longwatch.supervisor.automation.schedules.scheduler import Scheduler
from longwatch.supervisor.config.loader import load_config
from longwatch.supervisor.errors import MissingError
from longwatch.supervisor.policy.callers import OWNER
from longwatch.supervisor.service.service import Service
from longwatch.supervisor.sessions.registry import Registry
from tests.simulation import seams
from tests.simulation.disk import Disk
from tests.simulation.people import Person
from tests.simulation.processes import ProcessTable
from tests.simulation.promises import APPROVAL_SECONDS, REPEATED, Promises
from tests.simulation.protocols import PROTOCOLS
from tests.simulation.world import Killed, World

CRASHES = 25
KINDS = ("daemon kills", "agent kills", "power cuts")
USUAL_STEPS, LONGEST_LIFE_SECONDS = 70, 20
REST_WITHIN_SECONDS = 120


def write_config(scratch, max_agents, more=()):
    lines = [
        f'state_dir = "{scratch}/disk/state"',
        f'pool = {{ max_agents = {max_agents}, idle_timeout = "2s" }}',
        'notify.hook.webhook = "http://127.0.0.1:1/never-called"',
        *more,
    ]
    for name in PROTOCOLS:
        lines += [
            f"[providers.{name}]",
            f'type = "{name}"',
            f'approval_timeout = "{APPROVAL_SECONDS}s"',
        ]
        lines += [f'command = ["{sys.executable}", "{name}"]']  # It only has to exist.
    (path := Path(scratch, "config.toml")).write_text("\n".join(lines))
    return load_config(str(path))


class Story:
    """People talk to their sessions. `backlog/` has stories of another kind."""

    def __init__(self, seed, scratch, *, verbose=False):
        world = self.world = World(seed, verbose=verbose)
        self._disk, self._table = Disk(world, f"{scratch}/disk"), ProcessTable(world)
        self._locks = set()
        self._set_the_scene(scratch)
        seams.install(world, self._disk, self._table, self._promises, self._locks)
        self._trouble_share = world.random.choice((0, 0.3, 0.7))
        self._has_disk_errors = world.chance(0.5)
        if not self._has_disk_errors:  # A session that cannot be opened is not counted.
            self._table.max_agents = self._config.pool.max_agents

    def _set_the_scene(self, scratch):
        world = self.world
        self._config = write_config(scratch, world.random.randint(1, 3))
        self._promises = Promises(world, f"{self._config.state_dir}/sessions")
        providers = world.random.choices(list(PROTOCOLS), k=world.random.randint(1, 3))
        if world.chance(0.3):  # Only sessions that share a provider can wait for one's trial.
            providers = providers[:1] * len(providers)
        self._people = [
            Person(world, self._promises, f"{provider}{number}", provider, scratch)
            for number, provider in enumerate(providers)
        ]
        self._providers = providers + [p.fallback for p in self._people if p.fallback]
        if world.chance(0.3):
            self._people[0].plan_interval()
        self._usual_steps, self._rest_within = USUAL_STEPS * len(providers), REST_WITHIN_SECONDS

    @property
    def _has_had_enough(self):
        return self.crashes >= CRASHES

    @property
    def crashes(self):
        return sum(self.world.counts[kind] for kind in KINDS)

    def tell(self):
        try:
            while not self._has_had_enough:
                self._live(self._until_killed)
                self._crash()
            self.world.disk_faults_left = 0
            self._table.accounts.calm_down()
            self._live(self._until_at_rest)
            self._check_the_remains()
        finally:
            self._table.cut_power()
            self._disk.discard()

    def _live(self, life):
        with self._disk.mounted():
            self.world.live(life)
        self._table.forget_daemon()
        self._locks.clear()

    async def _boot(self, nursery):
        """The parts start in the order in which `Daemon.run` starts them."""
        try:
            disk.make_directory(Path(self._config.state_dir))
        except OSError:  # The daemon exits, since it cannot take its lock.
            raise Killed from None
        registry = Registry(self._config, nursery)
        service = Service(registry, nursery)
        notifier = Notifier(service, nursery)
        scheduler = Scheduler(service, nursery)
        await registry.prepare()
        await notifier.load()
        for person in self._people:
            nursery.start_soon(person.use, service, scheduler, registry.agents.are_listed)
        await registry.boot()
        nursery.start_soon(registry.patrol)
        background, pauses = service.background, registry.pauses
        background.start("pauses", pauses.keep_time, is_lasting=True)
        self._start_upkeep(service)
        pauses.request_save = background.start("pauses", pauses.save).request
        nursery.start_soon(scheduler.run)
        await notifier.start(None)
        return registry, scheduler

    def _start_upkeep(self, service):
        service.background.start("landing", service.queue.load)

    # Faults

    async def _until_killed(self, nursery):
        world = self.world
        steps = world.random.expovariate(1 / self._usual_steps)
        # A kill at a step finds the daemon busy. One a moment later may find it waiting.
        at_once, soon = world.kill_daemon, lambda: world.after(world.pause(0.3), end.set)
        end = trio.Event()
        world.strike_in(steps, at_once if world.chance(0.75) else soon)
        for _ in range(world.random.choice((0, 1, 1, 2))):
            world.strike_in(steps * world.random.random(), self._kill_agent)
        if self._has_disk_errors and world.chance(0.4):
            world.strike_in(steps * world.random.random(), self._fail_disk)
        if world.chance(self._trouble_share):
            world.strike_in(steps * world.random.random(), self._trouble_a_provider)
        await self._boot(nursery)
        with trio.move_on_after(LONGEST_LIFE_SECONDS):
            await end.wait()

    def _trouble_a_provider(self):
        self._table.accounts.trouble(self.world.random.choice(self._providers))

    def _fail_disk(self):
        self.world.disk_faults_left = self.world.random.choice((1, 1, 2, 5))

    def _kill_agent(self):
        if agents := self._table.agents:
            (agent := self.world.random.choice(agents)).kill()
            self._promises.note_cause("death", agent.session)
            self.world.tally("agent kills", agent.session)
            self._promises.check()

    def _crash(self):
        world = self.world
        is_power_cut = world.chance(0.3)
        world.tally("power cuts" if is_power_cut else "daemon kills")
        self._promises.pauses.note_crash()
        for person in self._people:
            person.note_crash(is_power_cut=is_power_cut)
        if is_power_cut:
            self._promises.note_cause("death")
            self._table.cut_power()
            self._disk.cut_power()
        self._promises.check()
        world.pass_time(world.pause(0.2))
        if world.chance(0.15):
            self._kill_agent()
        if world.broken:
            raise world.broken

    # The end

    async def _until_at_rest(self, nursery):
        world = self.world
        for person in self._people:
            person.is_done = True
        registry, scheduler = await self._boot(nursery)
        await trio.sleep(1)
        with contextlib.suppress(MissingError):
            await scheduler.pause(REPEATED, OWNER)
        deadline = world.now + self._rest_within
        wait, pauses = 0, self._promises.pauses
        while (owed := await self._owed(registry, scheduler)) and world.now < deadline + wait:
            wait = max(wait, pauses.longest_wait)
            await trio.sleep(2)
        world.require(not owed, "something never came to an end", owed)
        await registry.close(end_agents=True)

    async def _owed(self, registry, scheduler):
        schedules = (await scheduler.list_all()).schedules
        owed, ticks = self._promises.unfinished()
        for schedule in schedules:
            if schedule.state == "active" or (schedule.last and schedule.last.is_open):
                owed.append(f"the schedule {schedule.name}")
            if schedule.name == REPEATED and schedule.totals.runs != ticks:
                owed.append(f"{schedule.totals.runs} runs of the interval, and not {ticks}")
        snapshots = registry.snapshots().items()
        return owed + [key for key, now in snapshots if now.state != "idle" or now.fault]

    def _check_the_remains(self):
        world = self.world
        world.require(not self._table.living, "a process was left", self._table.living)
        layout = Layout(self._config.state_dir)
        faults = list(fsck.check(layout, repair=False, daemon_is_running=False))
        world.require(not faults, "fsck found faults", faults)
        self._count_the_work()
        if world.broken:
            raise world.broken

    def _count_the_work(self):
        world = self.world
        for turns in self._promises.check().values():
            for turn in turns:
                world.digest.update(f"{turn.id} {turn.ts} {turn.status}".encode())
                if turn.next_try:
                    world.counts[f"tries after {turn.error_cause}"] += 1
                if turn.role == "assistant":
                    world.counts[f"turns {turn.status}"] += 1
