"""Tool calls. ACP tells of one in pieces, and we store one event with all that describes it."""

import re
import shlex

from .. import wire
from ..descriptions import NO_FILE, Description, Kind, guess, unified_diff
from ..todos import Todos, read_todos
from ..wire import Json, as_object, as_objects, as_text, as_texts
from . import agents
from .messages import block_text

PLAN = "plan"  # An update of the agent's plan is stored as a call with this name and kind.
KINDS: dict[str, tuple[Kind, str]] = {  # These are our kind and label for each of the protocol's.
    "execute": ("run", "Shell"),
    "edit": ("edit", "Edit"),
    "delete": ("edit", "Delete"),
    "move": ("edit", "Move"),
    "read": ("read", "Read"),
    "search": ("search", "Search"),
    "fetch": ("read", "Fetch"),
    "think": ("other", "Think"),
    "switch_mode": ("other", "Switch mode"),
    PLAN: ("plan", "Plan"),
}
_FIELDS = ("title", "name", "kind", "status", "content", "locations", "rawInput", "rawOutput")
_DIRECTORY_FIELDS = ("cwd", "workdir", "directory", "dir_path")
_PLAN_TITLE = "Requesting plan approval for: "
_CHECKBOXES = {"completed": "[x]", "in_progress": "[~]"}
_STEP = re.compile(r"^- (\[[x~ ]\]) ", re.MULTILINE)


class ToolCall:
    """One call, as far as it is known."""

    def __init__(self, call_id: str) -> None:
        self.id = call_id
        self.is_announced = False  # Its `ToolUse` was emitted.
        self._known: Json = {}

    def update(self, piece: Json) -> None:
        self._known |= {key: piece[key] for key in _FIELDS if piece.get(key) is not None}
        if name := as_text(as_object(piece.get("_meta")).get("toolName")):
            self._known.setdefault("name", name)

    def update_from_request(self, piece: Json) -> None:
        """A request for permission may repeat only a part of the call, so it erases nothing."""
        piece = {key: value for key, value in piece.items() if value and key != "status"}
        if isinstance(piece.get("rawInput"), dict):
            piece["rawInput"] = self.input | piece["rawInput"]
        self.update(piece)

    @property
    def kind(self) -> str:
        return as_text(self._known.get("kind")) or "other"

    @property
    def name(self) -> str:
        return as_text(self._known.get("name")) or self.kind

    @property
    def is_finished(self) -> bool:
        return self._known.get("status") in ("completed", "failed")

    @property
    def has_failed(self) -> bool:
        exit_code = as_object(as_object(self._known.get("rawOutput")).get("metadata")).get("exit")
        return self._known.get("status") == "failed" or bool(wire.as_count(exit_code))

    @property
    def is_incomplete(self) -> bool:
        """Whether a later piece is likely to bring its input or its diff."""
        return self.is_blank or (self.kind == "edit" and not (self.is_finished or self.changes))

    @property
    def is_blank(self) -> bool:
        """Whether it has not begun, and has an input that is yet to be filled in."""
        given = self._known.get("rawInput")
        if is_opencodes_edit(self.input):  # The request's own part came before the tool's.
            return not self.input.keys() & {"filePath", "patchText"} and not self.is_finished
        is_empty = isinstance(given, dict) and given.keys() <= {"cwd"} and not self._content
        return is_empty and self._known.get("status", "pending") == "pending"

    @property
    def changes(self) -> list[Json]:
        return [part for part in self._content if part.get("type") == "diff"]

    @property
    def text(self) -> str:
        blocks = (part.get("content") for part in self._content if part.get("type") == "content")
        return "\n".join(block_text(as_object(block)) for block in blocks)

    @property
    def output(self) -> str:
        raw = self._known.get("rawOutput")
        if self.text or self.changes or raw is None:
            return self.text
        return raw if isinstance(raw, str) else wire.to_json(raw)

    def as_piece(self) -> Json:
        """One update that tells all that is known."""
        return self._known | {"toolCallId": self.id}

    def fields(self) -> Json:
        """What is stored as its input. `describe` needs nothing else."""
        places = self.changes or as_objects(self._known.get("locations"))
        if is_opencodes_edit(self.input):  # Its diffs may leave a file out.
            places = [*as_objects(self._known.get("locations")), *places]
        paths = list(dict.fromkeys(as_texts([place.get("path") for place in places])))
        changes, given = self.changes, self.input
        if not changes and self.kind == "edit" and len(paths) == 1:
            changes = _changes_in_input(paths[0], given)
        fields = {
            "kind": self.kind,
            "title": as_text(self._known.get("title")),
            "input": self._known.get("rawInput"),
            "paths": paths,
            "diff": "".join(map(_diff, changes)),
            "is_excerpt": any(_is_excerpt(change, given) for change in changes),
        }
        return {key: value for key, value in fields.items() if value}

    @property
    def input(self) -> Json:
        return as_object(self._known.get("rawInput"))

    @property
    def _content(self) -> list[Json]:
        return as_objects(self._known.get("content"))


