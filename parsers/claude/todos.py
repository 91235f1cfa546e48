"""claude's to-do list. It writes it whole with one tool, or a task at a time with two others."""

import re

from ..todos import Todos, read_todos
from ..wire import Json, as_objects

_CREATED = re.compile(r"Task #(\w{1,40}) created")  # Only the result has the task's id.


def after_call(todos: Todos, name: str, fields: Json, result: str) -> Todos:
    if name == "TodoWrite":
        entries = as_objects(fields.get("todos"))
        return read_todos((entry.get("content"), entry.get("status"), "") for entry in entries)
    if name == "TaskCreate" and (created := _CREATED.match(result)):
        is_over = all(todo.status == "completed" for todo in todos)
        kept = [(t.text, t.status, t.id) for t in todos if not is_over and t.id != created[1]]
        return read_todos([*kept, (fields.get("subject"), "pending", created[1])])
    if name == "TaskUpdate":
        return read_todos(
            (fields.get("subject") or todo.text, fields.get("status") or todo.status, todo.id)
            if todo.id == str(fields.get("taskId"))
            else (todo.text, todo.status, todo.id)
            for todo in todos
        )
    return todos
