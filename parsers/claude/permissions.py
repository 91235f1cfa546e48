"""claude's requests to use a tool: what a person is shown, and what a grant then covers."""

from collections.abc import Mapping

from msgspec.structs import replace

from .. import wire
from ..commands import Decision
from ..descriptions import Description
from ..events import ApprovalRequest
from ..offers import Work
from ..wire import Json, as_object, as_text
from . import edits, tools
from .notices import plain

UNSANDBOXED = "\n(outside the sandbox)"
EVERYWHERE = "\n(every occurrence)"
NO_PLAN = "The plan is in the answer above."
ENDS_PLAN_MODE = "Allowing it ends plan mode, and the work begins."

_FILE_TOOLS = ("Edit", "MultiEdit", "Write")
# With one of these, claude wants a person to look at this very call.
_ONE_TIME_FLAGS = (
    "suppress_always_allow_rule",
    "requires_user_interaction",
    "auto_mode_unchecked",
    "default_to_no",
)
# A request that claude makes for one of these reasons is more than the same call usually is.
_ESCALATIONS = ("safetyCheck", "sandboxOverride", "classifier", "hook")


def read_permission(
    approval_id: str,
    request: Json,
    directory: str,
    work: Mapping[str, Work],
    *,
    has_sandbox: bool = False,
) -> ApprovalRequest:
    tool, fields = as_text(request.get("tool_name")), as_object(request.get("input"))
    questions = tools.questions_in(fields) if tool == "AskUserQuestion" else ()
    description = _describe(tool, fields)
    circumstances = _circumstances(request, work)
    return ApprovalRequest(
        approval_id=approval_id,
        tool_name=tool,
        detail="\n".join(q.text for q in questions) or _detail(tool, fields, description),
        scope="" if questions else _scope(request, description, directory),
        tool_use_id=as_text(request.get("tool_use_id")),
        questions=questions,
        description=replace(
            description,
            risks=(*description.risks, *circumstances),
            leaves_sandbox=_leaves_sandbox(request, has_sandbox),
        ),
    )


def answer_permission(request: Json, decision: Decision) -> Json:
    if not decision.allow:
        return {"behavior": "deny", "message": decision.reason or "The user denied this."}
    answers = {"answers": decision.answers} if decision.answers else {}
    return {"behavior": "allow", "updatedInput": as_object(request.get("input")) | answers}


def describe_stored(name: str, detail: str, scope: str) -> Description:
    """For a request that was stored with no description. It works back to the call's input."""
    covered = scope.removeprefix(f"{name} ")
    header = _marked_lines(covered, "", "")
    fields: Json | None
    if name == "Bash":
        command = detail if covered == detail else detail.removesuffix(UNSANDBOXED)
        fields = {"command": command, "dangerouslyDisableSandbox": command != detail}
    elif name in ("Edit", "Write") and detail.startswith(header):
        lines = detail.removeprefix(header).split("\n")
        old, new = ("".join(f"{n[1:]}\n" for n in lines if n[:1] == mark) for mark in "-+")
        fields = {"file_path": covered, "replace_all": detail.endswith(EVERYWHERE)}
        fields |= {"old_string": old, "new_string": new} if name == "Edit" else {"content": new}
    elif name == "AskUserQuestion":
        fields = {}
    elif (fields := wire.decode_text(covered) or wire.decode_text(detail)) is None:
        return Description(kind=tools.TOOL_KINDS.get(name, "other"), subject=detail)
    return _describe(name, fields)


def _describe(tool: str, fields: Json) -> Description:
    """A call's own description is brief. That of a request leaves nothing out."""
    brief = tools.describe(tool, fields)
    if tool == "ExitPlanMode":
        return replace(brief, subject=brief.subject or NO_PLAN, risks=(ENDS_PLAN_MODE,))
    if brief.diff or brief.kind == "question" or _is_command(tool, fields):
        return brief
    if list(fields.values()) == [brief.subject]:
        return brief
    kind = "other" if brief.kind == "run" else brief.kind
    return replace(brief, kind=kind, subject=tools.readable(fields))


