"""Requests for permission: what a person is shown, and which option their decision selects."""

from msgspec.structs import replace

from .. import wire
from ..base import PendingApproval
from ..commands import Decision
from ..descriptions import Description, FileEdit
from ..events import ApprovalRequest
from ..wire import Json, as_object, as_objects, as_text
from . import agents, messages, tool_calls
from .tool_calls import ToolCall

REASON_LOST = (
    "ACP has no place for the reason for a denial, so the agent was told only that the request is "
    "denied. Send the reason as a message if it matters."
)
_REASON_WOULD_BE_LOST = "If you deny it, the agent is not told your reason."
_PLAIN_INPUT = {"command", "description", "timeout", "cwd", "workdir", "directory", "dir_path"}


def reply(pending: PendingApproval, decision: Decision) -> bytes:
    """It selects the option that does least, and cancels if there is none for this decision."""
    request, questions = pending.request, pending.event.questions
    options = _options(as_object(request.get("params")), "allow" if decision.allow else "reject")
    option_id = options[0]["optionId"] if options else None
    if not (questions and decision.allow):
        return messages.permission_reply(request["id"], option_id)
    answers = {str(n): decision.answers.get(one.text, "") for n, one in enumerate(questions)}
    return messages.permission_reply(request["id"], option_id, answers=answers)


def approval_for(
    approval_id: str, call: ToolCall, params: Json, *, can_warn_later: bool
) -> ApprovalRequest:
    fields = call.fields()
    description, given = tool_calls.describe(call.name, fields), as_object(fields.get("input"))
    if questions := agents.questions_in(call.name, given):
        asked = "\n".join(question.text for question in questions)
        return ApprovalRequest(approval_id, call.name, asked, "", call.id, questions, description)
    plan = as_text(given.get("plan")) or call.text
    if call.kind == "switch_mode" and plan:
        description = Description(kind="plan", label=fields.get("title", ""), subject=plan)
    risks = [*description.risks, *_unshown(description, call, given), *_option_risks(params)]
    if not can_warn_later:
        risks.append(_REASON_WOULD_BE_LOST)
    return ApprovalRequest(
        approval_id,
        call.name,
        _detail(description, fields),
        _scope(call, fields),
        call.id,
        description=replace(description, risks=tuple(risks)),
    )


def file_edit(params: Json) -> FileEdit | None:
    """A diff with no old text claims that the file is new. Only the file can confirm that."""
    call = ToolCall("")
    call.update(as_object(params.get("toolCall")))
    if len(call.changes) != 1 or call.changes[0].get("oldText"):
        return None
    change = call.changes[0]
    return FileEdit(path=as_text(change.get("path")), new=as_text(change.get("newText")))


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
    elif len(allowing) > 1:
        risks.append(f"The agent offers several ways to allow it. This one is chosen: {name}")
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
    if given and description.kind not in ("other", "plan") and not description.diff:
        notes.append(f"It has this input: {wire.to_json(given)}")
    if description.kind == "edit" and call.kind == "edit" and not description.diff:
        notes.append("The agent gives no diff for this change.")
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
    if call.kind == "edit" and call.changes:
        return f"edit {wire.to_json(fields.get('paths'))}"
    given = fields.get("input")
    if call.kind == "switch_mode" or not (given or (call.kind == "execute" and "title" in fields)):
        return ""
    if call.kind == "execute" and tool_calls.command_of(as_object(given)):
        # A model words its description anew each time, and some agents put that into the title.
        effect = {key: value for key, value in as_object(given).items() if key != "description"}
        return f"{call.name} {wire.to_sorted_json([effect, fields.get('paths')])}"
    return f"{call.name} {wire.to_sorted_json([fields, call.text])}"
