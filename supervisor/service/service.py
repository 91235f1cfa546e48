"""All that a transport can do. Transports never touch the store or a process themselves."""

import os
from collections import Counter
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING

import trio
from msgspec.structs import asdict
from trio import to_thread

from longwatch.store import Repair
from longwatch.store.records import new_id, utc_now

from ..background.loops import Background
from ..config.api_level import API_LEVEL
from ..config.loader import find_command
from ..processes.environment import agent_variables
from ..sessions.metrics import Gauges
from ..sessions.news import Listener
from ..sessions.registry import Registry
from . import schemas
from .access import in_thread
from .guard import Guard
from .history.history import History
from .history.search import Search
from .history.todo_lists import TodoLists
from .hosts.fan_out import FanOut
from .hosts.host_schemas import HostFacts
from .hosts.hosts import Hosts
from .hosts.local import ThisHost
from .hosts.waits import Waits
from .live_projects import LiveProjects
from .merge_queue.dependents import Dependents
from .merge_queue.merge_queue import MergeQueue
from .messages.jobs import Jobs
from .messages.messages import Messages
from .messages.retries import Retries
from .messages.starter import Starter
from .pull_switch import PullSwitch
from .reports import Reports
from .review import scorecards
from .review.changes import FileChanges
from .review.lander import Landed, Lander, LandRequest
from .review.old_snapshots import move_old_snapshots
from .review.origins import Origins
from .review.reviews import Reviews
from .sessions.creation import planned_standing
from .sessions.forks import Forks
from .sessions.idle_worktrees import IdleWorktrees
from .sessions.retention import Retention
from .sessions.sessions import Sessions
from .sessions.tidier import Tidier
from .unseen_repairs import UnseenRepairs

if TYPE_CHECKING:
    from .pulls.pulls import Pulls


