"""Makes a thread show what its session has: finished turns, approvals, and progress."""

import contextlib

import msgspec
import trio
from msgspec.structs import replace

from longwatch.store import ConversationTurn, TurnEvent
from longwatch.store.records import utc_now

from ..errors import LongwatchError
from ..service.schemas import Approval, SessionView
from ..wording import pause_facts
from ..wording.text import code_block, plural, tool_summary
from ..wording.turn_facts import ending
from . import cards, commands, long_posts, lost_records, mrkdwn, patches
from .errors import MessageRefusedError, NoSpareError, RefusedError
from .rate_limits import Priority
from .thread import Thread
from .web import Json

QUIET_SECONDS = 2.0  # an answer that comes sooner gets no progress message
PROGRESS_SECONDS = 3.0
STATUS_SECONDS = 1800  # Slack drops it after an hour
TURNS_SEARCHED = 20
_NOTICES = ("conversation_lost", "fallback", "handoff", "unknown_cost", "untrusted")
_STATUSES = {"idle": "active", "waiting": "suspended"}
_VERDICTS = {"passed": "✅ **The check passed.**", "stopped": "⏹️ **The check was stopped.**"}
_REACTIONS = {"answered": "white_check_mark", "failed": "x", "interrupted": "black_square_for_stop"}


