"""codex's items as tool calls: their inputs, their outputs and their descriptions."""

from msgspec.structs import replace

from .. import wire
from ..descriptions import NO_FILE, Description, Kind, diff_header, guess
from ..todos import Todos, read_todos
from ..wire import Json, as_count, as_object, as_objects, as_text, as_texts
from .edits import change_in

# The types of item that are tool calls, and the fields that make up each one's input.
TOOL_INPUTS = {
    "commandExecution": ("command", "cwd"),
    "fileChange": ("changes",),
    "mcpToolCall": ("server", "tool", "arguments"),
    "dynamicToolCall": ("tool", "arguments"),
    "collabAgentToolCall": ("tool", "prompt"),
    "webSearch": ("query",),
    "imageView": ("path",),
}
# These are items too, but codex's own screen shows them as notes. We store each as a call.
_NOTE_INPUTS = {
    "subAgentActivity": ("kind", "agentPath"),
    "imageGeneration": ("revisedPrompt",),
    "functionCallOutput": ("name",),
    "sleep": ("durationMs",),
    "hookPrompt": (),
    "enteredReviewMode": ("review",),
    "contextCompaction": (),
}
_INPUTS = TOOL_INPUTS | _NOTE_INPUTS
PLAN_UPDATE, GOAL_UPDATE = "planUpdate", "goalUpdate"  # These come as notifications.
TOOL_KINDS: dict[str, Kind] = {
    "commandExecution": "run",
    "fileChange": "edit",
    "webSearch": "search",
    "imageView": "read",
    "requestUserInput": "question",
    PLAN_UPDATE: "plan",
}


def input_of(item: Json) -> Json:
    return {name: item.get(name) for name in _INPUTS[item["type"]]}


def has_failed(item: Json) -> bool:
    return item.get("status") in ("failed", "declined") or bool(item.get("failure"))


def output_of(item: Json) -> str:
    match item["type"]:
        case "imageGeneration":  # Its `result` is the image itself, in base64.
            path, failure = as_text(item.get("savedPath")), as_object(item.get("failure"))
            said = (item.get("revisedPrompt"), path and f"Saved to {path}", failure.get("type"))
            return "\n".join(filter(None, map(as_text, said)))
        case "hookPrompt":
            return wire.content_text(item.get("fragments"))
        case "collabAgentToolCall":
            states = map(as_object, as_object(item.get("agentsStates")).values())
            return "\n".join(filter(None, (as_text(state.get("message")) for state in states)))
    result = as_object(item.get("result"))
    return (
        as_text(item.get("aggregatedOutput"))
        or wire.content_text(
            result.get("content") or item.get("contentItems") or item.get("output")
        )
        or (wire.to_json(result["structuredContent"]) if result.get("structuredContent") else "")
        or as_text(as_object(item.get("error")).get("message"))
        or ("declined" if item.get("status") == "declined" else "")
    )


def describe(name: str, fields: Json) -> Description:
    plain = guess(fields)
    match name:
        case "commandExecution":
            return replace(plain, kind="run", label="Shell", directory=as_text(fields.get("cwd")))
        case "fileChange":
            changes = as_objects(fields.get("changes"))
            return Description(
                kind="edit",
                label="Edit",
                subject=" ".join(as_texts([change.get("path") for change in changes])),
                diff="".join(map(_change_diff, changes)),
                risks=tuple(filter(None, map(_change_risk, changes))),
            )
    if name == PLAN_UPDATE:
        return Description(kind="plan", label="Plan", subject=_checklist(fields))
    label, subject = _label_and_subject(name, fields) or ("", plain.subject)
    return Description(kind=TOOL_KINDS.get(name, plain.kind), label=label, subject=subject)


def _label_and_subject(name: str, fields: Json) -> tuple[str, str] | None:
    def words(*names: str) -> str:
        return " ".join(filter(None, (as_text(fields.get(name)) for name in names)))

    arguments = wire.to_json(fields["arguments"]) if fields.get("arguments") else ""
    return {
        "mcpToolCall": ("MCP", f"{words('server', 'tool')} {arguments}".strip()),
        "collabAgentToolCall": ("Sub-agent", words("tool", "prompt")),
        "subAgentActivity": ("Sub-agent", words("agentPath", "kind")),
        "imageGeneration": ("Generate image", words("revisedPrompt")),
        "functionCallOutput": ("Tool output", words("name")),
        "sleep": ("Sleep", f"{as_count(fields.get('durationMs')) / 1000:g} s"),
        "hookPrompt": ("Hook", ""),
        "enteredReviewMode": ("Review", words("review")),
        "contextCompaction": ("Compact", "the conversation"),
        GOAL_UPDATE: ("Goal", f"{words('objective')} ({words('status')})"),
    }.get(name)


def todos_after(todos: Todos, name: str, fields: Json, result: str) -> Todos:
    if name != PLAN_UPDATE:
        return todos
    steps = as_objects(fields.get("plan"))
    return read_todos((step.get("step"), step.get("status"), "") for step in steps)


def _checklist(fields: Json) -> str:
    steps = "\n".join(
        f"- [{'x' if step.get('status') == 'completed' else ' '}] {as_text(step.get('step'))}"
        + (" (in progress)" if step.get("status") == "inProgress" else "")
        for step in as_objects(fields.get("plan"))
    )
    return f"{as_text(fields.get('explanation'))}\n\n{steps}".strip()


def _change_diff(change: Json) -> str:
    kind, file = as_object(change.get("kind")).get("type"), change_in(change)
    new_path = NO_FILE if kind == "delete" else file.target or file.path
    return diff_header(NO_FILE if kind == "add" else file.path, new_path) + file.excerpt


def _change_risk(change: Json) -> str:
    kind, path = as_object(change.get("kind")), as_text(change.get("path"))
    if target := as_text(kind.get("move_path")):
        return f"It moves {path} to {target}."
    return f"It deletes {path}." if kind.get("type") == "delete" else ""
