"""Time, chance, and the faults that they bring. Everything here outlives the simulated daemon."""

import errno
import hashlib
import heapq
import itertools
import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import trio
from trio.testing import MockClock

from longwatch.supervisor.sessions.alarm import Alarm

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)


class Killed(BaseException):
    """It unwinds a daemon that is dead, and whose clean-up must therefore have no effect."""


class BrokenPromiseError(Exception):
    """Its first argument names the promise, and the rest are the evidence."""


class World:
    """Owns the one source of chance, the clock, and the count of the daemon's steps.

    A step is one change that the daemon makes to the disk or to a process. A fault is set to
    strike at a step, so it can fall between any two of them.
    """

    def __init__(self, seed, *, verbose=False):
        self.random = random.Random(seed)
        self.counts = Counter()
        self.digest = hashlib.sha256()  # Two runs that did the same have the same digest.
        self.is_dead = True
        self.broken = None
        self.disk_faults_left, self.disk_faults = 0, []  # The list has their times.
        self.verbose = verbose
        self._clock = MockClock(autojump_threshold=0)
        self._timers, self._order, self._ticks = [], itertools.count(), itertools.count()
        self._steps, self._fuses = 0, {}
        self._life, self._alarm = None, None

    # Time

    @property
    def now(self):
        return self._clock.current_time()

    def wall_time(self, _zone=None):
        return EPOCH + timedelta(seconds=self.now, microseconds=next(self._ticks))

    @property
    def git_date(self):
        return f"{int(EPOCH.timestamp() + self.now)} +0000"

    def pause(self, usual):
        """Mostly near the usual length, and now and then ten times that."""
        return usual * self.random.random() * (20 if self.chance(0.05) else 2)

    def chance(self, share):
        return self.random.random() < share

    def after(self, seconds, action):
        timer = self.now + seconds, next(self._order), action
        heapq.heappush(self._timers, timer)
        if self._alarm and self._timers[0] is timer:
            self._alarm.ring()

    def pass_time(self, seconds):
        """This is for while there is no daemon."""
        end = self.now + seconds
        while self._timers and self._timers[0][0] <= end:
            self._clock.jump(max(0, self._timers[0][0] - self.now))
            heapq.heappop(self._timers)[2]()
        self._clock.jump(max(0, end - self.now))

    async def _keep_time(self):
        while True:
            while self._timers and self._timers[0][0] <= self.now:
                heapq.heappop(self._timers)[2]()
            await self._alarm.wait(self._timers[0][0] if self._timers else math.inf)

    async def in_a_thread(self, function, *arguments, **_options):
        """Other tasks run before it, or after it. As in trio, it cannot be cancelled once begun."""
        await trio.lowlevel.checkpoint_if_cancelled()
        is_late = self.chance(0.5)
        if is_late:
            await self._wait_for_thread()
        try:
            self.check_alive()
            return function(*arguments)
        finally:
            if not is_late:
                await self._wait_for_thread()

    async def _wait_for_thread(self):
        if self.chance(0.85):
            return await trio.lowlevel.cancel_shielded_checkpoint()
        with trio.CancelScope(shield=True):
            await trio.sleep(self.pause(0.003))

    # The daemon's life

    def live(self, daemon):
        """Run `daemon(nursery)` until it returns or is killed."""

        async def main():
            self._alarm = Alarm()
            async with trio.open_nursery() as nursery:
                self._life = nursery.cancel_scope
                nursery.start_soon(self._keep_time)
                await daemon(nursery)
                self.kill_daemon()

        self.is_dead = False
        try:
            trio.run(main, clock=self._clock)
        except* Killed:
            pass
        finally:
            self._life, self._alarm, self._fuses = None, None, {}
        if self.broken:
            raise self.broken

    def kill_daemon(self):
        self.is_dead = True
        if self._life:
            self._life.cancel()

    def check_alive(self):
        if self.is_dead:
            raise Killed

    def require(self, holds, promise, *evidence):
        """The daemon would catch an error and go on, so it is killed, and `live` raises."""
        if not holds:
            self.broken = self.broken or BrokenPromiseError(promise, *evidence)
            self.kill_daemon()

    # Steps and faults

    def strike_in(self, steps, fault):
        self._fuses.setdefault(self._steps + 1 + int(steps), []).append(fault)

    def step(self, name, subject=""):
        self.check_alive()
        self._steps += 1
        for fault in self._fuses.pop(self._steps, ()):
            fault()
        self.check_alive()
        self.note(name, subject)

    @property
    def last_disk_fault(self):
        return self.disk_faults[-1] if self.disk_faults else -math.inf

    def disk_fault(self):
        """The error that the present step is to fail with, if any."""
        if not (self.disk_faults_left and self.chance(0.6)):
            return None
        self.disk_faults_left -= 1
        self.disk_faults.append(self.now)
        self.tally("disk errors")
        code = self.random.choice((errno.ENOSPC, errno.EIO))
        return OSError(code, errno.errorcode[code])

    def tally(self, what, subject=""):
        self.counts[what] += 1
        self.note(what, subject)

    def note(self, what, subject=""):
        self.digest.update(what.encode())
        if self.verbose:
            print(f"{self.now:10.4f} {what} {subject}")