class Outgoing:
    """One thread as the subscriber to its session. It owns the progress message and status."""

    def __init__(self, thread: Thread) -> None:
        self._thread, self._record = thread, thread.record
        self._web = thread.workspace.web
        self._status: tuple[str, float] = ("", 0.0)
        self._busy_since: float | None = None
        self._progress, self._progress_at = "", 0.0

    async def prepare(self) -> None:
        thread, record = self._thread, self._record
        await lost_records.ensure_whole(thread)
        await thread.settle()
        await patches.deliver(thread)
        for key in list(record.notes):
            await long_posts.deliver(thread, key, record.notes[key])
            del record.notes[key]
            record.forget_text(key)

    async def deliver(self, turn: ConversationTurn) -> None:
        thread, record = self._thread, self._record
        if not self._is_owed(turn):
            return
        if markdown := "\n\n".join(filter(None, (_as_markdown(turn), _held_remark(turn)))):
            await long_posts.deliver(thread, turn.id, markdown)
        if turn.role == "assistant":
            # The answer is out before this waits for the snapshot of its files.
            changes = await thread.hosted.changes_of_turn(turn.id)
            if changes and changes.files:
                await long_posts.close_with(thread, turn.id, markdown, str(changes))
        if turn.outcome == "answered":  # Slack shows what is unread. A failure stays new as well.
            with contextlib.suppress(LongwatchError):
                await thread.hosted.see(turn.id)
        # Nothing waits from here until the cursor has moved, so no save can hold only one change.
        record.forget_text(turn.id)
        if turn.next_try:
            return
        if turn.status:
            record.asked = [key for key in record.asked if key not in turn.work_ids]
        indicators = thread.workspace.indicators
        if turn.status in _REACTIONS and not indicators.has_status(record.channel, record.ts):
            for message_id in filter(self._is_from_slack, turn.work_ids):
                ts = message_id.rpartition(":")[2]
                indicators.react(record.channel, ts, _REACTIONS[turn.status])

    async def show(self, session: SessionView) -> float | None:
        if self._record.guest:
            if not self._thread.has_session:
                return None
            session = await self._as_seen_from_here(session)
        try:
            await self._update_cards(session)
            with contextlib.suppress(NoSpareError):
                await self._update_progress(session)
        finally:
            self._update_status(session)
        is_done = session.state == "idle" and not self._record.progress_ts
        return None if is_done else PROGRESS_SECONDS

    async def save(self) -> None:
        if self._record.cards and not self._thread.has_session:  # They may quote a question.
            for card in self._record.cards.values():
                card.answers = {}
        await self._thread.file.save()

    def _is_owed(self, turn: ConversationTurn) -> bool:
        """What a guest does for others reaches the thread only as a notice."""
        record = self._record
        if not record.guest:
            return True
        if not self._thread.has_session:
            return False
        if turn.notice:
            return bool(record.handled or record.pending)  # Someone here has taken part.
        return any(message_id in record.asked for message_id in turn.work_ids)

    async def _as_seen_from_here(self, session: SessionView) -> SessionView:
        thread, record = self._thread, self._record
        if await thread.has_work_under_way():
            return session
        known = {*record.announced, *record.cards}
        approvals = [approval for approval in session.approvals if approval.id in known]
        state = "queued" if await thread.has_work_under_way(or_queued=True) else "idle"
        blocked = session.blocked or (None if session.state == "queued" else "behind other work")
        return replace(session, state=state, approvals=approvals, blocked=blocked)

    def _is_from_slack(self, message_id: str) -> bool:
        return message_id.startswith(f"{self._thread.workspace.team}:{self._record.channel}:")

    async def _update_cards(self, session: SessionView) -> None:
        record = self._record
        for approval in session.approvals:
            if approval.id not in record.cards:
                await self._ask(approval)
        for key in record.cards.keys() - {approval.id for approval in session.approvals}:
            content = cards.decided(await self._events_of(key, session))
            if card := record.cards.get(key):
                await self._close(card.ts, content)
            record.cards.pop(key, None)
            record.forget_text(key)

    async def _ask(self, approval: Approval) -> None:
        """Buttons are offered only under the whole of what they decide."""
        thread, ts = self._thread, self._record.ts

        async def try_card(*, is_shown_above: bool) -> bool:
            card = cards.asking(ts, approval, is_shown_above=is_shown_above)
            with contextlib.suppress(MessageRefusedError):
                await thread.post(f"card:{approval.id}", **card)
                return True
            return False

        if not cards.is_long(approval) and await try_card(is_shown_above=False):
            return
        is_whole = await long_posts.deliver(thread, approval.id, cards.in_full(approval))
        if not (is_whole and await try_card(is_shown_above=True)):
            plain = cards.without_buttons(thread.session, approval)
            await thread.post(f"card:{approval.id}", **plain)

    async def _close(self, ts: str, content: Json) -> None:
        """A card that cannot be changed is left as it is. Its buttons then decide nothing."""
        words_only: Json = content | {"blocks": []}
        for form in (content, words_only):
            with contextlib.suppress(MessageRefusedError):
                return await self._change("chat.update", Priority.NEEDED, ts, parse="none", **form)

    async def _events_of(self, approval_id: str, session: SessionView) -> list[TurnEvent]:
        events = [event for event in session.events if event.approval_id == approval_id]
        if not events:
            page = await self._thread.hosted.turns(TURNS_SEARCHED, "newest")
            events = [e for turn in page.turns for e in turn.events if e.approval_id == approval_id]
        return events

    async def _update_progress(self, session: SessionView) -> None:
        """Only with what the rate limits have to spare, so that it never delays an answer."""
        record, now = self._record, trio.current_time()
        if session.state == "idle":
            self._busy_since = None
            if record.progress_ts:
                with contextlib.suppress(RefusedError):
                    await self._change("chat.delete", None, record.progress_ts)
                record.progress_ts = self._progress = ""
            return
        self._busy_since = self._busy_since or now
        line = mrkdwn.escape(_progress_line(session))
        is_due = (
            now - self._busy_since >= QUIET_SECONDS and now - self._progress_at >= PROGRESS_SECONDS
        )
        if not is_due or line == self._progress:
            return
        with contextlib.suppress(RefusedError):
            if record.progress_ts:
                await self._change("chat.update", None, record.progress_ts, text=line, parse="none")
            elif session.state != "waiting":
                delivery = f"progress:{record.last_post}"
                await self._thread.post(delivery, None, text=line, mrkdwn=False)
        self._progress, self._progress_at = line if record.progress_ts else "", now

    def _update_status(self, session: SessionView) -> None:
        if self._record.guest and not self._record.handled:
            return
        status, now = _STATUSES.get(session.state, "processing"), trio.current_time()
        if status != self._status[0] or now - self._status[1] > STATUS_SECONDS:
            self._thread.workspace.indicators.set_status(
                self._record.channel, self._record.ts, status
            )
            self._status = status, now

    async def _change(
        self, method: str, priority: Priority | None, ts: str, **content: object
    ) -> None:
        await self._web.call(method, priority, channel=self._record.channel, ts=ts, **content)


