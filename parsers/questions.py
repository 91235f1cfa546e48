"""A question with its options, which the CLIs send in the same shape."""

from .events import Question
from .wire import Json, as_objects, as_text


def read_question(asked: Json, *, may_be_multiple: bool = True) -> Question:
    options = as_objects(asked.get("options"))
    labels = tuple(as_text(option.get("label")) for option in options)
    notes = tuple(as_text(option.get("description")) for option in options)
    multiple = may_be_multiple and bool(asked.get("multiSelect"))
    return Question(as_text(asked.get("question")), labels, multiple, notes if any(notes) else ())
