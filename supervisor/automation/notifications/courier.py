"""Delivers to one target, at least once, along a stored cursor.

A notice is stored as "in hand", then sent, and then the cursor moves. A program gets the notice in
hand again until it takes it. For a person it is put back after a failure, since by then it may
belong in a summary.
"""

import contextlib
import errno
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import structlog
import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import Repair
from longwatch.store.errors import StoreError
from longwatch.store.journal import SessionEvent, key_of
from longwatch.store.record_file import set_aside
from longwatch.store.records import utc_now

from ...background.health import Fault
from ...background.record_saver import RecordSaver
from ...background.retried_task import LONGEST_RETRY_SECONDS, RetriedTask
from ...config.notify_settings import NotifySettings
from ...errors import GoneError, LongwatchError, TargetError, TargetRefusedError, UnavailableError
from ...service.service import Service
from ...wording.text import plural
from . import backlog, composer, daily_report, notices, records
from .backlog import Backlog
from .notices import Notice
from .records import InHand, Record, SetAside
from .targets import NotTakenError, Target, TargetGoneError, recover_within, send_within

LATE = timedelta(minutes=2)  # Notices that are this old make a backlog, as after a sleep.
MAX_BURST = 10  # A person gets up to so many one by one.
TRIES_BEFORE_REFUSAL_COUNTS = 3
FAILURES_BEFORE_SLOWING = 30  # This is about a quarter of an hour.
BLOCKING_FOR = timedelta(hours=1)  # After this, any failure may be the fault of the notice.
MAX_ASIDE = 100
FIRST_ASIDE_SECONDS, LONGEST_ASIDE_SECONDS = 2.0, 600.0
KEEP_OVERTAKEN, KEEP_ASIDE = timedelta(hours=1), timedelta(days=7)
BACKLOG_PAUSE_SECONDS = 0.2  # A target that has just come back may have a rate limit.
CLOCK_SECONDS = 60.0  # A timer stands still while a laptop sleeps, so the clock is read this often.
# When the daemon leaves. With the time for ending agents, this is within systemd's limit.
DRAIN_SECONDS, DRAIN_FAILING_SECONDS, COUNT_SECONDS, POLL_SECONDS = 8.0, 2.0, 0.5, 0.02

log = structlog.get_logger()


