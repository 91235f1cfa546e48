"""What a target is told, and its words for a person."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import UNSET, Struct
from msgspec.structs import replace

from longwatch.parsers import Work
from longwatch.store.journal import PauseCause, SessionEvent
from longwatch.store.records import Moment, Outcome, new_id, utc_now

from ...config.notify_settings import NotifySettings
from ...service.schemas import PullView
from ...wording import pause_facts
from ...wording.text import one_line, plural
from ...wording.turn_facts import held_advice

MAX_LISTED_WAITING, MAX_LISTED_ENDED = 10, 10  # in one summary
TITLE_CHARS = 80

_HEADINGS = {"waiting": "Waiting for you", "answered": "Answered", "failed": "Failed"}


class Notice(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A program gets this as JSON. It begins with the fields of the event that it tells."""

    type: Literal[
        "turn_ended",
        "check_ended",
        "waiting",
        "paused",
        "landing",
        "summary",
        "report",
        "gap",
        "test",
    ]
    key: str
    at: Moment
    session: str = ""
    project: str = ""
    provider: str = ""
    turn_id: str = ""
    message_ids: tuple[str, ...] = ()
    status: Outcome | None = None
    final: bool | None = None
    seconds: float = 0.0
    approval_id: str = ""
    held: int = 0
    cause: PauseCause | None = None
    until: Moment | None = None
    stage: str = ""
    outcome: str = ""  # This is one of the words that `on` takes.
    title: str = ""
    detail: str = ""  # This is the request, the error or the check's result.
    excerpt: str = ""
    value: Any = UNSET  # This is the JSON that fitted the message's schema.
    pull_request: PullView | None = None
    background: tuple[Work, ...] = ()  # This still ran when the notice was made.
    link: str = ""


def outcome_of(event: SessionEvent | Notice) -> str:
    return "interrupted" if event.status == "cancelled" else event.status or event.type


def headline(notice: Notice) -> str:
    """It is always one line, since some services put it in a header."""
    if not notice.session:
        return notice.title
    heading = notice.stage.capitalize() or _HEADINGS.get(notice.outcome, "Interrupted")
    return f"{heading}: {one_line(notice.title or notice.session, TITLE_CHARS)}"


def body(notice: Notice) -> str:
    """Plain text, without the link."""
    facts = [notice.project, notice.session and f"session {notice.session}"]
    facts += [_duration(notice.seconds)] if notice.seconds >= 1 else []
    held = notice.held and f"{plural(notice.held, 'message')} held; {held_advice(notice.session)}."
    works = (": ".join(filter(None, (work.kind, work.subject))) for work in notice.background)
    background = notice.background and f"Background work goes on: {'; '.join(works)}"
    # A phone shows only the first lines, so what is unfinished comes before the answer.
    parts = [notice.detail, held or "", background or "", notice.excerpt]
    parts.append(" · ".join(filter(None, facts)))
    return "\n\n".join(filter(None, parts))


def without_text(notice: Notice) -> Notice:
    """A title is text too, since it begins as the first prompt. The other notices are our words."""
    if not notice.session:
        return notice
    kinds = tuple(Work(work.kind) for work in notice.background)
    return replace(
        notice,
        title=notice.session,
        detail="",
        excerpt="",
        value=UNSET,
        pull_request=None,
        background=kinds,
    )


def as_sent_to(settings: NotifySettings, notice: Notice) -> Notice:
    """All that a target may know of a notice."""
    if settings.gets_text:
        return notice
    if settings.is_public:
        notice = replace(notice, project="", provider="", message_ids=(), seconds=0.0, link="")
    return without_text(notice)


def without_quotes(notice: Notice) -> Notice:
    """For a target that may be refusing something that a person or an agent wrote."""
    why = "The target did not take the full notice. See: longwatch ls"
    return replace(without_text(notice), detail=why)


def summary(
    key: str, counts: Mapping[str, int], waiting: list[Notice], ended: list[Notice], link: str
) -> Notice:
    """`counts` is by outcome, and the lists are of those that there is room for."""
    left = Counter(counts)
    waits = left.pop("waiting", 0)
    totals = [f"{waits:,} waiting for you"] if waits else []
    totals += [
        f"{left[o]:,} {o}" for o in ("failed", "interrupted", "answered", "paused") if left[o]
    ]
    lines = _lines(waiting, "request")
    if more := waits - len(waiting):
        lines.append(f"…and {plural(more, 'more request')} waiting. See: longwatch ls")
    lines += _lines(ended, "turn")
    if more := left.total() - len(ended):
        lines.append(f"…and {plural(more, 'more turn')}. See: longwatch ls")
    return Notice(
        type="summary",
        key=key,
        at=utc_now(),
        outcome="waiting" if waits else "failed" if left["failed"] else "answered",
        title=f"longwatch: {', '.join(totals)}",
        detail="\n".join(lines),
        link=link,
    )


def of_pause(event: SessionEvent, link: str) -> Notice:
    """It names no session, since the pause is of them all."""
    what = "the daily limit on spending is reached"
    if event.cause != "daily_limit":
        what = f"{event.provider} is at its usage limit"
    when = f"at {pause_facts.when(event.until)}" if event.until else "when a try gets through"
    return Notice(
        **{
            name: getattr(event, name)
            for name in ("type", "key", "at", "provider", "cause", "until")
        },
        outcome="paused",
        title=f"Work is paused: {what}",
        detail=f"What waits goes on by itself {when}. {pause_facts.advice(event.cause or '')}",
        link=link,
    )


def gap(why: str, link: str) -> Notice:
    detail = f"Some notices may never have reached you, since {why}. See: longwatch ls"
    title = "longwatch: notices were missed"
    return Notice(type="gap", key=new_id(), at=utc_now(), title=title, detail=detail, link=link)


def trial(name: str, link: str) -> Notice:
    title, detail = "longwatch: this is a test", f"The target notify.{name} works."
    return Notice(type="test", key=new_id(), at=utc_now(), title=title, detail=detail, link=link)


def _lines(listed: list[Notice], noun: str) -> list[str]:
    """A line names a session, so several of its turns share one."""
    counts = Counter(map(_line, listed))
    return [f"{line}, {plural(n, noun)}" if n > 1 else line for line, n in counts.items()]


def _line(notice: Notice) -> str:
    session = "" if notice.title == notice.session else notice.session
    where = ", ".join(filter(None, (one_line(notice.project, 40), session)))
    held = f", {plural(notice.held, 'message')} held" if notice.held else ""
    return headline(notice) + (where and f" ({where})") + held


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"
