"""The message that asks for an approval or an answer, and what its buttons mean."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from longwatch.parsers import Question
from longwatch.parsers.wire import as_object, as_objects, as_text
from longwatch.store import TurnEvent

from ..service.history.turn_views import shown_approval
from ..service.schemas import Approval
from ..wording import request_facts
from ..wording.request_facts import Section
from ..wording.text import code_block, exact
from . import mrkdwn
from .web import Json

MAX_DETAIL_CHARS = 2800  # a longer command, diff or question is posted before its card
MAX_NOTICE_CHARS = 2000  # of the directory and the risks, repeated under a long request
MAX_QUESTIONS, MAX_OPTIONS = 10, 25  # that get buttons; a typed reply reaches them all
MAX_CHECKBOXES = 10  # in one group
_VERDICTS = {"allow": "Allowed", "allow_session": "Allowed for this session", "deny": "Denied"}
_CAPTIONS = {"directory": "Directory: ", "risk": "⚠️ Risk: "}
_SHOWN_ABOVE = "It is shown in full above."


class Click(msgspec.Struct, frozen=True, omit_defaults=True):
    """A button's `value`."""

    thread_ts: str
    approval: str
    decision: Literal["allow", "allow_session", "deny"]
    question: int | None = None
    option: int = 0
    submits: bool = False  # the answer is what is ticked, and not `option`


def is_long(approval: Approval) -> bool:
    """Whether `in_full` must be posted first, because a card cannot show all of it."""
    questions = approval.questions
    too_many = len(questions) > MAX_QUESTIONS or any(
        len(q.options) > MAX_OPTIONS for q in questions
    )
    wording = [_wording(approval), *map(_worded, approval.sections)]
    return too_many or len(mrkdwn.defuse("\n".join(wording))) > MAX_DETAIL_CHARS


def in_full(approval: Approval) -> str:
    """As Markdown. Only a plan is left for Slack to format."""
    parts = [code_block(_wording(approval))] if approval.questions else []
    for section in approval.sections:
        if section.kind in ("markdown", "note"):
            parts.append(section.text)
        else:
            parts.append(code_block(_worded(section), "diff" if section.kind == "diff" else ""))
    return "\n\n".join(parts)


def asking(thread_ts: str, approval: Approval, *, is_shown_above: bool) -> Json:
    def decides(
        label: str, decision: Literal["allow", "allow_session", "deny"], style: str
    ) -> Json:
        return _button(label, decision, Click(thread_ts, approval.id, decision), style)

    if not approval.questions:
        title = f"{request_facts.name(msgspec.to_builtins(approval))} needs approval"
        buttons = [
            decides("Allow", "allow", "primary"),
            decides("Allow for this session", "allow_session", ""),
            decides("Deny", "deny", "danger"),
        ]
        effect = _effect(approval, is_shown_above=is_shown_above)
        blocks = [_section(title), *effect, {"type": "actions", "elements": buttons}]
        return {"text": mrkdwn.escape(title[:200]), "blocks": blocks}
    blocks = [_section(_SHOWN_ABOVE)] if is_shown_above else []
    for number, question in enumerate(approval.questions[:MAX_QUESTIONS]):
        wording = _question_wording(approval, number)
        blocks.append(
            _section(wording.partition("\n")[0], 200) if is_shown_above else _section(wording)
        )
        click = Click(thread_ts, approval.id, "allow", number)
        if question.options:
            controls = (_checkboxes if question.multiple else _option_buttons)(question, click)
            blocks.append({"type": "actions", "block_id": _block_id(number), "elements": controls})
    if not is_shown_above:  # A question may be about a command or an edit.
        blocks += [_block(part) for part in approval.sections if part.kind not in _CAPTIONS]
    blocks += _notices(approval.sections, is_shown_above=is_shown_above)
    blocks.append({"type": "context", "elements": [_plain(_how_to_reply(approval), 200)]})
    blocks.append({"type": "actions", "elements": [decides("Don't answer", "deny", "")]})
    return {"text": "The agent has a question", "blocks": blocks}


def without_buttons(session: str, approval: Approval) -> Json:
    """For when Slack refuses the card, or could not show all that is asked."""
    if approval.questions:
        words = f"The agent has a question. {_how_to_reply(approval)}"
    else:
        where = f"{session} {approval.id}"
        words = (
            "The agent needs approval, and Slack could not show the request with its buttons. "
            f"Read it in the console, or with: longwatch show {session}\n"
            f"Decide it there, or with: longwatch approve {where} (or longwatch deny)"
        )
    return {"text": mrkdwn.escape(words), "mrkdwn": False}


def ticked(state: Json, question: int) -> list[int]:
    """The options that a click's `state` shows as ticked."""
    groups = as_object(as_object(state.get("values")).get(_block_id(question))).values()
    options = (o for group in groups for o in as_objects(as_object(group).get("selected_options")))
    values = (as_text(option.get("value")) for option in options)
    return sorted({int(value) for value in values if value.isdecimal() and len(value) < 4})