class Service:
    """Owns one of each of the service's parts, and says how the daemon is."""

    def __init__(self, registry: Registry, nursery: trio.Nursery) -> None:
        self.config, news = registry.config, registry.news
        self.background = Background(nursery)
        self.feed, self.watchers = news.feed, news.watchers
        self.projects = LiveProjects(registry.config)
        self.guard = guard = Guard(registry, self.projects, partial(planned_standing, registry))
        self.history = History(registry)
        self.search = Search(registry.layout, news)
        self.todo_lists = TodoLists(registry)
        self.sessions = sessions = Sessions(registry, guard)
        self.forks = Forks(registry, sessions.get_session)
        self.tidier = Tidier(registry, self.search)
        self.lander = Lander(registry, self._send)
        self.changes = FileChanges(registry)
        self.reviews = reviews = Reviews(registry, self.background, self.changes, self._send)
        self.queue = queue = MergeQueue(
            registry, self.background, self.lander, reviews, self._send, self._propose
        )
        self._dependents = Dependents(registry, self.background, sessions.get_summary)
        self.forge = PullSwitch(registry, self.projects, self._make_pulls)
        self._worktrees = IdleWorktrees(registry)
        sessions.on_their_way = lambda: [*queue.under_way, *self.forge.under_way]
        self.messages = messages = Messages(registry, guard, queue, self._dependents, reviews)
        self.retries = Retries(registry, messages)
        self.starter = Starter(registry.layout, guard, sessions, messages, self.tidier)
        self.jobs = Jobs(registry, guard, sessions, messages, self.starter)
        self.origins = Origins(registry)
        here = ThisHost(
            guard, self.history, sessions, messages, self.starter, self.jobs, self.changes, queue
        )
        self.hosts = Hosts(here, news)
        self.fan_out = FanOut(self.hosts, self.search)
        self.reports = Reports(registry, self.hosts, self.fan_out)
        self.unseen_repairs = UnseenRepairs(registry.layout, news)
        self.waits = Waits(registry, self.hosts)
        self._registry, self._news = registry, news
        self._version = version("longwatch")
        self._instance, self._started_at = new_id(), utc_now()

    def start_upkeep(self) -> None:
        """Start the service's background loops, once the sessions are recovered."""
        background, registry = self.background, self._registry
        background.start("patrol", registry.patrol, is_lasting=True)
        background.start("pauses", registry.pauses.keep_time, is_lasting=True)
        registry.pauses.request_save = background.start("pauses", registry.pauses.save).request
        background.part("pauses").describe = registry.pauses.describe
        background.start("memory", registry.enforce_memory_limit, is_lasting=True)
        background.start("trash", self.tidier.trash.keep_within_bounds)
        background.start("retention", Retention(registry, self.tidier).expire)
        background.start("worktrees", self._worktrees.free)
        background.start("config", self.projects.poll)
        background.part("config").describe = self.projects.describe
        background.start("unseen", self.sessions.unseen.save)
        background.start("snapshots", partial(move_old_snapshots, registry))
        background.start("landing", partial(self.lander.recover, background))
        background.start("reviews", self.reviews.load)
        background.start("landing", self.queue.load)
        background.start("forge", self.forge.load)
        self._dependents.start()
        self.unseen_repairs.start(background)
        self.search.start(background)

    async def _send(self, session_id: str, message: schemas.NewMessage) -> None:
        """A landing sends messages, and a message may ask for a landing."""
        await self.messages.send(session_id, message)

    async def _propose(self, session_id: str, request: LandRequest) -> Landed:
        return await self.forge.pulls.propose(session_id, request)

    def _make_pulls(self) -> "Pulls":
        from ..forges.access import Forges
        from .pulls.parts import Parts
        from .pulls.pulls import Pulls

        own = self.background, self.lander, self.messages, self.starter, self.tidier
        return Pulls(Parts(self._registry, *own, self._worktrees.free_now, Forges()))

    async def scorecard(self, session_id: str) -> scorecards.Scorecard:
        summary = await self.sessions.get_summary(session_id)
        return await in_thread(scorecards.of, self._registry.layout, summary)

    def ready(self) -> schemas.Ready:
        self._registry.check_open()
        digest = self.projects.config_digest
        return schemas.Ready(self._instance, digest, os.getpid(), API_LEVEL, agent_variables())

    @property
    def is_leaving(self) -> bool:
        return bool(self._registry.closing)

    def activity(self) -> schemas.Activity:
        live = self._registry.snapshots().values()
        states = Counter(snapshot.state for snapshot in live)
        return schemas.Activity(
            agents=sum(1 for snapshot in live if snapshot.pid),
            running=states["running"],
            waiting=states["waiting"],
            paused=self._registry.pauses.waiting,
            queued=sum(snapshot.queued for snapshot in live),
            memory_bytes=sum(snapshot.memory_bytes for snapshot in live),
            cpu_percent=round(sum(snapshot.cpu_percent for snapshot in live), 1),
        )

    async def status(self) -> schemas.Status:
        stored = await self.sessions.count()
        await self._registry.retry_damaged()
        await self._registry.agents.measure()
        to_land, held_up = self.queue.counts()
        return schemas.Status(
            to_land=to_land,
            held_up=held_up,
            version=self._version,
            pid=os.getpid(),
            instance=self._instance,
            started_at=self._started_at,
            state_dir=self.config.state_dir,
            config=str(self.config.path) if self.config.path else None,
            default_provider=self.config.default_provider,
            providers=list(self.config.providers),
            projects=list(self.config.projects),
            max_agents=self.config.pool.max_agents,
            counts=schemas.Counts(
                sessions=stored, failed=len(self._news.failed), **asdict(self.activity())
            ),
            usage=self._news.usage,
            repairs=list(self._news.repairs.copy()),
            unseen_repairs=await self.unseen_repairs.all(),
            faults=self._faults(),
            health=self.background.health(),
        )

    async def host_facts(self) -> HostFacts:
        config = self.config

        def installed() -> tuple[str, ...]:
            return tuple(name for name, known in config.providers.items() if find_command(known))

        return HostFacts(
            version=self._version,
            agents=await to_thread.run_sync(installed),
            default_agent=config.default_provider,
            projects={name: project.provider for name, project in config.projects.items()},
            slots=config.pool.max_agents,
            free_slots=self.free_slots,
            paused=self.paused_providers,
        )

    @property
    def paused_providers(self) -> tuple[str, ...]:
        """A new task for one of these would only wait."""
        pauses = self._registry.pauses
        is_spent = pauses.spending.wait(utc_now())
        return tuple(name for name in self.config.providers if is_spent or pauses.in_force(name))

    @property
    def free_slots(self) -> int:
        """Work counts from when it is accepted, though it asks for a slot only after its setup."""
        live = self._registry.snapshots().values()
        busy = sum(
            1 for s in live if (s.state != "idle" and not (s.paused or s.awaits)) or s.background
        )
        return max(0, self.config.pool.max_agents - busy)

    async def metrics(self) -> bytes:
        await self._registry.agents.measure()
        now = self.activity()
        gauges = Gauges(now.queued, now.agents, now.memory_bytes, now.waiting, len(self._faults()))
        return self._news.metrics.render(gauges)

    def listen(self, listener: Listener) -> None:
        """It is called with the id of a session of this host, as by `Hosts.watching`."""
        self._news.listeners.append(listener)

    def report(self, repair: Repair) -> None:
        """A transport has repaired something of its own. Any thread may call this."""
        self._news.repaired(repair)

    def _faults(self) -> dict[str, str]:
        return {key: live.fault for key, live in self._registry.snapshots().items() if live.fault}
