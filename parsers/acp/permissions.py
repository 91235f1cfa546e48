"""Requests for permission: what a person is shown, and which option their decision selects."""

from msgspec.structs import replace

from .. import wire
from ..base import PendingApproval
from ..commands import Decision
from ..descriptions import Description, FileEdit
from ..events import ApprovalRequest, Question
from ..wire import Json, as_object, as_objects, as_text, as_texts
from . import agents, edits, messages, tool_calls
from .tool_calls import ToolCall

REASON_LOST = (
    "ACP has no place for the reason for a denial, so the agent was told only that the request is "
    "denied. Send the reason as a message if it matters."
)
_REASON_WOULD_BE_LOST = "If you deny it, the agent is not told your reason."
_NO_DIFF = "The agent gives no diff for this change."
_MAY_WIDEN = "It may widen gemini's sandbox, since gemini will not allow it for the session."
_OPTION_NOTES = {
    "allow_always": "The agent remembers this.",
    "reject_once": "This denies it.",
    "reject_always": "This denies it, and the agent remembers that.",
}
_PLAIN_INPUT = {"command", "description", "timeout", "cwd", "workdir", "directory", "dir_path"}


def reply(pending: PendingApproval, decision: Decision) -> bytes:
    """It selects the option that does least, and cancels if there is none for this decision."""
    request, questions = pending.request, pending.event.questions
    options = _options(as_object(request.get("params")), "allow" if decision.allow else "reject")
    option_id = options[0]["optionId"] if options else None
    if decision.allow and (shown := pending.event.description) and shown.takes_only_options:
        choices = _choices(as_object(request.get("params")))
        chosen = choices.get(decision.answers.get(questions[0].text, ""), {})
        return messages.permission_reply(request["id"], chosen.get("optionId", option_id))
    if not (questions and decision.allow):
        return messages.permission_reply(request["id"], option_id)
    answers = {str(n): decision.answers.get(one.text, "") for n, one in enumerate(questions)}
    return messages.permission_reply(request["id"], option_id, answers=answers)


def approval_for(
    approval_id: str, call: ToolCall, params: Json, *, can_warn_later: bool, is_gemini: bool
) -> ApprovalRequest:
    fields = call.fields()
    description, given = tool_calls.describe(call.name, fields), as_object(fields.get("input"))
    if questions := agents.questions_in(call.name, given):
        asked = "\n".join(question.text for question in questions)
        return ApprovalRequest(approval_id, call.name, asked, "", call.id, questions, description)
    plan = as_text(given.get("plan")) or call.text
    if call.kind == "switch_mode" and plan:
        description = Description(kind="plan", label=fields.get("title", ""), subject=plan)
    elif path := tool_calls.plan_file(call):
        description = Description(kind="plan", label="Plan", subject=f"The plan is in {path}.")
    if choices := _choices(params):
        return _as_question(approval_id, call, description, choices)
    risks = [*description.risks, *_unshown(description, call, given), *_option_risks(params)]
    # That is the only sign by which gemini's request to widen its sandbox differs from a command.
    kinds = as_texts([option.get("kind") for option in as_objects(params.get("options"))])
    may_widen = is_gemini and call.kind == "execute" and "allow_always" not in kinds
    if may_widen:
        risks.append(_MAY_WIDEN)
    if not can_warn_later:
        risks.append(_REASON_WOULD_BE_LOST)
    return ApprovalRequest(
        approval_id,
        call.name,
        _detail(description, fields),
        "" if may_widen else _scope(call, fields),
        call.id,
        description=replace(description, risks=tuple(risks), leaves_sandbox=may_widen),
    )


def file_edit(params: Json) -> FileEdit:
    piece = as_object(params.get("toolCall"))
    call = ToolCall(as_text(piece.get("toolCallId")))
    call.update(piece)
    return edits.file_edit(call)


