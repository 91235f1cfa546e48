"""Keeps work from starting while it is bound to fail or must not spend, and wakes it afterwards.

A usage limit belongs to the account, so it pauses every session of its provider. When it may be
over, the oldest work tries first, and the rest follow as soon as the model says anything.
"""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers import Window
from longwatch.store import ConversationTurn, Layout
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.journal import SessionEvent, key_of
from longwatch.store.records import as_moment, utc_now

from ..background.health import Description, Fault
from ..background.record_saver import RecordSaver
from ..config.keys import Limits
from ..wording import pause_facts
from ..wording.text import plural
from .alarm import Alarm
from .news import News
from .pause_records import FILE, Account, Accounts, Pause, Wait
from .pool import Pool
from .spending import Spending
from .states import NEVER

FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 5.0, 1800.0  # These are for a limit with no known end.
LONGEST_RESET = timedelta(days=8)  # No plan's window is longer, so a later time is not believed.
SAME_RESET = timedelta(minutes=10)
FORGOTTEN_AFTER = timedelta(hours=1)  # Nobody has wanted the provider since its pause ran out.
TRIAL_SECONDS = 60.0  # If the first session has learnt nothing by then, another tries too.
# The monotonic clock stands still while the machine sleeps, so the wall clock is looked at often.
LOOK_SECONDS, LOOK_DURING_TRIAL_SECONDS = 1.0, 0.1


class _Waiter(NamedTuple):
    message: Message
    wait: Wait
    is_attended: bool


