"""Posts notices in a channel. A session's first one begins a thread, which then serves it.

Such a session is a guest: it was begun elsewhere, and its thread shows only its notices, the
requests that were announced, and the work that was asked for in the thread.
"""

import contextlib
from collections.abc import Callable, Mapping
from datetime import datetime

import trio

from longwatch.store.journal import SessionEvent
from longwatch.store.layout import is_id

from ..automation.notifications import notices
from ..automation.notifications.notices import Notice
from ..automation.notifications.targets import NotTakenError, Target
from ..background.record_saver import RecordSaver
from ..config.host_names import split
from ..errors import LongwatchError
from . import mrkdwn
from .catch_up import CLOCK_SLACK_SECONDS
from .errors import MessageRefusedError, RefusedError
from .rate_limits import Priority
from .records import ThreadRecord, Watermarks, session_for, when
from .thread import EVENT_TYPE, SETTLE_SECONDS, Thread, Workspace, delivery_of, guest_named_by
from .web import Json, Web

MAX_ANNOUNCED = 200
CONNECT_SECONDS = 20
INVITATION = "Reply in this thread to talk to the agent."
_ROOT_IS_GONE = ("thread_not_found", "message_not_found", "cannot_reply_to_message")
_TAKES_NO_REPLY = (
    *_ROOT_IS_GONE,
    "restricted_action_thread_locked",
    "restricted_action_non_threadable_channel",
)


async def post_notice(
    web: Web, channel: str, notice: Notice, thread_ts: str = "", created_at: str = ""
) -> str:
    """Returns its `ts`. One in a thread shows in the channel too, or only followers would hear."""
    is_root = bool(notice.session) and not thread_ts
    parts = [notices.headline(notice), notices.body(notice), notice.link, INVITATION * is_root]
    payload = {"id": f"notice:{notice.key}", "session": notice.session, "created_at": created_at}
    posted = await web.call(
        "chat.postMessage",
        channel=channel,
        thread_ts=thread_ts or None,
        reply_broadcast=bool(thread_ts) or None,
        text=mrkdwn.escape("\n".join(filter(None, parts))),
        mrkdwn=False,
        metadata={"event_type": EVENT_TYPE, "event_payload": payload},
        unfurl_links=False,
        unfurl_media=False,
    )
    return str(posted["ts"])