def _choices(params: Json) -> dict[str, Json]:
    """Every option by a name of its own, if allow and deny do not say which one is meant."""
    if len(_options(params, "allow")) < 2 and len(_options(params, "reject")) < 2:
        return {}
    choices: dict[str, Json] = {}
    for number, option in enumerate(as_objects(params.get("options")), 1):
        is_plain_denial = [option] == _options(params, "reject")
        if "optionId" in option and not is_plain_denial:
            name = as_text(option.get("name")).strip() or f"Option {number}"
            while name in choices:
                name += f" ({number})"
            choices[name] = option
    return choices


def _as_question(
    approval_id: str, call: ToolCall, description: Description, choices: dict[str, Json]
) -> ApprovalRequest:
    fields = call.fields()
    said = (fields.get("title"), call.text if call.text != description.subject else "")
    text = "\n".join(dict.fromkeys(filter(None, said))) or "What should the agent do?"
    notes = tuple(_OPTION_NOTES.get(as_text(one.get("kind")), "") for one in choices.values())
    question = Question(text, tuple(choices), descriptions=notes if any(notes) else ())
    detail = _detail(description, fields)
    if description.kind == "other" and not call.input:
        description = Description(kind="question", subject=text)
    description = replace(description, takes_only_options=True)
    return ApprovalRequest(approval_id, call.name, detail, "", call.id, (question,), description)


def _options(params: Json, verb: str) -> list[Json]:
    options = [option for option in as_objects(params.get("options")) if "optionId" in option]
    once = [option for option in options if option.get("kind") == f"{verb}_once"]
    return once or [option for option in options if option.get("kind") == f"{verb}_always"]


def _option_risks(params: Json) -> list[str]:
    allowing, rejecting = _options(params, "allow"), _options(params, "reject")
    name = as_text(allowing[0].get("name")) if allowing else ""
    risks = []
    if not allowing:
        risks.append("The agent offers no way to allow it, so either answer denies it.")
    elif allowing[0]["kind"] == "allow_always":
        risks.append(f"The agent cannot allow it just once. To allow it is to choose: {name}")
    if rejecting and rejecting[0]["kind"] == "reject_always":
        risks.append("The agent cannot deny it just once, and will remember a denial.")
    return risks


def _unshown(description: Description, call: ToolCall, given: Json) -> list[str]:
    """What the request says besides the description's subject and diff."""
    notes = []
    if call.text and call.text != description.subject:
        notes.append(f"The agent says: {call.text}")
    if description.kind == "run":
        given = {key: value for key, value in given.items() if key not in _PLAIN_INPUT}
    if tool_calls.is_opencodes_edit(given):
        return notes  # The daemon makes its diff.
    if given and description.kind not in ("other", "plan") and not description.diff:
        notes.append(f"It has this input: {wire.to_json(given)}")
    if description.kind == "edit" and call.kind == "edit" and not description.diff:
        notes.append(_NO_DIFF)
    if description.kind == "other" and not (given or call.text):
        notes.append(
            "The agent gives only this title, which may not be all that the tool is given."
        )
    return notes


def _detail(description: Description, fields: Json) -> str:
    if description.kind in ("run", "plan"):
        return description.subject
    if description.diff:
        return description.diff
    given = wire.to_json(fields["input"]) if "input" in fields else ""
    parts = (fields.get("title"), *fields.get("paths", ()), given)
    return "\n".join(dict.fromkeys(part for part in parts if part))


def _scope(call: ToolCall, fields: Json) -> str:
    """It is empty if the request says too little to tell it from a wider one."""
    if any(file.get("type") in ("delete", "move") for file in as_objects(call.input.get("files"))):
        return ""
    if call.kind == "edit" and (call.changes or tool_calls.is_opencodes_edit(call.input)):
        return f"edit {wire.to_json(fields.get('paths'))}"
    given = fields.get("input")
    if call.kind == "switch_mode" or not (given or (call.kind == "execute" and "title" in fields)):
        return ""
    if call.kind == "execute" and tool_calls.command_of(as_object(given)):
        # A model words its description anew each time, and some agents put that into the title.
        effect = {key: value for key, value in as_object(given).items() if key != "description"}
        return f"{call.name} {wire.to_sorted_json([effect, fields.get('paths')])}"
    return f"{call.name} {wire.to_sorted_json([fields, call.text])}"
