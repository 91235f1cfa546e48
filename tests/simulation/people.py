"""Those who use the daemon. Each remembers what it was doing, and goes on with the next daemon."""

import contextlib
import itertools
import re
from datetime import timedelta
from functools import partial

import trio

from longwatch.supervisor.automation.notifications.targets import NotTakenError, Target
from longwatch.supervisor.automation.schedules.schemas import NewSchedule
from longwatch.supervisor.errors import (
    BadRequestError,
    ConflictError,
    DiskError,
    MissingError,
    UnavailableError,
)
from longwatch.supervisor.policy.callers import OWNER
from longwatch.supervisor.service import schemas
from longwatch.supervisor.service.history import feed
from tests.simulation.agents import MODELS
from tests.simulation.promises import REPEATED, Choices, Sent
from tests.simulation.protocols import PROTOCOLS
from tests.simulation.tries import COVERED

MAX_WAITING = 3  # A person sends no more while so many of their messages have not ended.


class Person:
    """Has one session. What was begun is repeated until the daemon answers, as our client does."""

    def __init__(self, world, promises, session, provider, cwd):
        self._world, self._promises, self._cwd = world, promises, cwd
        self.session, self._provider = session, provider
        self.is_done = False
        others = [name for name in PROTOCOLS if name != provider]
        self.fallback = world.random.choice(others) if world.chance(0.5) else None
        self._recover = world.random.choice([*COVERED, None])  # With None, the default holds.
        promises.choices[session] = Choices(provider, self.fallback, self._recover or "provider")
        self._keys = (f"{session}-{number}" for number in itertools.count())
        self._models, self._waiting = {MODELS[0]}, []
        self._in_hand, self._exists = self._create, False
        self._cursor, self._text, self._shown_at, self._requests = "0", "", [], []
        self._must_keep, self._may_have_lost_text = "", False
        self._is_held = False

    async def use(self, service, scheduler, booted):
        self._service, self._scheduler, self._booted = service, scheduler, booted
        async with trio.open_nursery() as nursery:
            if not self._exists:
                await self._finish_in_hand()
            nursery.start_soon(self._follow)
            while True:
                await self._finish_in_hand()
                await trio.sleep(self._world.pause(0.3))
                self._in_hand = self._choose()

    async def _finish_in_hand(self):
        while self._in_hand:
            if getattr(self._in_hand, "func", None) != self._send:
                await self._booted.wait()  # Meanwhile the API takes only messages and streams.
            with self._riding_through():
                await self._in_hand()
                self._in_hand = None
                return
            await trio.sleep(self._world.pause(0.2))

    @contextlib.contextmanager
    def _riding_through(self):
        try:
            yield
        except* (DiskError, UnavailableError):
            pass
        except* Exception:
            self._world.check_alive()  # What a dead daemon says as it unwinds reaches nobody.
            raise

    def _choose(self):
        world, dice = self._world, self._world.random.random()
        if self._requests:
            return partial(self._decide, *self._requests.pop(0), world.chance(0.6))
        if self._is_held and (self.is_done or world.chance(0.25)):
            return self._resume
        if self.is_done:
            return None
        if dice < 0.06:
            return partial(self._stop, world.chance(0.3))
        if dice < 0.12:
            return partial(self._set_model, world.random.choice(MODELS))
        if dice < 0.15:
            when = world.wall_time() + timedelta(seconds=1 + world.pause(1))
            return partial(self._schedule, next(self._keys), when, world.chance(0.4))
        if dice < 0.2:
            return self._type
        if dice < 0.21:
            return self._resume if world.chance(0.7) else self._resume_all
        if len(self._waiting) >= MAX_WAITING:
            return None
        key, steers = next(self._keys), dice < 0.45 and self._provider != "acp"
        until = schemas.NewUntil(command=world.random.choice(("true", f"<{key}-again>")), rounds=2)
        self._promises.sent[key] = Sent(self.session, world.now, steers, set(self._models))
        self._waiting.append(key)
        message = schemas.NewMessage(
            id=key,
            text=f"<{key}>",
            mode="steer" if steers else "queue",
            until=until if dice > 0.85 else None,
        )
        return partial(self._send, message)

    def _new_session(self):
        chosen = {"model": MODELS[0], "recover": self._recover, "fallback": self.fallback}
        settings = schemas.SettingsChange(**{name: v for name, v in chosen.items() if v})
        return {"provider": self._provider, "cwd": self._cwd, "settings": settings}

    async def _create(self):
        with contextlib.suppress(ConflictError):  # An earlier attempt has made it.
            request = schemas.NewSession(id=self.session, **self._new_session())
            await self._service.sessions.create_session(request)
        await self._service.sessions.get_session(self.session)
        self._exists = True

    async def _send(self, message):
        await self._service.messages.send(self.session, message)
        sent = self._promises.sent[message.id]
        sent.is_accepted, sent.accepted_by = True, self._world.wall_time()
        self._world.tally("messages", message.id)

    async def _resume(self):
        try:
            resumed = await self._service.messages.resume(self.session, schemas.ResumeRequest())
        except BaseException:  # One that got no answer may have had its effect.
            self._promises.pauses.note_resume()
            raise
        if resumed.released:
            self._world.tally("resumes", self.session)
        if resumed.hurried:
            self._promises.pauses.note_resume()
            self._world.tally("resumes of a pause", self.session)

    async def _resume_all(self):
        self._promises.pauses.note_resume()
        if self._service.messages.resume_all().hurried:
            self._world.tally("resumes of a pause")

    async def _type(self):
        await self._service.messages.expect_message(self.session)
        self._world.tally("typing", self.session)

    async def _stop(self, everything):
        self._in_hand = None  # A second stop would end the next message.
        self._world.tally("stops", self.session)
        is_confirmed = False
        self._promises.note_cause("stop", self.session)
        try:
            await self._service.messages.stop(self.session, schemas.StopRequest(all=everything))
            is_confirmed = not self._world.is_dead
        finally:
            self._promises.note_cause("stop", self.session)
            if not is_confirmed:  # With an error or no answer, it may have ended only the process.
                self._promises.note_cause("death", self.session)
        if everything:
            self._world.check_alive()
            self._promises.note_all_stopped(self.session)

    async def _set_model(self, model):
        for key in self._waiting:
            self._promises.sent[key].models.add(model)
        change = schemas.SessionChange(settings=schemas.SettingsChange(model=model))
        await self._service.sessions.change(self.session, change)
        self._models = {model}
        self._world.tally("settings", f"{self.session} {model}")

    async def _decide(self, approval_id, request, allows):
        allows = self._promises.tried.setdefault(request, allows)
        decision = schemas.NewDecision(decision="allow" if allows else "deny")
        with contextlib.suppress(ConflictError, MissingError):  # It is decided, or is over.
            await self._service.messages.decide(self.session, approval_id, decision)
            self._promises.decided[request] = allows
            self._world.tally("approvals", request)

    async def _schedule(self, name, when, is_apart):
        where = self._new_session() if is_apart else {"session": self.session}
        job = NewSchedule(text=f"<{name}>", at=when.isoformat(), tz="UTC", **where)
        with contextlib.suppress(BadRequestError):  # Its time has passed meanwhile.
            await self._scheduler.put(name, job, OWNER)
            self._promises.scheduled.append(name)
            self._world.tally("schedules", name)

    def plan_interval(self):
        async def create_with_interval():
            await self._create()
            job = NewSchedule(text=f"<{REPEATED}>", every=4, session=self.session)
            await self._scheduler.put(REPEATED, job, OWNER)

        self._in_hand = create_with_interval

    # The event stream

    def note_crash(self, *, is_power_cut):
        """Text that this daemon showed over a second ago must be on the disk by now."""
        world, shown_at, self._shown_at = self._world, self._shown_at, []
        old = [(at, text) for at, text in shown_at if at < world.now - 1]
        if old and not self._may_have_lost_text and world.last_disk_fault < old[0][0] - 1:
            self._must_keep = old[-1][1]
        self._may_have_lost_text |= is_power_cut and bool(self._text)

    async def _follow(self):
        while True:
            stream = self._service.history.follow(self.session, self._cursor, lambda items: [items])
            with self._riding_through():
                async with contextlib.aclosing(stream):
                    async for (items,) in stream:
                        self._world.check_alive()
                        for cursor, event in items:
                            self._cursor = str(cursor)
                            self._see(event)
            await trio.sleep(self._world.pause(0.1))

    def _see(self, event):
        if isinstance(event, feed.Text):
            self._text += event.text
            self._shown_at.append((self._world.now, self._text))
        elif isinstance(event, feed.MessageStored | feed.TurnStored):
            self._see_turn(event.turn)
        elif event.type == "approval_request":
            self._requests.append((event.approval_id, re.findall(r"deploy\w+", event.text)[0]))

    def _see_turn(self, turn):
        self._promises.shown[self.session].append(turn.id)
        if turn.outcome or turn.setback:
            self._is_held = bool(turn.setback and turn.setback.held)
        if turn.status and not turn.next_try:
            self._waiting = [key for key in self._waiting if key not in turn.work_ids]
        if turn.role == "assistant":
            is_same = self._may_have_lost_text or self._text == turn.text
            self._world.require(is_same, "the stream differs from the turn", self._text, turn)
            is_kept = turn.text.startswith(self._must_keep)
            self._world.require(is_kept, "a power cut cost over a second", self._must_keep, turn)
            self._text = self._must_keep = ""
            self._shown_at, self._may_have_lost_text = [], False


class Webhook(Target):
    """It is sometimes down, and sometimes takes a notice without saying so."""

    def __init__(self, world, promises):
        self._world, self._promises = world, promises

    async def send(self, notice):
        world = self._world
        world.step("notice", notice.turn_id)
        if world.chance(0.95) and notice.type != "waiting":
            self._take(notice)
            await trio.sleep(world.pause(0.01))
            if world.chance(0.97):
                return
        if notice.type != "waiting":
            raise NotTakenError("it is down")

    def _take(self, notice):
        world = self._world
        if notice.type == "paused":
            self._promises.pauses.on_notice(notice.provider)
            return world.tally("notices of a pause")
        world.require(notice.session, "notices may have been lost", notice)
        subject = notice.turn_id
        if notice.type == "landing":  # Only the last of these is of something that happens once.
            subject = "landed" if notice.stage == "landed" else notice.key
        key = self._promises.told.setdefault((notice.session, subject), notice.key)
        world.require(key == notice.key, "a notice came again under another key", notice)
        world.tally("notices")