def plan_fields(entries: list[Json]) -> Json:
    steps = (
        f"- {_CHECKBOXES.get(as_text(entry.get('status')), '[ ]')} {as_text(entry.get('content'))}"
        for entry in entries
    )
    return {"kind": PLAN, "title": "\n".join(steps)}


def todos_after(todos: Todos, name: str, fields: Json, result: str) -> Todos:
    """Some agents send a plan, which is stored as a checklist. Others call their own tool."""
    if isinstance(given := as_object(fields.get("input")).get("todos"), list):
        return read_todos((e.get("content"), e.get("status"), "") for e in as_objects(given))
    if fields.get("kind") != PLAN:
        return todos
    statuses = {box: status for status, box in _CHECKBOXES.items()}
    _, *parts = _STEP.split(as_text(fields.get("title")))
    steps = zip(parts[::2], parts[1::2], strict=True)
    return read_todos((text.strip(), statuses.get(box), "") for box, text in steps)


def describe(name: str, fields: Json) -> Description:
    title, given = as_text(fields.get("title")), as_object(fields.get("input"))
    paths, diff = " ".join(as_texts(fields.get("paths"))), as_text(fields.get("diff"))
    own_kind = as_text(fields.get("kind"))
    kind, label = KINDS.get(own_kind, ("other", ""))
    if todos := as_objects(given.get("todos")):
        return describe(PLAN, plan_fields(todos))
    if questions := agents.questions_in(name, given):
        return Description(kind="question", subject=questions[0].text)
    if kind == "run":
        subject = command_of(given) or title
    elif kind == "other":
        # A title is only a label where the tool has no name, since some titles are the input.
        subject = wire.to_json(given) if given else title
        label = "" if name != own_kind else title if given else label or "Tool"
    elif kind == "search" or own_kind == "fetch":
        subject = as_text(given.get("pattern")) or guess(given).subject or title
    else:
        subject = paths or title
    directories = as_texts([given.get(key) for key in _DIRECTORY_FIELDS])
    return Description(
        kind="edit" if diff and kind == "other" else kind,
        label=label,
        subject=subject,
        directory=directories[0] if directories and kind == "run" else "",
        diff=diff,
        is_excerpt=fields.get("is_excerpt") is True,
        risks=(f"It deletes {subject}.",) if own_kind == "delete" else (),
    )


def plan_file(call: ToolCall) -> str:
    """gemini's request to approve a plan only names the plan's file."""
    before, _, path = as_text(call.fields().get("title")).partition(_PLAN_TITLE)
    return path if call.id.startswith("exit_plan_mode") and not before else ""


def is_opencodes_edit(given: Json) -> bool:
    """opencode adds these to the input in a request to change files."""
    return all(isinstance(given.get(key), str) for key in ("filepath", "diff"))


def command_of(given: Json) -> str:
    """The command in a tool's input. It may be a list of words."""
    words = as_texts(given.get("command"))
    return shlex.join(words) if words else as_text(given.get("command"))


def _changes_in_input(path: str, given: Json) -> list[Json]:
    """opencode gives no diff for a file that it writes unasked."""
    content = given.get("content")
    return [{"path": path, "newText": content}] if isinstance(content, str) else []


def _is_excerpt(change: Json, given: Json) -> bool:
    """The protocol wants whole files, but opencode reports an edit with only its passage."""
    return "oldString" in given and change.get("oldText") == given["oldString"]


def _diff(change: Json) -> str:
    path, old = as_text(change.get("path")), as_text(change.get("oldText"))
    return unified_diff(path if old else NO_FILE, path, old, as_text(change.get("newText")))