def decided(events: list[TurnEvent]) -> Json:
    """From the trace events of one approval."""
    request = next((event for event in events if event.type == "approval_request"), None)
    verdict = "No longer needed"
    if made := next((event for event in events if event.decision), None):
        answers = "; ".join(made.answers.values())
        what = f"Answered “{answers}”" if answers else _VERDICTS[made.decision or "deny"]
        verdict = f"{what} by {made.by}" + (f": {made.text}" if made.text else "")
    shown = []
    if request:
        approval = shown_approval(request)
        shown = _effect(approval, is_shown_above=is_long(approval))
    return {"text": mrkdwn.escape(verdict[:500]), "blocks": [*shown, _section(verdict)]}


def _block_id(question: int) -> str:
    return f"question-{question}"


def _wording(approval: Approval) -> str:
    numbers = range(len(approval.questions))
    return "\n\n".join(_question_wording(approval, n) for n in numbers)


def _question_wording(approval: Approval, number: int) -> str:
    lines = request_facts.question_lines(msgspec.to_builtins(approval.questions[number]))
    return (f"Q{number + 1}: " if len(approval.questions) > 1 else "") + "\n".join(lines)


def _how_to_reply(approval: Approval) -> str:
    if approval.description and approval.description.takes_only_options:
        return "You can reply with an option or its number."
    several = " Answer in order, or with a line for each." if len(approval.questions) > 1 else ""
    return f"You can reply with an option, its number or your own words.{several}"


def _option_buttons(question: Question, click: Click) -> list[Json]:
    return [
        _button(label, f"answer-{click.question}-{index}", replace(click, option=index))
        for index, label in enumerate(question.options[:MAX_OPTIONS])
    ]


def _checkboxes(question: Question, click: Click) -> list[Json]:
    options = [
        {"text": _plain(label, 75), "value": str(index)}
        for index, label in enumerate(question.options[:MAX_OPTIONS])
    ]
    groups = [
        {
            "type": "checkboxes",
            "action_id": f"tick-{click.question}-{first}",
            "options": options[first : first + MAX_CHECKBOXES],
        }
        for first in range(0, len(options), MAX_CHECKBOXES)
    ]
    submit = _button("Submit", f"submit-{click.question}", replace(click, submits=True), "primary")
    return [*groups, submit]


def _button(label: str, action_id: str, click: Click, style: str = "") -> Json:
    value = msgspec.json.encode(click).decode()
    shown = {"type": "button", "text": _plain(label, 75), "action_id": action_id, "value": value}
    return shown | ({"style": style} if style else {})


def _effect(approval: Approval, *, is_shown_above: bool) -> list[Json]:
    notices = _notices(approval.sections, is_shown_above=is_shown_above)
    if is_shown_above:
        return [_section(_SHOWN_ABOVE), *notices]
    asked = [_section(_wording(approval))] if approval.questions else []
    body = [_block(section) for section in approval.sections if section.kind not in _CAPTIONS]
    return [*asked, *body, *notices]


def _notices(sections: Sequence[Section], *, is_shown_above: bool) -> list[Json]:
    """The directory and the risks, which stay next to the buttons however long the rest is."""
    notices = [section for section in sections if section.kind in _CAPTIONS]
    if is_shown_above and sum(len(_worded(notice)) for notice in notices) > MAX_NOTICE_CHARS:
        notices = [Section("risk", "Its directory and risks do not fit here. Read them above.")]
    lines = [
        {
            "type": "rich_text_section",
            "elements": [_text(_worded(notice)) | {"style": {"bold": notice.kind == "risk"}}],
        }
        for notice in notices
    ]
    return [{"type": "rich_text", "elements": lines}] if lines else []


def _worded(section: Section) -> str:
    return _CAPTIONS.get(section.kind, "") + section.text


def _block(section: Section) -> Json:
    """Code goes as rich text, in which nothing is markup, so that it is exactly what would run."""
    if section.kind == "note":
        return _section(section.text)
    if section.kind == "markdown":
        return {"type": "markdown", "text": mrkdwn.defuse(section.text)}
    code = {"type": "rich_text_preformatted", "elements": [_text(section.text)]}
    language = {"language": "diff"} if section.kind == "diff" else {}
    return {"type": "rich_text", "elements": [code | language]}


def _text(words: str) -> Json:
    return {"type": "text", "text": mrkdwn.defuse(words) or " "}


def _section(words: str, limit: int = MAX_DETAIL_CHARS) -> Json:
    return {"type": "section", "text": _plain(words, limit)}


def _plain(words: str, limit: int) -> Json:
    words = mrkdwn.defuse(exact(words)).strip() or "…"
    shown = words if len(words) <= limit else words[: limit - 1] + "…"
    return {"type": "plain_text", "text": shown, "emoji": False}
