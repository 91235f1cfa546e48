"""One Slack thread: its record, and posting into it exactly once."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import trio

from longwatch.parsers.wire import as_count, as_object, as_objects, as_text
from longwatch.store.records import new_id

from ..background.record_saver import RecordSaver
from ..config.host_names import qualified
from ..config.keys import SlackSettings
from ..errors import ConflictError, MissingError
from ..policy.callers import Asker
from ..service import schemas
from ..service.hosts.hosts import HostedSession
from ..service.service import Service
from . import mrkdwn
from .errors import NoSpareError, OutageError, RefusedError
from .indicators import Indicators
from .rate_limits import Priority
from .records import THREAD_FILE, Card, ThreadRecord
from .web import Json, Web

SETTLE_SECONDS = 1.0  # for a post whose reply was lost to show in the thread
FILE_SETTLE_SECONDS = 4.0  # more for a file, which Slack shares after it has replied
NAME_SECONDS = 2.0
SKEW_SECONDS = 60  # Another host's clock may be so far ahead of Slack's.
MAX_ASKED = 1000
EVENT_TYPE = "longwatch_delivery"
FROM_SLACK = Asker(chat="Slack")
_FILE_NAME = re.compile(r"longwatch-(.+)\.md")


def delivery_of(post: Json) -> tuple[str, int]:
    """The delivery id that a post of ours carries, and the offset at which its text ends."""
    payload = as_object(as_object(post.get("metadata")).get("event_payload"))
    return as_text(payload.get("id")), as_count(payload.get("end"))


def guest_named_by(root: Json) -> tuple[str, str]:
    """The session that a notice is about, and when that was created."""
    payload = as_object(as_object(root.get("metadata")).get("event_payload"))
    return as_text(payload.get("session")), as_text(payload.get("created_at"))


def key_of_file(file: Json) -> str:
    """A file can carry no metadata, so its name says which text it holds."""
    named = _FILE_NAME.fullmatch(as_text(file.get("name")))
    return named[1] if named else ""


@dataclass
class Workspace:
    """What all threads share."""

    service: Service
    settings: SlackSettings
    web: Web
    indicators: Indicators
    team: str
    bot_user: str
    names: dict[str, str] = field(default_factory=dict)
    threads: dict[str, "Thread"] = field(default_factory=dict)  # The connector keeps these.

    async def name_of(self, user: str) -> str:
        if user not in self.names:
            try:
                with trio.fail_after(NAME_SECONDS):
                    found = (await self.web.call("users.info", None, user=user))["user"]
            except (RefusedError, OutageError, NoSpareError, trio.TooSlowError):
                return user  # not worth delaying a message for
            name = found.get("profile", {}).get("display_name") or found.get("real_name")
            name = name or found.get("name") or user
            self.names[user] = "".join(filter(str.isprintable, name))[:80]
        return self.names[user]

    async def signature(self, user: str) -> str:
        return f"{await self.name_of(user)} (Slack {user})"

    def is_addressed(self, channel: str, markup: str) -> bool:
        return channel.startswith("D") or self.bot_user in mrkdwn.mentioned_users(markup)

    def without_mention(self, markup: str) -> str:
        markup = re.sub(rf"\A\s*<@{self.bot_user}(\|[^<>]*)?>[\s:,]*", "", markup)
        return re.sub(rf"<@{self.bot_user}(\|[^<>]*)?>\s*\Z", "", markup).strip()


class Thread:
    """Owns one thread's record and its file, and every post into the thread."""

    def __init__(
        self,
        workspace: Workspace,
        directory: Path,
        record: ThreadRecord,
        nudge: Callable[[str], None],
    ) -> None:
        self.workspace, self.record = workspace, record
        self.file = RecordSaver(THREAD_FILE, directory / f"{record.file_stem}.json", record)
        self.deciding, self.rebuilding = trio.Lock(), trio.Lock()
        self._posting = trio.Lock()
        self._nudge = nudge

    @property
    def session(self) -> str:
        return self.record.session

    @property
    def hosted(self) -> HostedSession:
        return self.workspace.service.hosts.session(self.session)

    @property
    def asker(self) -> Asker:
        """A guest was set up by someone else, so the channel's own settings are its limit."""
        if not self.record.guest:
            return FROM_SLACK
        # Another host's projects are not known here, so this host's defaults stand for them.
        is_here = not self.workspace.settings.target_for(self.record.channel).host
        usual = self._usual() if is_here else schemas.NewSession()
        return FROM_SLACK._replace(
            channel=partial(self.workspace.service.sessions.planned_standing, usual)
        )

    def _usual(self) -> schemas.NewSession:
        """The session that the channel's config asks for."""
        target = self.workspace.settings.target_for(self.record.channel)
        return schemas.NewSession(
            id=self.record.name,
            project=target.project or None,
            provider=target.provider or None,
            cwd=target.cwd or None,
        )

    def message_id(self, ts: str) -> str:
        return f"{self.workspace.team}:{self.record.channel}:{ts}"

    async def is_in_inbox(self, ts: str) -> bool:
        try:
            await self.hosted.get_message(self.message_id(ts))
        except MissingError:
            return False
        return True

    async def note_asked(self, ts: str) -> None:
        """It comes before the message is sent, so that no crash can leave its answer unclaimed."""
        record = self.record
        if record.guest and self.message_id(ts) not in record.asked:
            record.asked = [*record.asked, self.message_id(ts)][-MAX_ASKED:]
            await self.file.save()

    async def has_work_under_way(self, *, or_queued: bool = False) -> bool:
        """Whether a guest is working on a message that was sent from this thread."""
        for message_id in list(self.record.asked):
            with contextlib.suppress(MissingError):
                receipt = await self.hosted.get_message(message_id)
                if receipt.status == "running" or (or_queued and receipt.status == "queued"):
                    return True
        return False

    @property
    def has_session(self) -> bool:
        """Anyone can give a removed guest's name to a new session, which is not this thread's."""
        if (hosted := self.hosted).is_removed or not self.record.guest:
            return not hosted.is_removed
        made = hosted.known_creation  # If only its host knows, `ensure_session` asks.
        return (
            made.isoformat() == self.record.guest_created_at if made else hosted.known_end is None
        )

    async def ensure_session(self) -> None:
        record = self.record
        if await self._session_exists():
            return
        if record.guest:
            advice = "mention me outside this thread for a new one"
            raise ConflictError(f"the session {record.guest} was removed; {advice}")
        # One of this name may have been removed, and its offsets mean nothing in the next.
        record.cursor, record.cursor_ts, record.cards = "0", None, {}
        target = self.workspace.settings.target_for(record.channel)
        record.host, record.placing = "", target.host and (record.placing or new_id())
        await self.file.save()
        request = usual = self._usual()
        if record.project and not target.host:
            request = schemas.NewSession(id=record.name, project=record.project)
        wanted = self.workspace.service.hosts.session(qualified(target.host, record.name))
        try:
            record.host = await wanted.make(request, FROM_SLACK, usual, record.placing)
        except ConflictError:
            record.placing = ""
            raise
        record.placing = ""
        await self.file.save()  # No message is sent before this, so a crash loses and repeats none.

    async def _session_exists(self) -> bool:
        if not self.has_session or self.hosted.known_end is not None:
            return self.has_session
        try:
            made = await self.hosted.created_at()
        except MissingError:
            return False
        # A guest that is younger than the notice about it has only taken a removed one's name.
        return not (
            self.record.guest and made and made.timestamp() > float(self.record.ts) + SKEW_SECONDS
        )

    def reply(self, delivery: str, markdown: str) -> None:
        """Say something of our own. It is kept from the next save, and posted in its turn."""
        self.record.notes[delivery] = markdown
        self.nudge()

    def nudge(self) -> None:
        self._nudge(self.session)

    def whisper(self, user: str, escaped: str) -> None:
        self.workspace.indicators.whisper(self.record.channel, self.record.ts, user, escaped)

    async def post(
        self,
        delivery: str,
        priority: Priority | None = Priority.NEEDED,
        end: int = 0,
        **content: object,
    ) -> None:
        """`settle` must have run. What a post means is recorded by `_posted`, in the same save."""
        record, web = self.record, self.workspace.web
        if priority is None and not web.has_spare("chat.postMessage", record.channel):
            raise NoSpareError
        async with self._posting:
            posted = await self._call_once(
                delivery,
                "chat.postMessage",
                priority,
                channel=record.channel,
                metadata={"event_type": EVENT_TYPE, "event_payload": {"id": delivery, "end": end}},
                unfurl_links=False,
                unfurl_media=False,
                **content,
            )
            await self._posted(delivery, posted["ts"], end)

    async def share(self, key: str, end: int, data: bytes, comment: str, name: str = "") -> None:
        """Post the text `key`, up to the offset `end`, as a file. `settle` must have run."""
        name = name or f"longwatch-{key}.md"
        file_id = await self.workspace.web.upload(name, data)
        delivery = f"file:{key}:{end}:{file_id}"
        async with self._posting:
            await self._call_once(
                delivery,
                "files.completeUploadExternal",
                Priority.NEEDED,
                channel_id=self.record.channel,
                files=[{"id": file_id, "title": name}],
                initial_comment=mrkdwn.escape(comment),
            )
            await self._posted(delivery, self.record.last_post, end)

    async def _call_once(
        self, delivery: str, method: str, priority: Priority | None, **arguments: object
    ) -> Json:
        self.record.posting = delivery
        await self.file.save()
        try:
            return await self.workspace.web.call(
                method, priority, thread_ts=self.record.ts, **arguments
            )
        except (RefusedError, NoSpareError):
            self.record.posting = ""
            await self.file.save()
            raise

    async def settle(self) -> None:
        """Find out whether a post whose outcome is unknown arrived. Slack has no other way."""
        record = self.record
        async with self._posting:
            is_file = record.posting.startswith("file:")
            for pause in (SETTLE_SECONDS, FILE_SETTLE_SECONDS)[: 1 + is_file]:
                if record.posting:
                    await trio.sleep(pause)
                    await self._look_for(record.posting)
            record.posting = ""

    async def _look_for(self, delivery: str) -> None:
        record, web = self.record, self.workspace.web
        try:
            posts = await web.replies(record.channel, record.ts, oldest=record.last_post or None)
        except RefusedError as error:
            # A second progress message is better than answers that wait behind the first.
            if error.code != "thread_not_found" and not delivery.startswith("progress:"):
                raise
            return
        for post in posts:
            carried, end = delivery_of(post)
            file_ids = [file.get("id") for file in as_objects(post.get("files"))]
            if carried == delivery:
                await self._posted(delivery, post["ts"], end)
            elif delivery.startswith("file:") and delivery.rpartition(":")[2] in file_ids:
                await self._posted(delivery, post["ts"], int(delivery.split(":")[-2]))

    async def _posted(self, delivery: str, ts: str, end: int) -> None:
        record = self.record
        kind, _, subject = delivery.partition(":")
        if kind == "text":
            record.note_piece(subject, ts, end)
        elif kind == "file":
            record.sent[key := subject.rsplit(":", 2)[0]] = end
            record.last_pieces.pop(key, None)
        elif kind == "card":
            record.cards[subject] = Card(ts)
        else:
            record.progress_ts = ts
        record.posting, record.last_post = "", ts
        await self.file.save()
