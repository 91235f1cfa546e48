"""What a call of one of claude's tools does, from its name and its input alone."""

from msgspec.structs import replace

from .. import wire
from ..descriptions import (
    MAY_REPLACE,
    OUTSIDE_SANDBOX,
    Description,
    Kind,
    diff_header,
    diff_hunk,
    excerpt_hunk,
    guess,
)
from ..events import Question
from ..questions import read_question
from ..wire import Json, as_objects, as_text, as_texts
from .edits import hunks_of, new_source, passages_in

IN_BACKGROUND = "It goes on in the background."
EVERY_OCCURRENCE = "It replaces every occurrence."
COMMAND_TOOLS = ("Bash", "PowerShell", "Monitor")

TOOL_KINDS: dict[str, Kind] = {
    "Bash": "run",
    "PowerShell": "run",
    "Edit": "edit",
    "MultiEdit": "edit",
    "Write": "edit",
    "Read": "read",
    "WebFetch": "read",
    "Glob": "search",
    "Grep": "search",
    "WebSearch": "search",
    "NotebookEdit": "edit",
    "EnterPlanMode": "plan",
    "ExitPlanMode": "plan",
    "TodoWrite": "plan",
    "TaskCreate": "plan",
    "TaskUpdate": "plan",
    "AskUserQuestion": "question",
}


def describe(name: str, fields: Json) -> Description:
    guessed = guess(fields)
    plain = replace(guessed, kind=TOOL_KINDS.get(name, guessed.kind))
    match name, fields:
        case _, {"command": str()} if name in COMMAND_TOOLS:
            return replace(plain, risks=_command_risks(name, fields))
        case "Write", {"file_path": str(path), "content": str(content)}:
            return _edit(path, diff_hunk("", content), MAY_REPLACE)
        case (("Edit" | "MultiEdit"), {"file_path": str(path)}) if passages := passages_in(fields):
            is_everywhere = any(passage.everywhere for passage in passages)
            return _edit(path, hunks_of(passages), *([EVERY_OCCURRENCE] if is_everywhere else []))
        case "NotebookEdit", {"notebook_path": str(path)}:
            return _edit(path, excerpt_hunk("", new_source(fields)), _cell_change(fields))
        case "ExitPlanMode", _:
            return Description(kind="plan", label="Plan", subject=as_text(fields.get("plan")))
        case "AskUserQuestion", _:
            first = next((question.text for question in questions_in(fields)), "")
            return replace(plain, label="Question", subject=first)
        case (("CronCreate" | "ScheduleWakeup"), {"prompt": str(prompt)}):
            return replace(plain, subject=prompt)
        case "SandboxNetworkAccess", {"host": str(host)}:
            return replace(plain, subject=host, risks=(f"It connects to {host}.",))
    if name.startswith("mcp__"):
        # Its fields mean what its server says, so one that is called `command` runs nothing here.
        server, _, tool = name.removeprefix("mcp__").partition("__")
        return replace(plain, kind="other", label=f"{server}: {tool}")
    return plain


def questions_in(fields: Json) -> tuple[Question, ...]:
    return tuple(read_question(_with_previews(one)) for one in as_objects(fields.get("questions")))


def readable(fields: Json) -> str:
    """A whole input, as `name: value` lines. A value's further lines are indented."""
    return "\n".join(
        f"{name if name.isprintable() else wire.to_json(name)}: {_readable_value(value)}"
        for name, value in fields.items()
    )


def _readable_value(value: object) -> str:
    return value.replace("\n", "\n    ") if isinstance(value, str) else wire.to_json(value)


def _with_previews(question: Json) -> Json:
    options = []
    for option in as_objects(question.get("options")):
        parts = as_texts([option.get("description"), option.get("preview")])
        options.append(option | {"description": "\n".join(filter(None, parts))})
    return question | {"options": options}


def _command_risks(name: str, fields: Json) -> tuple[str, ...]:
    hosts = ", ".join(as_texts(fields.get("allowed_domains")))
    risks = {
        OUTSIDE_SANDBOX: fields.get("dangerouslyDisableSandbox"),
        f"It connects to {hosts}.": hosts,
        IN_BACKGROUND: fields.get("run_in_background") or name == "Monitor",
    }
    return tuple(risk for risk, applies in risks.items() if applies)


def _cell_change(fields: Json) -> str:
    cell = as_text(fields.get("cell_id"))
    kind = as_text(fields.get("cell_type"))
    match fields.get("edit_mode"):
        case "delete":
            return f"It deletes the cell {cell}."
        case "insert":
            place = f"after the cell {cell}" if cell else "at the top"
            return f"It inserts a {kind or 'new'} cell {place}."
    return f"It replaces all of the cell {cell}" + (f", with {kind}." if kind else ".")


def _edit(path: str, hunks: str, *risks: str) -> Description:
    diff = diff_header(path, path) + hunks
    return Description(kind="edit", subject=path, diff=diff, is_excerpt=True, risks=risks)
