"""The message that asks for an approval or an answer, and what its buttons mean."""

from typing import Literal

import msgspec

from longwatch.store import TurnEvent

from ..sessions.views import Approval
from ..text import inert
from . import text
from .web import Json

MAX_DETAIL_CHARS = 2800  # a longer command or diff is posted before its card
MAX_QUESTIONS, MAX_OPTIONS = 10, 25
_VERDICTS = {"allow": "Allowed", "allow_session": "Allowed for this session", "deny": "Denied"}


class Click(msgspec.Struct, frozen=True, omit_defaults=True):
    """A button's `value`."""

    thread_ts: str
    approval: str
    decision: Literal["allow", "allow_session", "deny"]
    question: int | None = None
    option: int = 0


def is_long(detail: str) -> bool:
    return len(text.defuse(inert(detail))) > MAX_DETAIL_CHARS


def asking(thread_ts: str, approval: Approval) -> Json:
    def button(label: str, action_id: str, click: Click, style: str = "") -> Json:
        value = msgspec.json.encode(click).decode()
        shown = {
            "type": "button",
            "text": _plain(label, 75),
            "action_id": action_id,
            "value": value,
        }
        return shown | ({"style": style} if style else {})

    def decides(
        label: str, decision: Literal["allow", "allow_session", "deny"], style: str
    ) -> Json:
        return button(label, decision, Click(thread_ts, approval.id, decision), style)

    if not approval.questions:
        title = f"{approval.tool_name} needs approval"
        buttons = [
            decides("Allow", "allow", "primary"),
            decides("Allow for this session", "allow_session", ""),
            decides("Deny", "deny", "danger"),
        ]
        blocks = [
            _section(title),
            _detail(approval.detail),
            {"type": "actions", "elements": buttons},
        ]
        return {"text": text.escape(title[:200]), "blocks": blocks}
    blocks = []
    for number, question in enumerate(approval.questions[:MAX_QUESTIONS]):
        options = [
            button(
                label,
                f"answer-{number}-{index}",
                Click(thread_ts, approval.id, "allow", number, index),
            )
            for index, label in enumerate(question.options[:MAX_OPTIONS])
        ]
        blocks.append(_section(question.text))
        blocks += [{"type": "actions", "elements": options}] if options else []
    blocks.append(
        {"type": "context", "elements": [_plain("Or reply: !answer your own words", 100)]}
    )
    blocks.append({"type": "actions", "elements": [decides("Don't answer", "deny", "")]})
    return {"text": "The agent has a question", "blocks": blocks}


def decided(events: list[TurnEvent]) -> Json:
    """From the trace events of one approval."""
    request = next((event for event in events if event.type == "approval_request"), None)
    verdict = "No longer needed"
    if made := next((event for event in events if event.decision), None):
        answers = "; ".join(made.answers.values())
        what = f"Answered “{answers}”" if answers else _VERDICTS[made.decision or "deny"]
        verdict = f"{what} by {made.by}" + (f": {made.text}" if made.text else "")
    shown = [_detail(request.text)] if request else []
    return {"text": text.escape(verdict[:500]), "blocks": [*shown, _section(verdict)]}


def _detail(detail: str) -> Json:
    """As rich text, in which nothing is markup, so that it is exactly what would run."""
    if is_long(detail):
        return _section("It is long, and so is shown in full above.")
    content = [{"type": "text", "text": text.defuse(inert(detail)) or " "}]
    return {
        "type": "rich_text",
        "elements": [{"type": "rich_text_preformatted", "elements": content}],
    }


def _section(words: str) -> Json:
    return {"type": "section", "text": _plain(words, 1000)}


def _plain(words: str, limit: int) -> Json:
    words = text.defuse(inert(words)).strip() or "…"
    shown = words if len(words) <= limit else words[: limit - 1] + "…"
    return {"type": "plain_text", "text": shown, "emoji": False}
