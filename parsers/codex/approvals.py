"""codex's requests as approvals that show their whole effect, and our answers to them."""

import re

from msgspec.structs import replace

from .. import wire
from ..commands import Decision
from ..descriptions import OUTSIDE_SANDBOX, Description
from ..elicitation import answer_elicitation, read_elicitation
from ..events import ApprovalRequest
from ..questions import read_question
from ..wire import Json, as_object, as_objects, as_text, as_texts
from . import tools

COMMAND_APPROVAL = "item/commandExecution/requestApproval"
FILE_APPROVAL = "item/fileChange/requestApproval"
PERMISSIONS_APPROVAL = "item/permissions/requestApproval"
QUESTIONS = "item/tool/requestUserInput"
ELICITATION = "mcpServer/elicitation/request"

MAY_LEAVE_SANDBOX = "It may run outside the sandbox, and codex does not say whether it will."
_WIDENS_SANDBOX = "It widens the sandbox for the rest of the turn."
_STORES_SECRET = "codex asks for a secret, but the answer is stored with the session."
_FIELD_TYPES = ("string", "number", "integer", "boolean", "array")
MAX_FORM_FIELDS = 20


def for_command(approval_id: str, params: Json, cwd: str, *, may_escape: bool) -> ApprovalRequest:
    """`cwd` is the session's own directory, which goes without saying in the detail.

    A request has no field that says that the command leaves the sandbox. Its reason is the only
    sign, and a model may give none, so the caller passes what it knows as `may_escape`.
    """
    tool, plain = "commandExecution", tools.describe("commandExecution", params)
    effects = _effects(params)
    if params.get("reason") and not effects:
        effects.append(OUTSIDE_SANDBOX)
    risks = (*effects, *_reason(params))
    command = as_text(params.get("command"))
    if command and not risks and plain.directory in ("", cwd):
        detail, scope = command, f"{tool} {command} in {plain.directory}"
    else:
        place = plain.directory and f"It runs in {plain.directory}."
        notes = "\n".join(filter(None, (place, *risks)))
        detail = "\n\n".join(filter(None, (command, notes))) or wire.to_json(params)
        network = params.get("networkApprovalContext")
        scope = _scope(tool, command=command, cwd=plain.directory, risks=effects, network=network)
    if may_escape and not effects:
        risks = (MAY_LEAVE_SANDBOX, *risks)
    description = replace(plain, risks=risks)
    is_known = command or params.get("networkApprovalContext")
    return _request(approval_id, tool, detail, scope if is_known else "", params, description)


def for_changes(approval_id: str, params: Json, changes: list[Json]) -> ApprovalRequest:
    tool, plain = "fileChange", tools.describe("fileChange", {"changes": changes})
    effects = [*plain.risks, *_effects(params)]
    risks = (*effects, *_reason(params))
    detail = "\n\n".join(filter(None, ("\n".join(risks), plain.diff))) or wire.to_json(params)
    paths = [as_text(change.get("path")) for change in changes]
    scope = _scope(tool, paths=paths, risks=effects) if effects else f"{tool} {wire.to_json(paths)}"
    description = replace(plain, risks=risks)
    return _request(approval_id, tool, detail, scope if paths else "", params, description)


def for_permissions(approval_id: str, params: Json) -> ApprovalRequest:
    wanted, cwd = wire.to_json(params.get("permissions")), as_text(params.get("cwd"))
    risks = (_WIDENS_SANDBOX, *_effects(params), *_reason(params))
    description = Description(kind="other", subject=wanted, directory=cwd, risks=risks)
    detail = "\n".join(filter(None, (wanted, cwd and f"Paths are relative to {cwd}.", *risks)))
    scope = _scope("permissions", wanted=wanted, cwd=cwd, risks=_effects(params))
    return _request(approval_id, "permissions", detail, scope, params, description)


def for_questions(approval_id: str, params: Json) -> ApprovalRequest:
    asked = as_objects(params.get("questions"))
    questions = tuple(read_question(question, may_be_multiple=False) for question in asked)
    description = Description(
        kind="question",
        subject=questions[0].text if questions else "",
        risks=(_STORES_SECRET,) if any(question.get("isSecret") for question in asked) else (),
    )
    detail = "\n".join(question.text for question in questions)
    request = _request(approval_id, "requestUserInput", detail, "", params, description)
    return replace(request, questions=questions)


