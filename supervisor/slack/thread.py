"""One Slack thread: its record, and posting into it exactly once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import trio

from ..config import SlackSettings
from ..sessions import views
from ..sessions.service import Service
from . import text
from .cosmetics import Cosmetics
from .records import Card, Saver, ThreadRecord
from .scheduler import Priority
from .web import Json, NoSpareError, OutageError, RefusedError, Web

PIECE_BYTES = (
    11_000  # Slack takes 12,000 characters, and a piece may gain a fence or a table's head
)
SMALLEST_PIECE_BYTES = 600
MAX_TEXT_CHARS = 1_000_000
SETTLE_SECONDS = 1.0  # for a post whose reply was lost to show in the thread
NAME_SECONDS = 2.0
TOO_LONG = {"msg_too_long", "msg_blocks_too_long", "invalid_blocks"}
EVENT_TYPE = "longwatch_delivery"


@dataclass
class Workspace:
    """What all threads share."""

    service: Service
    settings: SlackSettings
    web: Web
    cosmetics: Cosmetics
    team: str
    bot_user: str
    names: dict[str, str] = field(default_factory=dict)

    async def name_of(self, user: str) -> str:
        if user not in self.names:
            try:
                with trio.fail_after(NAME_SECONDS):
                    found = (await self.web.call("users.info", None, user=user))["user"]
            except (RefusedError, OutageError, NoSpareError, trio.TooSlowError):
                return user  # not worth delaying a message for
            name = found.get("profile", {}).get("display_name") or found.get("real_name")
            self.names[user] = "".join(filter(str.isprintable, name or found.get("name") or user))[
                :80
            ]
        return self.names[user]

    async def signature(self, user: str) -> str:
        return f"{await self.name_of(user)} (Slack {user})"


class Thread:
    def __init__(
        self,
        workspace: Workspace,
        directory: Path,
        record: ThreadRecord,
        nudge: Callable[[str], None],
    ) -> None:
        self.workspace, self.record = workspace, record
        self.session = record.session
        self.file = Saver(directory / f"{self.session}.json", record)
        self._nudge = nudge

    async def ensure_session(self) -> None:
        service, record = self.workspace.service, self.record
        if service.end_of_history(self.session) is None:
            # One of this name may have been removed, and its offsets mean nothing in the next.
            record.cursor, record.cursor_ts, record.cards = "0", None, {}
            await self.file.save()
            place = self.workspace.settings.place_for(record.channel)
            request = views.NewSession(
                id=self.session,
                project=place.project or None,
                provider=place.provider or None,
                cwd=place.cwd or None,
            )
            await service.create_session(request)

    def reply(self, delivery: str, markdown: str) -> None:
        """Say something of our own. It is kept from the next save, and posted in its turn."""
        self.record.notes[delivery] = markdown
        self._nudge(self.session)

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
        record.posting = delivery
        await self.file.save()
        try:
            posted = await web.call(
                "chat.postMessage",
                priority,
                channel=record.channel,
                thread_ts=record.ts,
                metadata={"event_type": EVENT_TYPE, "event_payload": {"id": delivery, "end": end}},
                unfurl_links=False,
                unfurl_media=False,
                **content,
            )
        except (RefusedError, NoSpareError):
            record.posting = ""
            raise
        await self._posted(delivery, posted["ts"], end)

    async def settle(self) -> None:
        """Find out whether a post whose outcome is unknown arrived. Slack has no other way."""
        record = self.record
        if not record.posting:
            return
        await trio.sleep(SETTLE_SECONDS)
        for message in await self.workspace.web.every(
            "conversations.replies",
            "messages",
            Priority.NEEDED,
            channel=record.channel,
            ts=record.ts,
            oldest=record.last_post or None,
            include_all_metadata=True,
        ):
            payload: Json = message.get("metadata", {}).get("event_payload", {})
            if payload.get("id") == record.posting:
                await self._posted(record.posting, message["ts"], int(payload.get("end", 0)))
        record.posting = ""

    async def post_markdown(self, key: str, markdown: str) -> None:
        """All of it, in as many posts as it takes. The caller then drops `key` from `sent`."""
        if len(markdown) > MAX_TEXT_CHARS:
            rest = f"The rest is too long for Slack: `longwatch show {self.session}`"
            markdown = f"{markdown[:MAX_TEXT_CHARS]}\n\n{rest}"
        markdown, budget = text.defuse(markdown).rstrip(), PIECE_BYTES
        while (start := self.record.sent.get(key, 0)) < len(markdown):
            piece, end = text.piece(markdown, start, budget)
            if not piece.strip():
                self.record.sent[key] = end
                continue
            try:
                await self.post(f"text:{key}:{start}", end=end, markdown_text=piece)
            except RefusedError as error:
                if error.code not in TOO_LONG or (budget := budget // 2) < SMALLEST_PIECE_BYTES:
                    raise

    async def _posted(self, delivery: str, ts: str, end: int) -> None:
        record = self.record
        kind, _, subject = delivery.partition(":")
        if kind == "text":
            record.sent[subject.rpartition(":")[0]] = end
        elif kind == "card":
            record.cards[subject] = Card(ts)
        else:
            record.progress_ts = ts
        record.posting, record.last_post = "", ts
        await self.file.save()
