"""Makes the notice of an event, from what its session still has."""

import contextlib
from collections.abc import Iterator
from urllib.parse import urlencode

import trio
from msgspec import to_builtins
from msgspec.structs import replace

from longwatch.parsers import Work
from longwatch.store import ConversationTurn
from longwatch.store.journal import SessionEvent

from ...config.host_names import ANY_HOST, qualified, split
from ...config.keys import Config
from ...errors import LongwatchError, MissingError, UnavailableError
from ...service.hosts.host_schemas import OUTBOX_SOURCE
from ...service.hosts.other_hosts import Letters
from ...service.messages.outcomes import brief_cause
from ...service.schemas import Approval
from ...service.service import Service
from ...wording import pull_facts
from ...wording.text import one_line, show_controls
from .notices import Notice, of_pause, outcome_of

EXCERPT_CHARS, DETAIL_CHARS = 500, 300
MAX_LISTED_WORK = 5
PATIENCE_SECONDS = 5.0  # One session that is stuck must not hold up the others' notices.
TURNS_BEFORE_CHECK = 5  # The answer that was checked is looked for among so many.

_COPIED = frozenset(Notice.__struct_fields__) & frozenset(SessionEvent.__struct_fields__)


def link_to(config: Config, event: SessionEvent | None = None) -> str:
    """It leads to the event's request or turn, and with no event to the overview."""
    base = config.http.public_url.rstrip("/")
    if not (base and event):
        return base and f"{base}/"
    target = {"request": event.approval_id} if event.approval_id else {"turn": event.turn_id}
    return f"{base}/#/s/{event.session}?{urlencode(target)}"


async def open_requests(service: Service, session: str) -> dict[str, Approval] | None:
    """By id. It is None if that cannot be known, and a request then counts as open."""
    if not (hosted := service.hosts.session(session)).may_be_active:
        return {}
    with _if_readable():
        try:
            found = await hosted.get_session()
            return {item.id: item for item in found.approvals}
        except MissingError:
            return {}
    return None


async def is_settled(service: Service, session: str, approval_id: str) -> bool:
    requests = await open_requests(service, session)
    return requests is not None and approval_id not in requests


async def compose(service: Service, event: SessionEvent, *, quotes: bool) -> Notice:
    """With `quotes` it has the agent's words. A session that is gone gets a notice all the same."""
    if event.type == "paused":
        notice, host = of_pause(event, link_to(service.config)), split(event.session)[0]
        return replace(notice, title=f"{notice.title}, on {host}") if host else notice
    notice = Notice(
        **{name: getattr(event, name) for name in _COPIED},
        outcome=outcome_of(event),
        title=event.session,
        link=link_to(service.config, event),
    )
    if event.source == OUTBOX_SOURCE and service.hosts.others:
        return await _with_its_letter(service.hosts.others.outbox, notice, quotes)
    with _if_readable():
        own = replace(event, session=split(event.session)[1])
        hosted = service.hosts.session(event.session)
        if told := await hosted.ask_its_host("POST", "/v1/notice", Notice, own, quotes=quotes):
            return _with_words_of_its_host(notice, told, quotes)
        summary = await service.sessions.stored_summary(event.session)
        if not summary or (summary.created_at or event.at) > event.at:
            return notice  # It was removed, and another session may have its name.
        notice = replace(notice, title=one_line(summary.title, 200) or event.session)
        if quotes and event.type == "waiting":
            requests = await open_requests(service, event.session) or {}
            if request := requests.get(event.approval_id):
                notice = replace(notice, detail=request.summary)
        elif quotes and event.type == "landing":
            if (landing := summary.landing) and landing.since == event.at:
                notice = replace(notice, detail=one_line(landing.detail, DETAIL_CHARS))
            elif pull := summary.pull_request:
                detail = one_line(pull_facts.line(to_builtins(pull)), 2 * DETAIL_CHARS)
                notice = replace(notice, detail=detail, pull_request=pull)
        elif quotes:
            turn = await service.history.turn_at(event.session, event.offset)
            if turn and turn.id == event.turn_id:
                notice = await _with_turn(service, notice, turn, event.offset)
    return await _with_background(service, notice) if event.final else notice


async def _with_background(service: Service, notice: Notice) -> Notice:
    """Only a session that is active has any, and none has once the daemon is leaving."""
    if service.sessions.is_active(notice.session):
        with trio.move_on_after(PATIENCE_SECONDS), contextlib.suppress(LongwatchError):
            found = await service.sessions.get_summary(notice.session)
            return replace(notice, background=_in_brief(found.background))
    return notice


def _in_brief(background: tuple[Work, ...]) -> tuple[Work, ...]:
    listed = background[:MAX_LISTED_WORK]
    return tuple(Work(one_line(work.kind), one_line(work.subject)) for work in listed)


async def _with_its_letter(outbox: Letters, notice: Notice, quotes: bool) -> Notice:
    """The event is added just before the letter's record changes."""
    with _if_readable():
        name, message_id = notice.session, next(iter(notice.message_ids), "")
        unplaced = qualified(ANY_HOST, split(name)[1])
        if letter := outbox.find(name, message_id) or outbox.find(unplaced, message_id):
            letter = await outbox.await_arrival(letter.id, PATIENCE_SECONDS)
            detail = one_line(f"The message did not arrive: {letter.detail}", DETAIL_CHARS)
            return replace(notice, title=letter.text or name, detail=detail if quotes else "")
    return notice


def _with_words_of_its_host(notice: Notice, told: Notice, quotes: bool) -> Notice:
    detail, excerpt = one_line(told.detail, DETAIL_CHARS), told.excerpt[:EXCERPT_CHARS]
    notice = replace(notice, title=one_line(told.title, 200), background=_in_brief(told.background))
    quoted = replace(
        notice,
        detail=detail,
        excerpt=show_controls(excerpt),
        value=told.value,
        pull_request=told.pull_request,
    )
    return quoted if quotes else notice


async def _with_turn(
    service: Service, notice: Notice, turn: ConversationTurn, offset: int
) -> Notice:
    answer = turn.text if turn.role == "assistant" else ""
    if turn.check:
        before = await service.history.turns_before(notice.session, offset, TURNS_BEFORE_CHECK)
        answer = next(
            (earlier.text for earlier in before if earlier.status and earlier.owed_step), ""
        )
    start = show_controls(answer.lstrip()[: EXCERPT_CHARS + 1].replace("\r\n", "\n")).rstrip()
    excerpt = start if len(start) <= EXCERPT_CHARS else start[: EXCERPT_CHARS - 1] + "…"
    return replace(
        notice, detail=brief_cause(turn, DETAIL_CHARS), excerpt=excerpt, value=turn.value
    )


@contextlib.contextmanager
def _if_readable() -> Iterator[None]:
    with trio.move_on_after(PATIENCE_SECONDS):
        try:
            yield
        except UnavailableError:
            raise
        except LongwatchError:  # The session was removed, or is damaged.
            pass