class Pauses:
    """Owns `pauses.json`, today's spending, and the list of sessions that wait."""

    def __init__(
        self, layout: Layout, limits: Limits, pool: Pool, news: News, wake: Callable[[str], None]
    ) -> None:
        self.spending = Spending(limits)
        self.request_save: Callable[[], None] = lambda: None
        self._path, self._pool, self._news, self._wake = (
            layout.root / FILE.pattern,
            pool,
            news,
            wake,
        )
        self._accounts = Accounts()
        self._saver = RecordSaver(FILE, self._path, self._accounts)
        self._waiters: dict[str, _Waiter] = {}
        # By provider, these sessions were let through its pause at these monotonic times.
        self._trials: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._hurried: dict[str, str] = {}  # By session, this message's own wait was called off.
        self._untold: dict[str, SessionEvent] = {}
        self._told_day: datetime | None = None
        self._alarm = Alarm()

    def load(self) -> None:
        """It blocks, and must come before any session is opened."""
        if stored := FILE.recover(self._path, self._news.repaired):
            self._accounts.providers.update(stored.providers)
        for account in self._accounts.providers.values():
            if pause := account.pause:
                self._tell(pause.key, pause.session, pause, pause.since)
        self.spending.load(self._news.journal)

    async def save(self) -> None:
        """The pause is stored before it is told, so that the next daemon tells the same one."""
        untold = [*self._untold.values()]
        if self._accounts.providers:
            await self._saver.save()
        for event in untold:
            await to_thread.run_sync(self._news.journal.add_if_missing, event)
            self._untold.pop(event.key, None)
            self._news.feed.look()

    # Looking

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def in_force(self, provider: str) -> Pause | None:
        pause = self._pause_of(provider)
        return pause if pause and not pause.is_over(utc_now()) else None

    def windows_of(self, provider: str) -> tuple[Window, ...]:
        account, now = self._accounts.providers.get(provider, Account()), utc_now().timestamp()
        return tuple(window for window in account.windows if (window.resets_at or now) >= now)

    def describe(self) -> Description:
        now = utc_now()
        waits = [
            *filter(None, (*map(self.in_force, self._accounts.providers), self.spending.wait(now)))
        ]
        faults = [
            Fault(
                w.provider or "spending", w.reason, pause_facts.advice(w.cause), "warning", w.cause
            )
            for w in waits
        ]
        paused = (
            f"{plural(self.waiting, 'session')} paused"
            if self.waiting
            else "nothing waits" * bool(waits)
        )
        return ", ".join(filter(None, (paused, self.spending.describe(now)))), faults

    def _pause_of(self, provider: str) -> Pause | None:
        account = self._accounts.providers.get(provider)
        return account.pause if account else None

    # What sessions ask and tell

    def wait_of(
        self,
        session: str,
        provider: str,
        message: Message,
        *,
        is_attended: bool,
        is_handed_over: bool = False,
    ) -> Wait | None:
        """What keeps this message from starting. The session is woken when that changes."""
        now, before = utc_now(), self._waiters.pop(session, None)
        if wait := None if is_attended else self.spending.wait(now):
            self._tell_of_spending(session, wait)
        if not (wait or is_handed_over):  # A fallback need not sit out another's outage.
            wait = self._own_wait(session, provider, message, now)
        if not (wait := wait or self._limit_on(session, provider, now, is_new=not before)):
            return None
        self._end_trials_of(session)
        self._waiters[session] = _Waiter(message, wait, is_attended)
        if not before or before.wait != wait:
            self._alarm.ring()
        return wait

    def note_busy(self, session: str) -> None:
        """It has a turn, so it waits for nothing. That turn may be a trial."""
        self._waiters.pop(session, None)

    def forget(self, session: str) -> None:
        self._waiters.pop(session, None)
        self._hurried.pop(session, None)
        self._end_trials_of(session)

    def is_on_trial(self, session: str, provider: str) -> bool:
        return session in self._trials.get(provider, ())

    def note_limit(self, session: str, provider: str, turn: ConversationTurn) -> None:
        now, before = utc_now(), self._pause_of(provider)
        was_trial = self.is_on_trial(session, provider)
        is_reset = bool(turn.resets_at and now < turn.resets_at < now + LONGEST_RESET)
        if before and not (was_trial or is_reset or before.is_over(now)):
            return  # It was under way when another met the limit, and has nothing to add.
        tries = before.tries + was_trial if before else 0
        guess = timedelta(
            seconds=min(LONGEST_WAIT_SECONDS, FIRST_WAIT_SECONDS * 2 ** min(tries, 20))
        )
        # A limit with no reset may come and go by the minute, and is told at most once an hour.
        known_as = now.isoformat() if is_reset else f"{now:%F %H}"
        reset = turn.resets_at if is_reset else before.reset if before else None
        has_moved = before and before.reset and reset and abs(reset - before.reset) > SAME_RESET
        if has_moved:  # It is another limit, and the time that people were told no longer holds.
            before = None
        pause = Pause(
            reset=reset,
            cause="usage_limit",
            provider=provider,
            at=now,
            until=turn.resets_at if turn.resets_at and is_reset else now + guess,
            is_reset=is_reset,
            since=before.since if before else now,
            tries=tries,
            session=before.session if before else session,
            key=before.key if before else key_of("paused", provider, known_as),
        )
        if not before:
            self._tell(pause.key, session, pause, now)
        self._trials.pop(provider, None)
        self._set(provider, pause)
        for waiting in self._in_order():  # Each shows the new time, or turns to its fallback.
            self._wake(waiting)

    def recall_limit(self, session: str, provider: str, turn: ConversationTurn) -> None:
        """A session was opened whose last turn met a limit. A crash may have kept that unsaved."""
        account, now = self._accounts.providers.get(provider, Account()), utc_now()
        is_known = account.pause or (account.cleared_at and account.cleared_at > as_moment(turn.ts))
        if not is_known and turn.resets_at and turn.resets_at > now:
            self.note_limit(session, provider, turn)

    def note_answer(self, provider: str) -> None:
        """The model has spoken in a trial."""
        self._trials.pop(provider, None)
        self._set(provider, None)
        self.note_windows(
            provider, tuple(w for w in self.windows_of(provider) if w.used_percent < 100)
        )
        for session in self._in_order():
            _, wait, is_attended = self._waiters[session]
            if wait.cause == "usage_limit":
                if wait.provider == provider:  # The line forms in the order of the work.
                    self._pool.acquire(session, is_attended=is_attended)
                self._wake(session)

    def note_windows(self, provider: str, windows: tuple[Window, ...]) -> None:
        self._accounts.providers.setdefault(provider, Account()).windows = windows
        self.request_save()

    def hurry(self, session: str | None = None) -> int:
        """Try at once, for one session or for all. It returns how many that concerns."""
        now = utc_now()
        wanted = [key for key in self._in_order() if session in (None, key)]
        hurried = [key for key in wanted if self._waiters[key].wait.cause != "daily_limit"]
        providers = sorted({self._waiters[key].wait.provider for key in hurried})
        for provider in providers if session else [*self._accounts.providers]:
            if pause := self._pause_of(provider):
                self._set(provider, replace(pause, until=min(now, pause.until), is_reset=False))
                if session:
                    self._trials[provider][session] = trio.current_time()
        for key in hurried:
            self._hurried[key] = self._waiters[key].message.id
            self._wake(key)
        return len(hurried)

    def _own_wait(
        self, session: str, provider: str, message: Message, now: datetime
    ) -> Wait | None:
        planned = message.recovery
        if not (planned and planned.not_before) or self._hurried.get(session) == message.id:
            return None
        wait = Wait(cause=planned.cause, provider=provider, at=message.at, until=planned.not_before)
        return None if wait.is_over(now) else wait

    def _limit_on(self, session: str, provider: str, now: datetime, *, is_new: bool) -> Wait | None:
        if not (pause := self._pause_of(provider)) or self.is_on_trial(session, provider):
            return None
        is_unwanted = pause.is_over(now) and is_new and self._pool.is_open
        if not is_unwanted or self._trials[provider] or self._behind(provider):
            return pause
        if now - pause.until > FORGOTTEN_AFTER:
            self._set(provider, None)
        else:
            self._trials[provider][session] = trio.current_time()
            self._alarm.ring()
        return None

    def _set(self, provider: str, pause: Pause | None) -> None:
        account = self._accounts.providers.setdefault(provider, Account())
        account.pause, account.cleared_at = pause, account.cleared_at if pause else utc_now()
        self.request_save()
        self._alarm.ring()

    def _end_trials_of(self, session: str) -> None:
        for trials in self._trials.values():
            if trials.pop(session, None) is not None:
                self._alarm.ring()

    def _in_order(self) -> list[str]:
        return sorted(self._waiters, key=lambda session: self._waiters[session].message.asked_at)

    def _behind(self, provider: str) -> bool:
        return any(waiter.wait is self._pause_of(provider) for waiter in self._waiters.values())

    # Time

    async def keep_time(self) -> None:
        """With nobody waiting, it does not wake at all."""
        while True:
            self._wake_those_due(utc_now())
            waits = [waiter.wait for waiter in self._waiters.values()]
            on_trial = [session for trials in self._trials.values() for session in trials]
            for session in on_trial:  # Text alone does not wake a session.
                self._wake(session)
            if on_trial or not waits:
                look = LOOK_DURING_TRIAL_SECONDS if on_trial else NEVER
                await self._alarm.wait(trio.current_time() + look)
            else:
                await self._rest(max(w.at for w in waits), min(w.until for w in waits))

    async def _rest(self, start: datetime, end: datetime) -> None:
        """Until the wall clock leaves this span, or something changes."""
        while True:
            left = (end - utc_now()).total_seconds()
            look = left if 0 < left < LOOK_SECONDS else LOOK_SECONDS
            has_rung = await self._alarm.wait(trio.current_time() + look)
            if has_rung or not start <= utc_now() < end:
                return

    def _wake_those_due(self, now: datetime) -> None:
        due = {key: each.wait for key, each in self._waiters.items() if each.wait.is_over(now)}
        limited = {wait.provider for wait in due.values() if wait.cause == "usage_limit"}
        for provider in sorted(limited):
            self._begin_trial(provider, now)
        for session, wait in due.items():
            if wait.cause != "usage_limit":
                self._wake(session)

    def _begin_trial(self, provider: str, now: datetime) -> None:
        trials, pause = self._trials[provider], self._pause_of(provider)
        is_under_way = any(trio.current_time() - at < TRIAL_SECONDS for at in trials.values())
        if not pause or not pause.is_over(now) or is_under_way:
            return
        for session in self._in_order():
            wait = self._waiters[session].wait
            if (wait.cause, wait.provider) == ("usage_limit", provider) and session not in trials:
                trials[session] = trio.current_time()
                return

    # The one notice

    def _tell_of_spending(self, session: str, wait: Wait) -> None:
        if self._told_day != wait.at:
            self._told_day = wait.at
            self._tell(key_of("paused", wait.at.isoformat()), session, wait, utc_now())
            self.request_save()

    def _tell(self, key: str, session: str, wait: Wait, at: datetime) -> None:
        self._untold[key] = SessionEvent(
            type="paused",
            key=key,
            at=at,
            session=session,
            provider=wait.provider,
            cause=wait.cause,
            until=wait.until if wait.is_reset else None,
        )