class Courier:
    """Owns one target's record and its retries."""

    def __init__(self, service: Service, name: str, path: Path, nursery: trio.Nursery) -> None:
        self._service, self._name, self._path = service, name, path
        self._settings: NotifySettings = service.config.notify[name]
        self._record = Record(cursor=service.feed.end)
        self._file: RecordSaver[Record]  # It is set by `load`.
        part = service.background.part("notify")
        self._remedy = f"run `longwatch notify test {name}`"
        self._task = RetriedTask(nursery, part, name, self._work, remedy=self._remedy)
        self._scrubber = RetriedTask(nursery, part, name, self._save)
        self._target: Target | None = None
        self._is_behind = True  # What is found after a boot or a failure is a backlog.
        self._failures, self._tried_at, self._not_before = 0, 0.0, 0.0
        self._aside_due, self._aside_pause, self._aside_fault = 0.0, FIRST_ASIDE_SECONDS, ""
        self._working: trio.CancelScope | None = None
        self._is_held = False  # The daemon is leaving, so no further notice is begun.
        self._gone = ""  # This is why nothing is sent until the next boot.

    async def load(self) -> None:
        """A new target starts at the journal's present end, which is stored before any event."""
        try:
            self._record = await to_thread.run_sync(records.FILE.read, self._path)
        except FileNotFoundError:
            pass
        except (StoreError, OSError) as error:
            with contextlib.suppress(OSError):
                await to_thread.run_sync(set_aside, self._path)
            self._note_gap("the record of what was sent is damaged", f"went on from now ({error})")
        last = min(self._record.reported_at or utc_now(), utc_now())
        self._record.reported_at = last if self._settings.report_at else None
        self._file = RecordSaver(records.FILE, self._path, self._record)
        for stored in (self._record.in_hand, *self._record.aside):
            if stored and stored.notice.session:  # A kill may have come just after the removal.
                stored.notice = self._after_removal(stored.notice, stored.notice.session)
        try:
            await self._save()
        except OSError as error:  # The first run tries again, and so does each event.
            self._task.note_fault(error)
            self._service.feed.journal.preconditions.append(self._make_sure_of_a_record)

    def _make_sure_of_a_record(self) -> None:
        """It blocks. With no record, the next daemon would start the target after what it is owed.

        Only a disk that is full or failing raises. The journal is on it too, and waits for it
        anyway, whereas a fault of this one file must not stop every session.
        """
        try:
            self._file.make_sure_of_one()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
                raise

    def start(self, target: Target) -> None:
        self._target = target
        self._task.request()

    def wake(self) -> None:
        """New events do not make a target that fails be tried much more often."""
        has_rested = trio.current_time() - self._tried_at > LONGEST_RETRY_SECONDS
        if self._target and (has_rested or not self._task.fault):
            self._task.request()

    def forget_text(self, session: str) -> None:
        """A removed session's notices are still sent, but its text is kept nowhere."""
        for stored in (self._record.in_hand, *self._record.aside):
            if stored and (bare := self._after_removal(stored.notice, session)) != stored.notice:
                stored.notice = bare
                self._scrubber.request()

    def _after_removal(self, notice: Notice, session: str) -> Notice:
        is_gone = notice.session == session and self._service.hosts.session(session).is_removed
        return notices.without_text(notice) if is_gone else notice

    @property
    def is_failing(self) -> bool:
        return bool(self._task.fault or self.faults())

    def faults(self) -> list[Fault]:
        """Those that are not its task's."""
        if self._gone:
            return [Fault(self._name, self._gone, self._remedy)]
        if not (aside := self._record.aside):
            return []
        why = self._aside_fault and f" ({self._aside_fault})"
        text = f"{plural(len(aside), 'refused notice')} will be tried again{why}"
        return [Fault(self._name, text, self._remedy)]

    async def finish_in_hand(self) -> None:
        """The next daemon sends the rest, and would send this again if it were cut short."""
        self._is_held = True
        await self._stop_when(lambda: not self._working)

    async def drain(self) -> str:
        """Send all that is owed, for a limited time. It returns a sentence on what is left."""
        if not self._target:
            return ""

        def is_done() -> bool:
            has_more = self._record.gap or self._record.cursor != self._service.feed.end
            has_more = has_more and not self._gone
            if has_more and not self._working:
                self.wake()
            return not (has_more or self._working)

        self._is_held = False
        self._task.request()
        await self._stop_when(is_done)
        why = self._gone or self._task.fault or self._aside_fault or "the time for sending ran out"
        if (count := await self._count_owed(self._target)) == 0:
            return ""
        left = plural(count, "notice") if count else "any notices"
        return f"notify.{self._name}: {left} left for the next start ({why})"

    async def _stop_when(self, is_done: Callable[[], bool]) -> None:
        began = trio.current_time()
        while not is_done():
            is_failing = self._task.fault or self._may_refuse_everything
            if trio.current_time() - began > (
                DRAIN_FAILING_SECONDS if is_failing else DRAIN_SECONDS
            ):
                break
            await trio.sleep(POLL_SECONDS)
        self._is_held = True
        if self._working:
            self._working.cancel()

    async def _count_owed(self, target: Target) -> int | None:
        """It is None if that cannot be found out quickly."""
        record = self._record
        with trio.move_on_after(COUNT_SECONDS):
            with contextlib.suppress(LongwatchError, TargetError, OSError):
                count = len(record.aside) + bool(record.gap)
                if record.cursor != self._service.feed.end:
                    count += (await self._read_backlog(target, whole=True)).counts.total()
                return count
        return None

    async def _work(self) -> float | None:
        await trio.sleep_until(self._not_before)
        if not (self._is_held or self._gone):
            try:
                with trio.CancelScope() as self._working:
                    return await self._send_all()
            finally:
                self._working = None
        return None

    async def _send_all(self) -> float | None:
        assert self._target
        self._tried_at = trio.current_time()
        if self._may_refuse_everything and not self._failures:
            self._aside_due = 0.0  # If it is back, the earlier notices go first.
        try:
            await self._target.prepare()
            await self._retry_aside(self._target)
            await self._finish_in_hand(self._target)
            while not self._is_held and await self._send_next(self._target):
                await self._retry_aside(self._target)
            await self._report_if_due(self._target)
        except UnavailableError:  # The daemon is leaving, and the next one goes on.
            return LONGEST_RETRY_SECONDS
        except TargetGoneError as error:
            self._gone = f"{error}; nothing is sent until you {error.remedy}, and restart"
            log.error("notify target is gone", name=self._name, error=str(error))
            return None
        except TargetError as error:
            self._failures, self._is_behind = self._failures + 1, True
            if isinstance(error, NotTakenError):
                self._not_before = trio.current_time() + error.retry_after
            if self._failures > FAILURES_BEFORE_SLOWING:
                raise TargetRefusedError(str(error)) from None
            raise
        self._failures, self._is_behind = 0, False
        waits = [self._aside_due - trio.current_time()] * bool(self._record.aside)
        if last := self._record.reported_at:
            left = daily_report.due_after(self._settings, last) - utc_now()
            waits.append(min(CLOCK_SECONDS, left.total_seconds()))
        return max(0.0, min(waits)) if waits else None

    async def _report_if_due(self, target: Target) -> None:
        last = self._record.reported_at
        if last and not self._is_held and daily_report.due_after(self._settings, last) <= utc_now():
            notice = await daily_report.compose(self._service, self._settings, last)
            await self._deliver(target, InHand(notice, utc_now()))

    @property
    def _may_refuse_everything(self) -> bool:
        return any(not refused.overtaken_at for refused in self._record.aside)

    async def _finish_in_hand(self, target: Target) -> None:
        if not (in_hand := self._record.in_hand):
            return
        if await recover_within(target, in_hand.notice, in_hand.since, self._settings.timeout):
            await self._put_down(in_hand)
        elif target.is_read_by_people or in_hand.notice.type == "report":
            self._record.in_hand = None
        elif await self._is_stale(in_hand.notice):
            await self._put_down(in_hand)
        else:
            await self._deliver(target, in_hand)

    async def _send_next(self, target: Target) -> bool:
        """Returns whether there may be more."""
        record = self._record
        if record.gap:
            await self._deliver(target, InHand(record.gap, utc_now()))
            return True
        try:
            owed = await self._read_backlog(target, whole=target.is_read_by_people)
        except GoneError:
            self._note_gap("their events are no longer kept", "went on from the oldest kept")
            record.cursor = "0"
            return True
        if not owed.first:
            record.cursor, record.ahead = owed.end, []
            await self._save()
            return self._service.feed.end not in (owed.end, "0")
        cursor, event = owed.first
        if not self._needs_summary(owed, event):
            notice = await self._compose(event)
        elif target.takes_decisions and owed.waiting:
            notice, cursor = await self._compose(next(iter(owed.waiting.values()))), ""
        else:
            notice, cursor = await self._summarize(owed, event), owed.end
        await self._deliver(target, InHand(notice, utc_now(), cursor))
        if not target.is_read_by_people and utc_now() - event.at > LATE:
            await trio.sleep(BACKLOG_PAUSE_SECONDS)
        return True

    async def _read_backlog(self, target: Target, *, whole: bool) -> Backlog:
        cursor, ahead = self._record.cursor, self._record.ahead
        return await backlog.read(self._service, self._settings, target, cursor, ahead, whole=whole)

    def _needs_summary(self, owed: Backlog, oldest: SessionEvent) -> bool:
        is_outage = self._is_behind or utc_now() - oldest.at > LATE
        return owed.counts.total() > (1 if is_outage else MAX_BURST)

    async def _compose(self, event: SessionEvent) -> Notice:
        quotes = self._settings.gets_text
        notice = await composer.compose(self._service, event, quotes=quotes)
        return notice if quotes else notices.without_text(notice)

    async def _list(self, event: SessionEvent) -> Notice:
        notice = await composer.compose(self._service, event, quotes=False)
        return notices.as_sent_to(self._settings, notice)

    async def _summarize(self, owed: Backlog, oldest: SessionEvent) -> Notice:
        waiting = [*owed.waiting.values()][: notices.MAX_LISTED_WAITING]
        ended = [*reversed(owed.unanswered), *reversed(owed.answered)][: notices.MAX_LISTED_ENDED]
        return notices.summary(
            key_of(oldest.key, owed.end),
            owed.counts,
            [await self._list(event) for event in waiting],
            [await self._list(event) for event in ended],
            composer.link_to(self._service.config),
        )

    async def _deliver(self, target: Target, in_hand: InHand) -> None:
        record = self._record
        record.in_hand, notice = in_hand, in_hand.notice
        if notice.type in ("summary", "report"):  # It is made anew, so its titles are not stored.
            in_hand.notice = replace(notice, detail="")
        await self._save()
        try:
            await self._send(target, notice)
        except NotTakenError as error:
            if not self._suspects_the_notice(error, in_hand):
                raise
            if target.is_read_by_people:
                await self._send(target, notices.without_quotes(in_hand.notice))
            else:
                record.aside.append(SetAside(notice, utc_now()))
                self._aside_fault, self._aside_pause = str(error), FIRST_ASIDE_SECONDS
                self._aside_due = trio.current_time() + FIRST_ASIDE_SECONDS
        self._failures = 0
        await self._put_down(in_hand)

    def _suspects_the_notice(self, error: NotTakenError, in_hand: InHand) -> bool:
        is_possible = error.may_be_the_notice or utc_now() - in_hand.since > BLOCKING_FOR
        is_time = (self._failures + 1) % TRIES_BEFORE_REFUSAL_COUNTS == 0
        is_possible = is_possible and not isinstance(error, TargetGoneError)
        return is_possible and is_time and len(self._record.aside) < MAX_ASIDE

    async def _send(self, target: Target, notice: Notice) -> None:
        # The notice may have been stored under another config.
        await send_within(
            target, notices.as_sent_to(self._settings, notice), self._settings.timeout
        )
        if self._may_refuse_everything:
            self._aside_due = 0.0
        for refused in self._record.aside:
            refused.overtaken_at = refused.overtaken_at or utc_now()

    async def _put_down(self, in_hand: InHand) -> None:
        record = self._record
        if in_hand.cursor:
            record.cursor = in_hand.cursor
        elif in_hand.notice.type == "report":
            record.reported_at = record.reported_at and in_hand.notice.at
        elif in_hand.notice.type == "gap":
            record.gap = None
        else:
            record.ahead.append(in_hand.notice.key)
        record.in_hand = None
        await self._save()

    async def _retry_aside(self, target: Target) -> None:
        if not self._record.aside or trio.current_time() < self._aside_due:
            return
        asked_pause = 0.0
        for number, refused in enumerate(list(self._record.aside)):
            await trio.sleep(BACKLOG_PAUSE_SECONDS if number else 0)
            if self._is_held:
                return
            notice = refused.notice
            try:
                if not await self._is_stale(notice):
                    await self._send(target, notice)
            except TargetGoneError:
                raise
            except NotTakenError as error:
                self._aside_fault = str(error)
                asked_pause = error.retry_after
                kept_for = KEEP_OVERTAKEN if refused.overtaken_at else KEEP_ASIDE
                age = utc_now() - (refused.overtaken_at or refused.since)
                if error.may_be_the_notice and age < kept_for:
                    continue
                if not error.may_be_the_notice and age < KEEP_ASIDE:
                    # Each of the others may take as long to fail, so they wait, and then go first.
                    self._record.aside.remove(refused)
                    self._record.aside.append(refused)
                    break
                fault = f"notify.{self._name} kept refusing the notice {notice.key}: {error}"
                self._service.report(Repair(notice.session or "notify", fault, "gave up on it"))
            self._record.aside.remove(refused)
            await self._save()
        longest = LONGEST_RETRY_SECONDS if self._may_refuse_everything else LONGEST_ASIDE_SECONDS
        self._aside_pause = min(2 * self._aside_pause, longest)
        self._aside_due = trio.current_time() + max(self._aside_pause, asked_pause)

    async def _is_stale(self, notice: Notice) -> bool:
        if notice.session and not backlog.is_wanted(self._settings, notice):
            return True
        return notice.type == "waiting" and await composer.is_settled(
            self._service, notice.session, notice.approval_id
        )

    def _note_gap(self, why: str, action: str) -> None:
        self._record.gap = notices.gap(why, composer.link_to(self._service.config))
        fault = f"notify.{self._name} may have missed notices, since {why}"
        self._service.report(Repair("notify", fault, f"told the target so, and {action}"))

    async def _save(self) -> None:
        await self._file.save()