class Announcer:
    """Owns the opening of guests' threads, for as long as one connector runs."""

    def __init__(
        self,
        workspace: Workspace,
        threads: Mapping[str, Thread],
        marks: Watermarks,
        marks_file: RecordSaver[Watermarks],
        add: Callable[[ThreadRecord], Thread],
    ) -> None:
        self._workspace, self._web, self._threads = workspace, workspace.web, threads
        self._marks, self._marks_file, self._add = marks, marks_file, add

    async def shows_already(self, channel: str, event: SessionEvent) -> bool:
        if event.type == "paused":
            return False
        if (own := self._threads.get(split(event.session)[1])) and not own.record.guest:
            return True
        if event.type == "waiting":
            thread = self._thread_of(channel, event)
            return bool(thread and await thread.has_work_under_way())
        asked_here = f"{self._workspace.team}:{channel}:"
        return any(message_id.startswith(asked_here) for message_id in event.message_ids)

    async def send(self, channel: str, notice: Notice) -> None:
        if thread := self._thread_of(channel, notice):
            try:
                ts = await post_notice(self._web, channel, notice, thread.record.ts)
                return await self._posted(thread, notice, ts)
            except RefusedError as error:
                if error.code not in _TAKES_NO_REPLY:
                    raise
        if notice.session:
            self._marks.opening[channel] = f"notice:{notice.key}"
            await self._marks_file.save()
        ts = await post_notice(self._web, channel, notice, created_at=self._created_at(notice))
        await self._began(channel, notice, ts)

    async def recover(self, channel: str, notice: Notice, since: datetime) -> bool:
        """Slack has no other way to tell whether a post arrived than to look for it."""

        async def find(method: str, **where: str) -> str:
            posts = await self._web.every(
                method,
                "messages",
                Priority.NEEDED,
                channel=channel,
                oldest=f"{since.timestamp() - CLOCK_SLACK_SECONDS:.6f}",
                include_all_metadata=True,
                **where,
            )
            ours = (post for post in posts if post.get("user") == self._workspace.bot_user)
            return next((p["ts"] for p in ours if delivery_of(p)[0] == f"notice:{notice.key}"), "")

        await trio.sleep(SETTLE_SECONDS)
        if thread := self._thread_of(channel, notice):
            try:
                if ts := await find("conversations.replies", ts=thread.record.ts):
                    await self._posted(thread, notice, ts)
                    return True
            except RefusedError as error:
                if error.code not in _ROOT_IS_GONE:
                    raise
        if ts := await find("conversations.history"):
            await self._began(channel, notice, ts)
        return bool(ts)

    async def guest_of(self, channel: str, ts: str) -> str:
        """For a thread of ours that has no record: the session that its first message names.

        If a crash came just after that message, this makes the record.
        """
        root: Json = {}
        with contextlib.suppress(RefusedError):
            page = await self._web.call(
                "conversations.replies", channel=channel, ts=ts, limit=1, include_all_metadata=True
            )
            root = next(iter(page.get("messages", ())), {})
        guest, created_at = guest_named_by(root)
        if root.get("user") != self._workspace.bot_user or not is_id(split(guest)[1]):
            return ""
        if self._marks.opening.get(channel) == delivery_of(root)[0]:
            await self._open(channel, ts, guest, created_at)
        return guest

    def _created_at(self, about: Notice | SessionEvent) -> str:
        """It is empty if the session is gone, even if a later one has its name.

        So it is for another host's, whose thread asks that host before it sends anything.
        """
        with contextlib.suppress(LongwatchError):  # A damaged one gets its notice all the same.
            hosted = self._workspace.service.hosts.session(about.session)
            created_at = hosted.known_creation if about.session else None
            if created_at and created_at <= about.at:
                return created_at.isoformat()
        return ""

    def _thread_of(self, channel: str, about: Notice | SessionEvent) -> Thread | None:
        """The newest, since one that takes no more replies is followed by another."""
        created_at = self._created_at(about)

        def serves_it(record: ThreadRecord) -> bool:
            if not about.session or (record.channel, record.guest) != (channel, about.session):
                return False
            if created_at:
                return record.guest_created_at == created_at
            return record.guest_created_at <= about.at.isoformat()  # Both are in UTC.

        own = (thread for thread in self._threads.values() if serves_it(thread.record))
        return max(own, key=lambda thread: when(thread.record.ts), default=None)

    async def _began(self, channel: str, notice: Notice, ts: str) -> None:
        if notice.session:
            thread = await self._open(channel, ts, notice.session, self._created_at(notice))
            await self._posted(thread, notice, ts)

    async def _open(self, channel: str, ts: str, session: str, created_at: str) -> Thread:
        service = self._workspace.service
        record = ThreadRecord(
            channel=channel,
            ts=ts,
            joined=ts,
            caught_up=ts,
            guest=session,
            guest_created_at=created_at,
        )
        # Its past is not owed. Another host's is read and passed over.
        if end := service.hosts.session(session).known_end:
            for last in await service.history.turns_before(session, end, 1):
                record.cursor, record.cursor_ts = str(end), last.ts
        return self._threads.get(session_for(channel, ts)) or self._add(record)

    async def _posted(self, thread: Thread, notice: Notice, ts: str) -> None:
        record = thread.record
        record.last_notice = ts
        if notice.approval_id:
            record.announced = [*record.announced, notice.approval_id][-MAX_ANNOUNCED:]
        await thread.file.save()
        self._marks.opening.pop(record.channel, None)
        self._marks.channels.setdefault(record.channel, min(self._marks.since, ts, key=when))
        await self._marks_file.save()
        thread.nudge()


class Channels:
    """Gives the notifier its Slack targets, which outlast the restarts of the connector."""

    def __init__(self) -> None:
        self._announcer: Announcer | None = None
        self._connected = trio.Event()

    def connect(self, announcer: Announcer) -> None:
        self._announcer = announcer
        self._connected.set()

    def disconnect(self) -> None:
        if self._announcer:
            self._announcer, self._connected = None, trio.Event()

    def target(self, channel: str) -> Target:
        return _Channel(self, channel)

    async def announcer(self) -> Announcer:
        with trio.move_on_after(CONNECT_SECONDS):
            await self._connected.wait()
        if not self._announcer:
            raise NotTakenError("Slack is not connected")
        return self._announcer


class _Channel(Target):
    is_read_by_people = takes_decisions = True

    def __init__(self, channels: Channels, channel: str) -> None:
        self._channels, self._channel = channels, channel

    async def send(self, notice: Notice) -> None:
        try:
            await (await self._channels.announcer()).send(self._channel, notice)
        except MessageRefusedError as error:
            raise NotTakenError(str(error), may_be_the_notice=True) from None

    async def shows_already(self, event: SessionEvent) -> bool:
        return await (await self._channels.announcer()).shows_already(self._channel, event)

    async def recover(self, notice: Notice, since: datetime) -> bool:
        return await (await self._channels.announcer()).recover(self._channel, notice, since)