def _is_command(tool: str, fields: Json) -> bool:
    return tool in tools.COMMAND_TOOLS and isinstance(fields.get("command"), str)


def _leaves_sandbox(request: Json, has_sandbox: bool) -> bool:
    """claude's sandbox holds only commands. Its other tools ask where that would stop one."""
    tool, fields = as_text(request.get("tool_name")), as_object(request.get("input"))
    is_wider = fields.get("dangerouslyDisableSandbox") or fields.get("allowed_domains")
    reason, writes = request.get("decision_reason_type"), tools.TOOL_KINDS.get(tool) == "edit"
    return (
        tool == "SandboxNetworkAccess"
        or reason == "sandboxOverride"
        or (has_sandbox and writes and reason in ("workingDir", "safetyCheck"))
        or (_is_command(tool, fields) and bool(is_wider))
    )


def _circumstances(request: Json, work: Mapping[str, Work]) -> list[str]:
    """What the request tells that the call's input does not."""
    notes = []
    if path := as_text(request.get("blocked_path")):
        notes.append(f"It touches {path}, for which it has no permission yet.")
    if reason := plain(request.get("decision_reason")):
        notes.append(f"claude's reason for asking: {reason.removesuffix('.')}.")
    if request.get("auto_mode_unchecked"):
        notes.append("The safety check of auto mode did not run for it.")
    if agent := as_text(request.get("agent_id")):
        task = work.get(f"task {agent}", Work("")).subject
        notes.append(f"A sub-agent asks this{task and f', for the task “{task}”'}.")
    return notes


def _detail(tool: str, fields: Json, description: Description) -> str:
    path = description.subject
    if _is_command(tool, fields):
        detail: str = fields["command"]
        if fields.get("allowed_domains"):
            detail += f"\n(with access to {wire.to_json(fields['allowed_domains'])})"
        return detail + (UNSANDBOXED if fields.get("dangerouslyDisableSandbox") else "")
    if tool == "Write" and description.diff:
        return _marked_lines(path, "", fields["content"])
    if tool in _FILE_TOOLS and description.diff:
        return "\n".join(
            _marked_lines(path, edit.old, edit.new) + (EVERYWHERE if edit.everywhere else "")
            for edit in edits.passages_in(fields)
        )
    return description.subject if tool == "ExitPlanMode" else tools.readable(fields)


def _scope(request: Json, description: Description, directory: str) -> str:
    """It is empty if no grant may cover the request."""
    tool, fields = as_text(request.get("tool_name")), as_object(request.get("input"))
    needs_a_person = request.get("classifier_approvable") is False
    if tool == "ExitPlanMode" or needs_a_person or any(map(request.get, _ONE_TIME_FLAGS)):
        return ""
    wider: list[object] = []
    if _is_command(tool, fields):
        covered = description.subject
        wider += description.risks
    elif tool in _FILE_TOOLS and description.diff:
        covered = description.subject
    else:
        covered = wire.to_json(fields)
    # The shell remembers `cd`, so the same words may reach another file.
    path = as_text(request.get("blocked_path"))
    if path and not {path, path.removeprefix(f"{directory}/")} & {covered, *covered.split()}:
        wider.append(path)
    if request.get("decision_reason_type") in _ESCALATIONS or "classifier_approvable" in request:
        wider.append(request.get("decision_reason"))
    # No tool's name starts with a bracket, so no text of a plain call can imitate a wider one.
    return wire.to_json([tool, covered, *wider]) if wider else f"{tool} {covered}"


def _marked_lines(path: str, old: str, new: str) -> str:
    removed = [f"-{line}" for line in _lines(old)]
    added = [f"+{line}" for line in _lines(new)]
    return "\n".join([f"--- {path}", f"+++ {path}", *removed, *added])


def _lines(text: str) -> list[str]:
    # Not `splitlines`, which would hide a carriage return from the person who approves it.
    return text.removesuffix("\n").split("\n") if text else []
