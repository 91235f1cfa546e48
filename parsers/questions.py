"""A question's options, which the CLIs send in the same shape."""

from .events import Question
from .wire import as_objects, as_text


def read_question(text: str, options: object, *, multiple: bool = False) -> Question:
    labels = tuple(as_text(option.get("label")) for option in as_objects(options))
    descriptions = tuple(as_text(option.get("description")) for option in as_objects(options))
    return Question(text, labels, multiple, descriptions if any(descriptions) else ())
