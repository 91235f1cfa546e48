"""Ties the link, the threads and the sessions together, and decides what is let in."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import structlog
import trio
from trio import to_thread

from longwatch.store import disk
from longwatch.store.errors import CorruptError

from ..config import SlackSettings
from ..errors import ConfigError, ConflictError, LongwatchError, MissingError
from ..sessions import views
from ..sessions.service import Service
from . import commands, incoming, text
from .cards import Click
from .catch_up import LIVE_THREAD_SECONDS, CatchUp
from .chores import Chore
from .cosmetics import Cosmetics
from .link import Link
from .outgoing import Outgoing
from .records import (
    CHANNEL,
    TS,
    Saver,
    ThreadRecord,
    Watermarks,
    read_message,
    read_threads,
    session_for,
    when,
)
from .thread import Thread, Workspace
from .web import Json, OutageError, RefusedError, open_web

FROM_PEOPLE = (None, "file_share", "thread_broadcast", "me_message")
RESTART_SECONDS = 5.0
NOT_ALLOWED = "You are not on this longwatch's allowlist (slack.allow_users)."

log = structlog.get_logger()


async def run_slack(service: Service, settings: SlackSettings) -> None:
    """Whatever happens in here, the rest of the daemon goes on."""

    def report(state: str) -> None:
        if service.connectors.get("slack", list)() != [state]:
            log.error("slack is not working", reason=state)
        service.connectors["slack"] = lambda: [state]

    service.connectors["slack"] = lambda: ["connecting"]
    if not settings.allow_users:
        log.warning("slack.allow_users is empty, so nobody is let in")
    while True:
        try:
            async with open_web(settings) as web:
                me = await web.call("auth.test")
                async with trio.open_nursery() as nursery:
                    cosmetics = Cosmetics(web, nursery)
                    workspace = Workspace(
                        service, settings, web, cosmetics, me["team_id"], me["user_id"]
                    )
                    refusal = await Connector(workspace, nursery).run()
                    nursery.cancel_scope.cancel()
            return report(refusal)
        except (ConfigError, RefusedError) as error:
            return report(f"refused: {error}")
        except OutageError as error:
            report(f"reconnecting: {error}")
        except Exception:
            log.error("slack connector failed", exc_info=True)
            report("restarting after an error; see the log")
        await trio.sleep(RESTART_SECONDS)


class Connector:
    def __init__(self, workspace: Workspace, nursery: trio.Nursery) -> None:
        self._workspace, self._service, self._nursery = workspace, workspace.service, nursery
        self._directory = Path(workspace.service.config.state_dir, "slack", workspace.team)
        self._threads: dict[str, Thread] = {}
        self._intake: dict[str, Chore] = {}
        self._delivery: dict[str, Chore] = {}
        self._deciding = trio.Lock()
        self._marks = Watermarks(version=1, since=f"{time.time():.6f}")

    async def run(self) -> str:
        """Returns why Slack refused us, if it ever does."""
        workspace, path = self._workspace, self._directory / "channels.json"
        changed: set[str] = set()
        with self._service.watching(changed.add):
            records = await to_thread.run_sync(self._load, path)
        for record, is_behind in records:
            self._add(record)
            if record.pending:
                self._intake[record.session].request()
            if is_behind or record.session in changed or self._service.is_active(record.session):
                self._nudge(record.session)
        self._marks_file = Saver(path, self._marks)
        fetch = CatchUp(workspace, self._threads, self._marks, self._marks_file, self._offer)

        async def catch_up() -> float:
            await fetch.run()
            return workspace.settings.catch_up_interval

        catching_up = Chore(self._nursery, "catch-up", catch_up)
        link = Link(workspace.web, self._handle, catching_up.request)
        self._service.connectors["slack"] = lambda: [link.state, *self._faults(catching_up)]
        with self._service.watching(self._nudge):
            await self._marks_file.save()
            await link.run()
        return link.state

    def _load(self, marks: Path) -> list[tuple[ThreadRecord, bool]]:
        disk.make_directory(self._directory)
        disk.sweep(self._directory)
        with contextlib.suppress(FileNotFoundError, CorruptError):  # then history starts now
            self._marks = disk.read_json(marks, Watermarks)
        found = []
        for record in read_threads(self._directory):
            end = self._service.end_of_history(record.session)
            is_owing = record.notes or record.posting or record.cards or record.progress_ts
            if end is None and self._can_forget(record):
                (self._directory / f"{record.session}.json").unlink()
            else:
                found.append((record, bool(is_owing) or str(end or 0) != record.cursor))
        return found

    def _can_forget(self, record: ThreadRecord) -> bool:
        """With no session, it still keeps old messages from running again, and expects replies."""
        active = max(map(when, [record.joined, record.last_post, *record.handled]))
        is_old = when(self._mark(record.channel)) - active > LIVE_THREAD_SECONDS
        return is_old and not record.pending and not record.notes

    def _mark(self, channel: str) -> str:
        return self._marks.channels.get(channel, self._marks.since)

    def _add(self, record: ThreadRecord) -> Thread:
        name = record.session
        thread = self._threads[name] = Thread(self._workspace, self._directory, record, self._nudge)
        self._intake[name] = Chore(self._nursery, name, partial(incoming.take_pending, thread))
        self._delivery[name] = Chore(self._nursery, name, Outgoing(thread).run)
        return thread

    def _nudge(self, session: str) -> None:
        if chore := self._delivery.get(session):
            chore.request()

    def _faults(self, catching_up: Chore) -> list[str]:
        chores = [("catch-up", catching_up), *self._intake.items(), *self._delivery.items()]
        return [f"{session}: {chore.fault}" for session, chore in chores if chore.fault]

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
        if event.get("subtype") not in FROM_PEOPLE or event.get("bot_id"):
            return
        try:
            message = read_message(event)
        except msgspec.ValidationError as error:
            log.error("slack message not understood", channel=channel, error=str(error))
            return
        root = message.thread_ts or message.ts
        is_sound = CHANNEL.fullmatch(channel) and TS.fullmatch(message.ts) and TS.fullmatch(root)
        thread = self._threads.get(session_for(channel, root))
        is_for_us = channel.startswith("D") or workspace.bot_user in text.mentioned_users(
            message.text
        )
        is_reply = is_sound and thread and when(message.ts) > when(thread.record.joined)
        if not is_sound or message.user == workspace.bot_user or not (is_reply or is_for_us):
            return
        if message.user not in workspace.settings.allow_users:
            if is_for_us and is_live:
                log.warning("slack user not allowed", user=message.user, channel=channel)
                workspace.cosmetics.whisper(
                    channel, message.thread_ts or None, message.user, NOT_ALLOWED
                )
            return
        if not thread:
            # Earlier messages of this thread may have been missed, and be for us too.
            read_to = min(self._mark(channel), message.ts, key=when)
            record = ThreadRecord(
                version=1, channel=channel, ts=root, joined=message.ts, caught_up=read_to
            )
            record.needs_context = root != message.ts
            record.cursor = str(self._service.end_of_history(record.session) or 0)
            thread = self._add(record)
        record = thread.record
        record.joined = min(record.joined, message.ts, key=when)
        if message.ts not in record.handled and all(m.ts != message.ts for m in record.pending):
            record.pending.append(message)
            workspace.cosmetics.react(channel, message.ts, "eyes")
        self._marks.channels.setdefault(channel, min(self._marks.since, message.ts, key=when))
        try:
            await thread.file.save()  # for a repeat too: the first copy's save may be under way
            await self._marks_file.save()
        finally:
            self._intake[thread.session].request()

    async def _click(self, payload: Json) -> None:
        workspace, user, channel = self._workspace, payload["user"]["id"], payload["channel"]["id"]
        try:
            click = msgspec.json.decode(payload["actions"][0].get("value", ""), type=Click)
        except msgspec.DecodeError:
            return
        whisper = partial(workspace.cosmetics.whisper, channel, click.thread_ts, user)
        if user not in workspace.settings.allow_users:
            log.warning("slack user not allowed", user=user, channel=channel)
            whisper(NOT_ALLOWED)
        elif thread := self._threads.get(session_for(channel, click.thread_ts)):
            # Its name may have to be looked up, and Slack wants the acknowledgement in 3 s.
            self._nursery.start_soon(self._decide, thread, click, user, whisper)

    async def _decide(
        self, thread: Thread, click: Click, user: str, whisper: Callable[[str], None]
    ) -> None:
        try:
            async with self._deciding:  # the first click wins, however long its name takes
                by = await self._workspace.signature(user)
                if click.question is None:
                    decision = views.NewDecision(decision=click.decision, by=by)
                    await self._service.decide(thread.session, click.approval, decision, None)
                    return
                session = await self._service.get_session(thread.session)
                approval = {item.id: item for item in session.approvals}[click.approval]
                question = approval.questions[click.question]
                answer = question.options[click.option]
                await commands.give_answer(thread, approval, question.text, answer, by)
        except (ConflictError, MissingError, LookupError):
            whisper("That was already decided, or is no longer needed.")
        except (LongwatchError, OSError) as error:
            whisper(text.escape(f"That was not done: {error}"))
