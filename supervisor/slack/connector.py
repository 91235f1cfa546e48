"""Ties the link, the threads and the sessions together, and decides what is let in."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import structlog
import trio
from trio import to_thread

from longwatch.parsers.wire import as_object
from longwatch.store import Repair
from longwatch.store.errors import NewerFormatError

from ..background.backoff import Backoff
from ..background.health import Description, Fault
from ..background.record_saver import RecordSaver
from ..background.retried_task import RetriedTask
from ..config.host_names import split
from ..config.keys import SlackSettings
from ..errors import ConfigError, TargetError
from ..service.hosts.subscription import Subscription
from ..service.service import Service
from . import clicks, content, inbound, loader
from .cards import Click
from .catch_up import CatchUp
from .errors import OutageError, Reach, RefusedError
from .indicators import Indicators
from .link import Link
from .notices import Announcer, Channels
from .outbound import Outgoing
from .records import (
    LIVE_THREAD_SECONDS,
    MARKS_FILE,
    REBUILT,
    SESSION,
    TS,
    Incoming,
    ThreadRecord,
    Watermarks,
    is_from_a_person,
    read_message,
    session_for,
    stand_in,
    when,
)
from .thread import Thread, Workspace
from .web import Json, open_web

RESTART_SECONDS = 0.5, 3.0
REMEDY = "run `longwatch slack check`, and then `longwatch restart`"
NOT_ALLOWED = "You are not on this longwatch's allowlist (slack.allow_users)."
TOO_NEW = "A newer longwatch wrote this thread's record, so this one cannot serve the thread."

log = structlog.get_logger()


def start_slack(
    service: Service, settings: SlackSettings, channels: Channels, nursery: trio.Nursery
) -> None:
    """Whatever happens in here, the rest of the daemon goes on."""

    async def serve() -> None:
        try:
            refusal = await _serve(service, settings, channels, task.note_recovery)
        except (ConfigError, RefusedError, OutageError) as error:
            is_fatal = isinstance(error, RefusedError) and error.reach is Reach.FATAL
            if not (is_fatal or isinstance(error, ConfigError)):
                raise TargetError(str(error)) from None
            refusal = str(error)
        finally:
            part.show("reconnecting")
        log.error("slack is not working", reason=refusal)
        part.show("refused", Fault("", refusal, REMEDY))

    (part := service.background.part("slack")).show("connecting")
    if not settings.allow_users:
        log.warning("slack.allow_users is empty, so nobody is let in")
    task = RetriedTask(nursery, part, "", serve, backoff=Backoff(*RESTART_SECONDS))
    task.request()


async def _serve(
    service: Service, settings: SlackSettings, channels: Channels, on_ready: Callable[[], None]
) -> str:
    async with open_web(settings) as web:
        me = await web.call("auth.test")
        async with trio.open_nursery() as nursery:
            indicators = Indicators(web, nursery)
            workspace = Workspace(service, settings, web, indicators, me["team_id"], me["user_id"])
            try:
                refusal = await Connector(workspace, nursery).run(channels, on_ready)
            finally:
                channels.disconnect()
            nursery.cancel_scope.cancel()
    return refusal


class Connector:
    def __init__(self, workspace: Workspace, nursery: trio.Nursery) -> None:
        self._workspace, self._service, self._nursery = workspace, workspace.service, nursery
        self._directory = Path(workspace.service.config.state_dir, "slack", workspace.team)
        self._part = workspace.service.background.part("slack")
        self._threads = workspace.threads
        self._intake: dict[str, RetriedTask] = {}
        self._delivery: dict[str, Subscription] = {}
        # The keys name no host. A guest may have several threads.
        self._by_session: dict[str, list[Subscription]] = {}
        self._started = f"{time.time():.6f}"
        self._marks = Watermarks(since=self._started)
        self._too_new: dict[str, str] = {}
        self._repairs: list[Repair] = []

    async def run(self, channels: Channels, on_ready: Callable[[], None]) -> str:
        """Returns why it cannot go on, if that ever happens."""
        workspace, path = self._workspace, self._directory / loader.MARKS_NAME
        changed: set[str] = set()
        try:
            with self._service.hosts.watching(changed.add):
                records = await to_thread.run_sync(self._load)
        except NewerFormatError as error:
            return str(error)
        for record, is_behind in records:
            self._add(record)
            if record.pending or record.lost_at:
                self._intake[record.name].request()
            may_have_news = is_behind or record.session in changed
            if may_have_news or self._service.sessions.is_active(record.session):
                self._nudge(record.session)
        self._marks_file = RecordSaver(MARKS_FILE, path, self._marks)
        self._announcer = Announcer(
            workspace, self._threads, self._marks, self._marks_file, self._add
        )
        fetch = CatchUp(workspace, self._threads, self._marks, self._marks_file, self._offer)

        async def catch_up() -> float:
            await fetch.run()
            return workspace.settings.catch_up_interval

        catching_up = RetriedTask(self._nursery, self._part, "catch-up", catch_up)
        link = Link(workspace.web, self._handle, catching_up.request)
        self._part.describe = partial(self._describe, link, fetch)
        with self._service.hosts.watching(self._nudge):
            await self._marks_file.save()
            channels.connect(self._announcer)
            on_ready()
            await link.run()
        return link.fault

    def _load(self) -> list[tuple[ThreadRecord, bool]]:
        """Each record, and whether its thread is behind its session. This blocks."""
        loaded = loader.load(self._directory, self._started)
        self._marks, self._too_new = loaded.marks, loaded.too_new
        for repair in loaded.repairs:
            self._report(repair)
        for session, reason in loaded.too_new.items():
            log.error("slack thread refused", session=session, reason=reason)
        found = []
        for record in loaded.threads:
            owed = (record.notes, record.diffs, record.posting, record.cards, record.progress_ts)
            is_owing = any(owed) or bool(record.lost_at)
            hosted = self._service.hosts.session(record.session)
            if hosted.is_removed and self._can_forget(record):
                (self._directory / f"{record.file_stem}.json").unlink()
            elif (end := hosted.known_end) is None:  # Each recent thread then asks its host.
                age = when(self._started) - when(record.last_activity)
                found.append((record, is_owing or age < LIVE_THREAD_SECONDS))
            else:
                found.append((record, is_owing or str(end) != record.cursor))
        return found

    def _can_forget(self, record: ThreadRecord) -> bool:
        """With no session, it still keeps old messages from running again, and expects replies."""
        active = when(record.last_activity)
        is_old = when(self._mark(record.channel)) - active > LIVE_THREAD_SECONDS
        return is_old and not (record.pending or record.notes or record.diffs or record.lost_at)

    def _mark(self, channel: str) -> str:
        return self._marks.channels.get(channel, self._marks.since)

    def _add(self, record: ThreadRecord) -> Thread:
        name = record.name
        thread = self._threads[name] = Thread(self._workspace, self._directory, record, self._nudge)
        self._intake[name] = RetriedTask(
            self._nursery, self._part, name, partial(inbound.take_pending, thread)
        )
        self._delivery[name] = Subscription(
            self._nursery, self._part, lambda: thread.hosted, record, Outgoing(thread)
        )
        self._by_session.setdefault(split(record.session)[1], []).append(self._delivery[name])
        return thread

    def _nudge(self, session: str) -> None:
        for task in self._by_session.get(split(session)[1], ()):
            task.request()

    def _report(self, repair: Repair) -> None:
        self._repairs.append(repair)
        self._service.report(repair)

    def _describe(self, link: Link, fetch: CatchUp) -> Description:
        refused = ((f"catch-up in {channel}", why) for channel, why in fetch.refusals.items())
        return link.state, [
            *([Fault("", link.fault, "it connects again by itself")] if link.fault else []),
            *(Fault(*pair, "run `longwatch slack check`", "warning") for pair in refused),
            *(Fault(*pair, "upgrade longwatch") for pair in self._too_new.items()),
            *(Fault(r.session, f"{r.fault}; {r.action}", level="note") for r in self._repairs),
        ]

    # What Slack sends. When one of these returns, the envelope is acknowledged.

    async def _handle(self, envelope: Json) -> None:
        payload = envelope.get("payload", {})
        event = payload.get("event", {})
        if payload.get("type") == "block_actions":
            await self._click(payload)
        elif event.get("type") in ("message", "app_mention"):
            await self._offer(event["channel"], event, is_live=True)
        elif event.get("type") == "agent_session_stopped":
            # As a command, so that it is stored, checked and obeyed once like any other.
            ts = event.get("event_ts") or f"{time.time():.6f}"
            stop = {
                "ts": ts,
                "thread_ts": event["thread_ts"],
                "user": event["user"],
                "text": "!stop",
            }
            await self._offer(event["channel"], stop, is_live=True)

    async def _offer(self, channel: str, event: Json, *, is_live: bool = False) -> None:
        workspace = self._workspace
        if not is_from_a_person(event) or event.get("user") == workspace.bot_user:
            return
        message = read_message(event)
        root = message.thread_ts or message.ts
        if not (
            SESSION.fullmatch(session := session_for(channel, root)) and TS.fullmatch(message.ts)
        ):
            return
        is_for_us = workspace.is_addressed(channel, content.own_words(event))
        whisper = partial(workspace.indicators.whisper, channel, message.thread_ts or None)
        if message.user not in workspace.settings.allow_users:
            if is_for_us and is_live:
                log.warning("slack user not allowed", user=message.user, channel=channel)
                whisper(message.user, NOT_ALLOWED)
            return
        if session in self._too_new:
            if is_live:
                whisper(message.user, TOO_NEW)
            return
        is_under_our_post = event.get("parent_user_id") == workspace.bot_user
        thread = await self._find(channel, root, may_have_guest=is_under_our_post)
        if not (is_for_us or (thread and when(message.ts) > when(thread.record.joined))):
            return
        thread = thread or self._join(channel, root, message)
        if when(message.ts) > when(thread.record.closed_to):
            await self._store(thread, message)

    async def _find(self, channel: str, root: str, *, may_have_guest: bool) -> Thread | None:
        """A record is written before its session is made, so a session alone shows a loss.

        So does a notice that began a thread.
        """
        name, guest = session_for(channel, root), ""
        if name not in self._threads and may_have_guest:
            guest = await self._announcer.guest_of(channel, root)
        if name in self._threads or (not guest and self._service.hosts.session(name).is_removed):
            return self._threads.get(name)
        self._report(Repair(guest or name, "its Slack record is missing", REBUILT))
        thread = self._add(stand_in(channel, root, self._started, guest))
        self._intake[name].request()
        thread.nudge()
        return thread

    def _join(self, channel: str, root: str, mention: Incoming) -> Thread:
        record = ThreadRecord(
            channel=channel,
            ts=root,
            joined=mention.ts,
            # Earlier messages of this thread may have been missed, and be for us too.
            caught_up=min(self._mark(channel), mention.ts, key=when),
            needs_context=root != mention.ts,
        )
        return self._add(record)

    async def _store(self, thread: Thread, message: Incoming) -> None:
        workspace, channel = self._workspace, thread.record.channel
        record = thread.record
        record.joined = min(record.joined, message.ts, key=when)
        if message.ts not in record.handled and all(m.ts != message.ts for m in record.pending):
            record.pending.append(message)
            workspace.indicators.react(channel, message.ts, "eyes")
        self._marks.channels.setdefault(channel, min(self._marks.since, message.ts, key=when))
        try:
            await thread.file.save()  # for a repeat too: the first copy's save may be under way
            await self._marks_file.save()
        finally:
            self._intake[record.name].request()

    async def _click(self, payload: Json) -> None:
        workspace, user, channel = self._workspace, payload["user"]["id"], payload["channel"]["id"]
        try:
            click = msgspec.json.decode(payload["actions"][0].get("value", ""), type=Click)
        except msgspec.DecodeError:
            return  # a tick, which counts only when it is submitted
        whisper = partial(workspace.indicators.whisper, channel, click.thread_ts, user)
        session = session_for(channel, click.thread_ts)
        if user not in workspace.settings.allow_users:
            log.warning("slack user not allowed", user=user, channel=channel)
            whisper(NOT_ALLOWED)
        elif session in self._too_new:
            whisper(TOO_NEW)
        elif SESSION.fullmatch(session) and (
            thread := await self._find(channel, click.thread_ts, may_have_guest=True)
        ):
            # Its name may have to be looked up, and Slack wants the acknowledgement in 3 s.
            state = as_object(payload.get("state"))
            self._nursery.start_soon(clicks.obey, thread, click, user, state)
