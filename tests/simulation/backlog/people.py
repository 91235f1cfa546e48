"""The user who gives a backlog and commits meanwhile, and the team on a forge."""

import contextlib
import subprocess
from collections import Counter

import httpx2
import trio

from longwatch.supervisor.errors import DiskError, UnavailableError
from longwatch.supervisor.policy.callers import OWNER
from longwatch.supervisor.service import schemas
from longwatch.supervisor.service.messages.starter import StartRequest
from tests.supervisor.forges.worlds import OnGitHub
from tests.support.fake_github import Hub, Request

ROUNDS = 20


class User:
    """What was begun is repeated until the daemon answers, as our client does."""

    is_done = False

    def __init__(self, world, checkout, tasks):
        self._world, self._checkout, self._to_give = world, checkout, [*tasks]
        self._to_commit, self._notes = world.random.randint(0, 2), []

    def note_crash(self, *, is_power_cut):
        pass

    async def use(self, service, _scheduler, booted):
        await booted.wait()
        while self._to_give:
            try:
                await service.starter.start(self._request(self._to_give[0]), OWNER)
                self._to_give.pop(0)
            except* (DiskError, UnavailableError):
                await trio.sleep(self._world.pause(0.2))
            except* Exception:
                self._world.check_alive()
                raise
        while len(self._notes) < self._to_commit and not self.is_done:
            await trio.sleep(self._world.pause(0.5))
            self._commit(f"note-{len(self._notes)}")

    def _request(self, task):
        settings = schemas.SettingsChange(**{"review": task.reviewer} if task.reviewer else {})
        session = schemas.NewSession(
            id=task.name, project="app", provider=task.provider, after=task.needs, settings=settings
        )
        until = schemas.NewUntil(rounds=ROUNDS)
        message = schemas.NewMessage(id="task", text=f"Do {task.name}.", land=True, until=until)
        return StartRequest(session=session, message=message)

    def _commit(self, name):
        (self._checkout.path / name).write_text(name)
        with contextlib.suppress(subprocess.CalledProcessError):  # A landing has git's lock.
            self._checkout.git("add", name), self._checkout.git("commit", "-m", name, "--", name)
            self._notes.append(name)

    def judge(self):
        changed = [line for line in self._checkout.git("status", "-s") if "note-" not in line]
        self._world.require(not changed, "the user's checkout was changed", changed)
        lost = {*self._notes} - {*self._checkout.names_in("main")}
        self._world.require(not lost, "a commit of the user's was lost", lost)


class Team:
    """It labels issues, runs the CI and reviews. Its forge is at times down, or loses an answer."""

    is_done = False

    def __init__(self, world, repository, tasks):
        self._world, self._repository, self._tasks = world, repository, tasks
        self._hub = Hub(repository.path, "http://127.0.0.1:1", is_strict=False)
        self.forge = OnGitHub(self._hub)
        self._reviewed, self._approved = set(), set()

    def label_the_issues(self):
        for task in self._tasks:
            self.forge.label(self.forge.open_issue(f"Do {task.name}."))

    def note_crash(self, *, is_power_cut):
        pass

    async def use(self, *_):
        while True:
            await trio.sleep(self._world.pause(1))
            self._world.check_alive()
            for pull in self._hub.pulls():
                if pull["state"] == "open" and pull["head"]["sha"] not in self._reviewed:
                    self._look_at(pull["number"], pull["head"]["sha"])

    def _look_at(self, number, head):
        self._reviewed.add(head)
        self._world.tally("pushes")
        self._world.require(self._repository.is_green_at(head), "a push is red", head)
        flaws = {name.partition("-")[0] for name in self._repository.names_in(head)}
        self.forge.report(head, "failure" if "flaky" in flaws else "success")
        if "flaky" in flaws:
            self._world.tally("red CIs")
        elif "unpolished" in flaws:
            self.forge.review(number, "reject", "Polish it.")
            self._world.tally("requests for changes")
        else:
            self.forge.review(number, "approve")
            self._approved.add(head)

    async def answer(self, request):
        world, is_a_change = self._world, request.method != "GET"
        world.step("forge", f"{request.method} {request.url.path}")
        if not self.is_done and world.chance(0.01):
            return httpx2.Response(502)
        target = request.url.raw_path.decode()
        self._hub.git_environment |= dict.fromkeys(
            ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), world.git_date
        )
        status, body, headers = Request(
            self._hub, request.method, target, request.headers, request.content
        ).answer()
        if is_a_change:
            world.step("the forge's answer")
        if is_a_change and not self.is_done and world.chance(0.15):
            world.tally("answers that the forge lost")
            raise httpx2.ReadError("the link was cut")
        await trio.sleep(world.pause(0.02))
        return httpx2.Response(status, content=body, headers=headers)

    def judge(self):
        require, pulls = self._world.require, self.forge.pulls()
        require(not self._hub.faults, "the forge was misused", self._hub.faults)
        branches = Counter(pull["branch"] for pull in pulls)
        require(max(branches.values(), default=1) == 1, "an issue has two pull requests", pulls)
        for pull in pulls:
            is_allowed = pull["state"] != "merged" or pull["head"] in self._approved
            require(is_allowed, "a commit was merged that nobody approved", pull)
            self._world.tally("pull requests")
        for number in self._hub.issues:
            comments = self.forge.comments(number)
            require(len({*comments}) == len(comments), "a comment was posted twice", comments)