def for_elicitation(approval_id: str, params: Json, calls: list[Json]) -> ApprovalRequest | None:
    """`calls` are the items under way. With None, we cannot ask this."""
    meta, server = as_object(params.get("_meta")), as_text(params.get("serverName"))
    fields = as_object(as_object(params.get("requestedSchema")).get("properties"))
    fits = all(as_object(field).get("type") in _FIELD_TYPES for field in fields.values())
    if params.get("mode", "form") != "form" or not fits or len(fields) > MAX_FORM_FIELDS:
        return None
    if fields or meta.get("codex_approval_kind") != "mcp_tool_call":
        return read_elicitation(approval_id, _form(params))
    message, arguments = as_text(params.get("message")), meta.get("tool_params")
    name = as_text(meta.get("tool_name"))
    matching = (
        call
        for call in calls
        if (call.get("server"), call.get("arguments") or {}) == (server, arguments or {})
        and name in ("", call.get("tool"))
    )
    call = next(matching, {"server": server, "tool": name or message, "arguments": arguments})
    description = tools.describe("mcpToolCall", call)
    detail = f"{message}\n{description.subject}"
    scope = _scope("mcpToolCall", server=server, tool=call.get("tool"), arguments=arguments)
    call_id = as_text(call.get("id"))
    return ApprovalRequest(approval_id, "mcpToolCall", detail, scope, call_id, (), description)


def declined_elicitation(params: Json) -> str:
    said = as_texts([params.get(name) for name in ("message", "title", "description", "url")])
    server = as_text(params.get("serverName"))
    return (
        f"The MCP server {server} asked for something that longwatch cannot ask, "
        f"so it was declined: {' '.join(said)}"
    )


def result_for(method: str, params: Json, decision: Decision) -> Json:
    if method == QUESTIONS:
        chosen = {
            as_text(question.get("id")): {"answers": [answer]}
            for question in as_objects(params.get("questions"))
            if (answer := decision.answers.get(as_text(question.get("question"))))
        }
        return {"answers": chosen}
    if method == PERMISSIONS_APPROVAL:
        return {"permissions": params.get("permissions") if decision.allow else {}, "scope": "turn"}
    if method == ELICITATION:
        return {"content": None, "_meta": None} | answer_elicitation(_form(params), decision)
    return {"decision": "accept" if decision.allow else "decline"}


def describe_stored(name: str, detail: str, scope: str) -> Description | None:
    """Works back from the detail and the scope of an approval that has no description."""
    scoped = wire.decode_text(scope.removeprefix(f"{name}: ")) or {}
    if name == "commandExecution":
        fields = scoped or {"command": detail, "cwd": scope.partition(f"{name} {detail} in ")[2]}
        return replace(tools.describe(name, fields), risks=tuple(as_texts(scoped.get("risks"))))
    if name == "fileChange":
        listed = scoped or wire.decode_text(f'{{"paths": {scope.removeprefix(name)}}}') or {}
        paths = as_texts(listed.get("paths"))
        described = tools.describe(name, {"changes": _changes_in(detail, paths)})
        if described.diff or not (start := re.search("^--- ", detail, re.MULTILINE)):
            return described
        risks = tuple(filter(None, detail[: start.start()].split("\n")))
        diff = detail[start.start() :]
        return replace(described, subject=" ".join(paths), diff=diff, risks=risks)
    if name == "permissions":
        return Description(kind="other", subject=detail, risks=(_WIDENS_SANDBOX,))
    return None


def _request(
    approval_id: str, tool: str, detail: str, scope: str, params: Json, description: Description
) -> ApprovalRequest:
    item_id = as_text(params.get("itemId"))
    return ApprovalRequest(approval_id, tool, detail, scope, item_id, (), description)


def _scope(tool: str, /, **effect: object) -> str:
    """The colon keeps it apart from the scope of a plain command or edit, which grants hold."""
    return f"{tool}: {wire.to_sorted_json(effect)}"


def _effects(params: Json) -> list[str]:
    effects = []
    if params.get("kind") == "writeStdin":
        effects.append("It is typed into a command that is already running.")
    if wider := params.get("additionalPermissions"):
        effects.append(f"It gets more than the sandbox allows: {wire.to_json(wider)}")
    if host := as_text(as_object(params.get("networkApprovalContext")).get("host")):
        effects.append(f"It connects to {host}.")
    if root := as_text(params.get("grantRoot")):
        effects.append(f"It asks to write anywhere under {root}.")
    if (environment := as_text(params.get("environmentId"))) not in ("", "local"):
        effects.append(f"It acts in the environment {environment}.")
    return effects


def _reason(params: Json) -> list[str]:
    reason = as_text(params.get("reason"))
    return [f"codex gives this reason for asking: {reason}"] if reason else []


def _form(params: Json) -> Json:
    return {
        "mcp_server_name": params.get("serverName"),
        "message": params.get("message"),
        "requested_schema": params.get("requestedSchema"),
    }


def _changes_in(detail: str, paths: list[str]) -> list[Json]:
    """Release 0.1.0 stored each change as a line such as `add PATH`, and then its text."""
    text, headings = f"\n{detail}", list[re.Match[str]]()
    for path in paths:
        pattern = re.compile(rf"\n(add|delete|update) {re.escape(path)}(?: -> (.*))?\n")
        if not (heading := pattern.search(text, headings[-1].end() if headings else 0)):
            return []
        headings.append(heading)
    ends = [*(heading.start() for heading in headings[1:]), len(text)]
    return [
        {"path": path, "kind": {"type": at[1], "move_path": at[2]}, "diff": text[at.end() : end]}
        for path, at, end in zip(paths, headings, ends, strict=False)
    ]
