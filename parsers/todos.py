"""The list of steps that an agent keeps for itself, in the same words for every CLI."""

from collections.abc import Iterable
from itertools import islice
from typing import Literal

from msgspec import Struct

from .wire import as_text

MAX_TODOS = 200
MAX_TODO_CHARS = 1000

Status = Literal["pending", "in_progress", "completed"]
_STATUSES: dict[str, Status] = {
    "in_progress": "in_progress",
    "inProgress": "in_progress",
    "completed": "completed",
}
_DROPPED = ("cancelled", "deleted")


class Todo(Struct, frozen=True, omit_defaults=True):
    text: str
    status: Status
    id: str = ""  # Only a CLI that changes one step at a time names them.


Todos = tuple[Todo, ...]


def read_todos(steps: Iterable[tuple[object, object, str]]) -> Todos:
    """Each step is its text, its status and its id. A model wrote the first two."""
    todos = (
        Todo(as_text(text)[:MAX_TODO_CHARS], _STATUSES.get(as_text(status), "pending"), key)
        for text, status, key in steps
        if as_text(text) and status not in _DROPPED
    )
    return tuple(islice(todos, MAX_TODOS))
