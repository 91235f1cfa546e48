"""Fetches what the socket missed. Slack gives up on an event after five minutes."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping
from decimal import Decimal

import structlog

from ..background.record_saver import RecordSaver
from .errors import MessageRefusedError, RefusedError
from .rate_limits import Priority
from .records import LIVE_THREAD_SECONDS, ThreadRecord, Watermarks, session_for, when
from .thread import Thread, Workspace
from .web import PAGE, Json

CLOCK_SLACK_SECONDS = 60  # our clock may be ahead of Slack's

Offer = Callable[[str, Json], Awaitable[None]]

log = structlog.get_logger()


def _is_live(record: ThreadRecord, newest: str) -> bool:
    """`newest` is the channel's last message."""
    active = max(map(when, (record.caught_up, record.last_post, record.last_notice)))
    return when(newest) - active < LIVE_THREAD_SECONDS


class CatchUp:
    def __init__(
        self,
        workspace: Workspace,
        threads: Mapping[str, Thread],
        marks: Watermarks,
        file: RecordSaver[Watermarks],
        offer: Offer,
    ) -> None:
        self._workspace, self._web = workspace, workspace.web
        self._threads, self._marks, self._file, self._offer = threads, marks, file, offer
        self.refusals: dict[str, str] = {}  # of the latest run, by channel

    async def run(self) -> None:
        """A watermark moves only after all that is before it has been stored."""
        marks, began = self._marks, time.time()
        channels = {*marks.channels, *self._workspace.settings.channels}
        listed = None
        # Without the scopes, we know only the channels that we have seen.
        with contextlib.suppress(RefusedError):
            kinds = "public_channel,private_channel,im,mpim"
            found = await self._web.every(
                "users.conversations",
                "channels",
                Priority.BACKGROUND,
                types=kinds,
                exclude_archived=True,
            )
            listed = {channel["id"] for channel in found}
        failure, refusals = None, {}
        for channel in sorted(channels if listed is None else listed):
            try:
                await self._read_channel(channel)
            except RefusedError as error:
                if self.refusals.get(channel) != str(error):
                    log.warning("slack channel not caught up", channel=channel, error=str(error))
                refusals[channel] = str(error)
            except Exception as error:  # it keeps its mark, and holds up no other channel
                failure = error
        self.refusals = refusals
        if listed is not None:
            marks.since = max(marks.since, f"{began - CLOCK_SLACK_SECONDS:.6f}", key=when)
        await self._file.save()
        if failure:
            raise failure

    async def _read_channel(self, channel: str) -> None:
        mark = self._marks.channels.setdefault(channel, self._marks.since)
        roots: list[Json] = []
        # Past the mark to the end of a page, since an older message may have new replies.
        pages = self._web.pages(
            "conversations.history", "messages", Priority.BACKGROUND, channel=channel
        )
        new_mark = mark
        async for page in pages:
            if not roots:  # later pages are read later, and may show replies newer than it does
                stamps = (message.get("latest_reply") or message["ts"] for message in page)
                new_mark = max([mark, *stamps], key=when)
            roots += page
            if page and min(when(message["ts"]) for message in page) <= when(mark):
                break
        roots.sort(key=lambda message: when(message["ts"]))
        for message in roots:
            if when(message["ts"]) > when(mark):
                await self._offer(channel, message)

        newest = roots[-1]["ts"] if roots else mark
        if roots:
            roots += await self._notices_before(channel, roots[0]["ts"], newest)
        latest = {root["ts"]: root["latest_reply"] for root in roots if root.get("latest_reply")}
        unanswered = {root["ts"] for root in roots} - latest.keys()
        refusals: list[RefusedError] = []
        for ts, reply in latest.items():
            if session_for(channel, ts) not in self._threads and when(reply) > when(mark):
                # Someone may have mentioned us there.
                await self._read_thread(channel, ts, mark, refusals)
        for thread in [t for t in self._threads.values() if t.record.channel == channel]:
            record = thread.record
            if record.ts in latest:
                has_news = when(latest[record.ts]) > when(record.caught_up)
            elif record.guest and record.ts in unanswered:  # Most notices never get a reply.
                has_news = False
            else:
                has_news = _is_live(record, newest)
            if has_news:
                record.caught_up = await self._read_thread(
                    channel, record.ts, record.caught_up, refusals
                )
                await thread.file.save()
        if refusals:
            raise refusals[0]
        self._marks.channels[channel] = new_mark
        await self._file.save()

    async def _notices_before(self, channel: str, oldest: str, newest: str) -> list[Json]:
        """The first messages of guests' older threads, which say when each last had a reply.

        One call shows all that are on a page, and the pages between notices are skipped.
        """
        records = (thread.record for thread in self._threads.values())
        guests = (record for record in records if record.guest and record.channel == channel)
        wanted = {r.ts for r in guests if when(r.ts) < when(oldest) and _is_live(r, newest)}
        found: list[Json] = []
        while wanted:
            start = max(wanted, key=when)
            page = await self._web.call(
                "conversations.history",
                Priority.BACKGROUND,
                channel=channel,
                latest=str(when(start) + Decimal("0.000001")),
                limit=PAGE,
            )
            found += (shown := [m for m in page.get("messages", ()) if m["ts"] in wanted])
            wanted -= {start, *(message["ts"] for message in shown)}
        return found

    async def _read_thread(
        self, channel: str, ts: str, mark: str, refusals: list[RefusedError]
    ) -> str:
        """Returns the thread's new mark. A refusal of this thread alone is added to `refusals`."""
        try:
            replies = await self._web.replies(channel, ts, Priority.BACKGROUND, oldest=mark)
        except MessageRefusedError as error:
            if error.code != "thread_not_found":
                refusals.append(error)
            return mark
        later = [reply for reply in replies if when(reply["ts"]) > when(mark)]
        for reply in later:
            await self._offer(channel, reply)
        return str(later[-1]["ts"]) if later else mark