def _as_markdown(turn: ConversationTurn) -> str:
    if turn.notice in ("work_ended", "landed", "not_landed", "review"):
        return code_block(turn.text)  # It quotes commands, branches or a check's output.
    if turn.role != "assistant" and turn.outcome:
        return _check_result(turn)
    if turn.role != "assistant":
        return f"_{turn.text}_" if turn.notice in _NOTICES else ""
    if turn.recovery and turn.next_try and turn.next_try.fruitless:
        return ""  # The thread was told when the work was first cut off.
    parts = [] if turn.message_ids else ["_Unprompted: the agent added this by itself._"]
    if ended := ending(
        turn.status or "interrupted",
        turn.error,
        has_text=bool(turn.text),
        goes_on=bool(turn.next_try),
    ):
        sign = "⏸️" if turn.next_try else "⚠️" if turn.status == "failed" else "⏹️"
        reset = f"The limit resets at {pause_facts.when(turn.resets_at)}." if turn.resets_at else ""
        heading = " ".join(filter(None, (f"{sign} **{ended.sentence}**", reset, ended.remark)))
        parts += [heading, code_block(ended.reason)]
    elif not turn.text.strip():
        return "_Done, with nothing to say._" if turn.message_ids else ""
    is_ours = turn.source == "longwatch"
    return "\n\n".join([*parts, commands.as_typed_in_slack(turn.text) if is_ours else turn.text])


def _held_remark(turn: ConversationTurn) -> str:
    if not (turn.setback and turn.setback.held) or turn.outcome in (None, "answered"):
        return ""
    held = plural(len(turn.setback.held), "message")
    return f"⏸️ {held} held. Reply to go on from here, or send `!resume` to let the queue run."


def _check_result(turn: ConversationTurn) -> str:
    """Only the last round says how the work went. Its first paragraph quotes the command."""
    if not turn.until:
        return "⏹️ **The work was stopped before its next try.**"
    if not turn.check:
        return "⏹️ **The work was stopped before its check passed.**"
    if not turn.is_final:
        return ""
    verdict = _VERDICTS.get(turn.check.outcome, "⚠️ **The last check failed.**")
    said = turn.text if turn.review else turn.text.partition("\n\n")[0]  # Findings are for people.
    return "\n\n".join([verdict, code_block(said)])


def _progress_line(session: SessionView) -> str:
    if session.state == "waiting":
        return "Waiting for a decision."
    if session.state == "queued":
        place = f"number {session.place} in line for an agent" if session.place else "starting"
        return f"{'Paused' if session.paused else 'Queued'}: {session.blocked or place}."
    calls = [event for event in session.events if event.type == "tool_use"]
    parts = ["Working…"]
    if calls:
        minutes = (utc_now() - (calls[0].at or utc_now())).total_seconds() // 60
        parts += [f"{minutes:.0f} min"] if minutes >= 1 else []
        parts.append(f"step {len(calls)}: {tool_summary(msgspec.to_builtins(calls[-1]))}")
    if session.partial_text:
        parts.append(f"{len(session.partial_text.split())} words so far")
    return " · ".join([*parts, *([f"{session.queued} more queued"] if session.queued else [])])
