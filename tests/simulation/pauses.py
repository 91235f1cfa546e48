"""The promises about a provider that is at its usage limit. The times are the docs'."""

import math
from collections import defaultdict

from tests.simulation.world import EPOCH

FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 5, 1800
TRIAL_SECONDS = 60  # A trial that has learnt nothing by then may be joined by another.
UNDER_WAY_SECONDS = 0.5  # A message that is sent so soon after a limit was stored was on its way.
STORED_WITHIN = 1.0
DISK_RETRY_SECONDS = 2.0  # After a disk error, the next write of a pause can be this late.


class PausePromises:
    """Owns what each provider was sent and what it refused.

    A limit counts as known once the turn that met it is in a conversation. `pauses.json` is not
    read, so a daemon that forgets a pause cannot hide that.
    """

    def __init__(self, world, answer_to):
        self._world, self._answer_to = world, answer_to
        self._prompts, self._refused = defaultdict(list), defaultdict(list)
        self._spoke_at = defaultdict(lambda: -math.inf)
        self._crashes, self._resumes = [], []

    @property
    def _now(self):
        """The wall clock is a little ahead, and orders what happens in one instant."""
        return seconds(self._world.wall_time())

    def note_crash(self):
        self._crashes.append(self._now)

    def note_resume(self):
        self._resumes.append(self._now)

    def on_output(self, work):
        self._spoke_at[work.provider] = self._world.now

    def on_limit(self, work):
        self._refused[work.provider].append(work)

    def on_notice(self, provider):
        self._world.require(self._refused[provider], "a pause was told with no limit", provider)

    @property
    def longest_wait(self):
        """The wait for a limit with no known end doubles with each try that it refuses."""
        waits = [
            FIRST_WAIT_SECONDS * 2 ** (len(works) - 1)
            for works in self._refused.values()
            if works and self._spoke_at[works[-1].provider] < works[-1].ended_at
        ]
        return min(LONGEST_WAIT_SECONDS, max(waits, default=0))

    def on_sent(self, prompt):
        world, earlier = self._world, self._prompts[prompt.provider]
        if pause := self._known_pause(prompt.provider):
            since, until = pause
            resumes = sum(at >= since for at in self._resumes)
            world.require(resumes or self._now >= until, "a paused provider was sent work", prompt)
            # A trial is not stored, so a session that is opened again has only a turn under way.
            start = max(since + UNDER_WAY_SECONDS, world.now - TRIAL_SECONDS, world.last_disk_fault)
            start = max([start, *self._crashes[-1:]])
            trials = [other for other in earlier if other.at > start and other.is_unanswered]
            world.require(len(trials) <= resumes, "a pause had two trials at once", prompt, trials)
            world.tally("trials", prompt.id)
        earlier.append(prompt)

    def _known_pause(self, provider):
        """When the pause was last renewed and when its trial is due, if the daemon must know."""
        works, spoke_at = self._refused[provider], self._spoke_at[provider]
        if not works or spoke_at > works[-1].ended_at:
            return None
        answers = ((self._answer_to(work), work) for work in works)
        stored = [(seconds(a.ts), w) for a, w in answers if a and a.error_cause == "usage_limit"]
        for at, work in sorted(stored, key=lambda pair: -pair[0]):
            reset = (work.trouble.resets_at or 0) - EPOCH.timestamp()
            sent_at = work.prompts[0].at - UNDER_WAY_SECONDS
            # Work that was under way when another met the limit does not put the trial off.
            if reset > at or not any(sent_at <= other < at for other, _ in stored):
                is_known = spoke_at < work.ended_at and self._is_known(at)
                return (at, reset if reset > at else at + FIRST_WAIT_SECONDS) if is_known else None
        return None

    def _is_known(self, at):
        faults = [t - at for t in self._world.disk_faults]
        if crash := next((t for t in self._crashes if t >= at), None):
            is_unstored = any(-DISK_RETRY_SECONDS <= t <= STORED_WITHIN for t in faults)
            return crash > at + STORED_WITHIN and not is_unstored
        is_unread = any(abs(t) <= UNDER_WAY_SECONDS for t in faults)
        return self._world.now > at + UNDER_WAY_SECONDS and not is_unread


def seconds(moment):
    return (moment - EPOCH).total_seconds()
