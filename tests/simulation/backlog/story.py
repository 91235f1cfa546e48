"""One seed's backlog: tasks land through the merge queue, or through pull requests on a forge.

git is real, and the daemon may die before any run of it. Walls are left out.
"""

import os
from datetime import datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx2
import trio

from longwatch.supervisor.errors import CannotConfineError, MissingError
from longwatch.supervisor.forges import link
from longwatch.supervisor.processes import editable_installs, tree
from longwatch.supervisor.service.review import reviewers
from longwatch.supervisor.sessions import confinement, schema_check
from tests.simulation.backlog import project
from tests.simulation.backlog.people import Team, User
from tests.simulation.backlog.project import Repository, Task
from tests.simulation.backlog.witness import Witness
from tests.simulation.protocols import PROTOCOLS
from tests.simulation.story import Story, write_config
from tests.support import fake_github

MOST_CRASHES, USUAL_STEPS, REST_WITHIN_SECONDS = 100, 120, 900
_AsyncClient = httpx2.AsyncClient


def _have_no_walls(*_):
    raise CannotConfineError("they are not simulated")


class BacklogStory(Story):
    def _set_the_scene(self, scratch):
        world, root = self.world, Path(scratch, "user")
        os.environ.clear()
        os.environ.update(PATH=os.defpath, HOME=str(root), TMPDIR=scratch)
        self._install_seams()
        checkout = Repository.make(world, root)
        settings = {"cwd": checkout.path, "check": "check", "approvals": "allow", "recover": "all"}
        lines = [f'projects.app.{key} = "{value}"' for key, value in settings.items()]
        lines += ["projects.app.worktree = true"]
        cast = self._cast_a_team if world.chance(0.4) else self._cast_a_user
        tasks, main = cast(checkout, lines)
        self._config = write_config(scratch, world.random.randint(1, 3), lines)
        self._promises = Witness(world, f"{self._config.state_dir}/sessions", tasks, main)
        self._providers, self._table.passes = [*PROTOCOLS], project.passes
        self._usual_steps, self._rest_within = USUAL_STEPS, REST_WITHIN_SECONDS

    def _install_seams(self):
        world = self.world
        confinement.is_wanted = lambda *_: False
        reviewers.confinement = SimpleNamespace(settled=_have_no_walls)
        editable_installs.redirection = lambda *_: {}
        schema_check._problems = lambda _: ""  # It is a child process, and the verdicts all fit.
        tree.members_of = lambda marks: dict.fromkeys(marks, ())
        trio.from_thread.run_sync = lambda function, *arguments: function(*arguments)
        trio.from_thread.check_cancelled = world.check_alive
        link.datetime = SimpleNamespace(now=world.wall_time, fromtimestamp=datetime.fromtimestamp)
        fake_github.datetime = link.datetime

    def _some(self, *flaws):
        return tuple(flaw for flaw in flaws if self.world.chance(0.4))

    def _cast_a_user(self, checkout, _config):
        world, tasks = self.world, {}
        sides = ["left", "right"] * world.chance(0.4)
        for name in "abc":
            provider, reviewer = world.random.choices([*PROTOCOLS], k=2)
            task = Task(name, provider, shares=world.chance(0.6), flaws=self._some("untested"))
            task.side = sides.pop() if sides else ""
            task.needs = () if task.side else tuple(n for n in tasks if world.chance(0.5))
            if world.chance(0.5):
                task.reviewer, task.flaws = reviewer, task.flaws + self._some("sloppy")
            tasks[name] = task
        self._people = [User(world, checkout, tasks.values())]
        return tasks, checkout

    def _cast_a_team(self, checkout, config):
        world, root = self.world, checkout.path.parent
        provider, flaws = world.random.choice([*PROTOCOLS]), ("untested", "flaky", "unpolished")
        tasks = [
            Task(n, provider, shares=world.chance(0.7), flaws=self._some(*flaws)) for n in "ab"
        ]
        self._people = [team := Team(world, main := Repository(world, root / "forge.git"), tasks)]
        (
            checkout.git("remote", "add", "origin", str(main.path)),
            checkout.git("push", "origin", "main"),
        )
        (token := root / "token").touch(0o600), token.write_text(team.forge.token)
        forge = {"url": team.forge.url, "repo": team.forge.repo, "token_file": token}
        forge |= {"label": "longwatch", "poll_interval": "2s"}
        config += [f'projects.app.forge.{key} = "{value}"' for key, value in forge.items()]
        config += ["projects.app.forge.merge = true", f'projects.app.provider = "{provider}"']
        httpx2.AsyncClient = partial(_AsyncClient, transport=httpx2.MockTransport(team.answer))
        team.label_the_issues()
        return {f"app-issue-{number}": task for number, task in enumerate(tasks, 1)}, main

    @property
    def _has_had_enough(self):
        """A crash with no work left would prove little."""
        witness = self._promises
        return self.crashes >= MOST_CRASHES or len(witness.landed) == len(witness.tasks)

    def _start_upkeep(self, service):
        self._service, background = service, service.background
        background.start("landing", partial(service.lander.recover, background))
        background.start("reviews", service.reviews.load)
        background.start("landing", service.queue.load)
        background.start("forge", service.forge.load)
        service._dependents.start()

    async def _owed(self, registry, _scheduler):
        """A task may be given up only for deaths, and must then say so."""
        witness, owed, self._given_up = self._promises, [], []
        witness.check()
        for session, task in witness.tasks.items():
            try:
                summary = await self._service.sessions.get_summary(session)
            except MissingError:
                owed.append(f"the start of {session}")
                continue
            if task.name in witness.landed:
                is_told = summary.stage == "landed" and (session, "landed") in witness.told
                owed += [summary] * (not is_told)
            elif (summary.stage == "failed" and witness.may_give_up(session)) or (
                summary.stage == "blocked" and {*task.needs} & {*self._given_up}
            ):
                self._given_up.append(task.name)
            else:
                owed.append(summary)
        snapshots = registry.snapshots().items()
        return owed + [
            key for key, now in snapshots if now.state != "idle" and key not in self._given_up
        ]

    def _count_the_work(self):
        self._people[0].judge()
        self.world.counts["tasks given up"] += len(self._given_up)
        self.world.counts["tasks with dependencies"] += sum(
            bool(task.needs) for task in self._promises.tasks.values()
        )
