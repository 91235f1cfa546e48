"""An MCP server's request to the person: a form to fill in, or an address to open."""

import math
from contextlib import suppress
from typing import NamedTuple

from .commands import Decision
from .descriptions import Description
from .events import ApprovalRequest, Question
from .wire import Json, as_object, as_objects, as_text, as_texts

TOOL_NAME = "elicitation"
LEAVE_OUT = "Leave it out"  # Every question needs an answer, but a field may be optional.


class _Field(NamedTuple):
    name: str
    type: object
    values: Json  # These are its options, by their labels.
    question: Question


def read_elicitation(approval_id: str, request: Json) -> ApprovalRequest:
    questions = tuple(field.question for field in _fields(request))
    asked = [_introduction(request), as_text(request.get("url"))]
    detail = "\n".join(filter(None, [question.text for question in questions] or asked))
    description = Description(
        kind="question" if questions else "other",
        label=as_text(request.get("mcp_server_name")),
        subject=questions[0].text if questions else detail,
        risks=("Allowing it tells the server that you open the address yourself.",)
        if request.get("url")
        else (),
    )
    return ApprovalRequest(
        approval_id, TOOL_NAME, detail, questions=questions, description=description
    )


def answer_elicitation(request: Json, decision: Decision) -> Json:
    if not decision.allow:
        return {"action": "decline"}
    if request.get("mode") == "url":
        return {"action": "accept"}
    answers = ((f, decision.answers.get(f.question.text, LEAVE_OUT)) for f in _fields(request))
    content = {field.name: _value(field, text) for field, text in answers if text != LEAVE_OUT}
    return {"action": "accept", "content": content}


def _introduction(request: Json) -> str:
    server, message = (as_text(request.get(key)) for key in ("mcp_server_name", "message"))
    return f"The MCP server {server} asks: {message}"


def _fields(request: Json) -> list[_Field]:
    schema = as_object(request.get("requested_schema"))
    required = as_texts(schema.get("required"))
    fields: list[_Field] = []
    for name, definition in as_object(schema.get("properties")).items():
        field = as_object(definition)
        # Answers are matched by a question's text, and the field's name keeps each one distinct.
        title = as_text(field.get("title"))
        text = title if title.lower() == name else f"{title} ({name})" if title else name
        if explanation := as_text(field.get("description")):
            text += f": {explanation}"
        if not fields:
            text = f"{_introduction(request)}\n{text}"
        values = _options(field)
        options = (*values, *(() if name in required else (LEAVE_OUT,)))
        question = Question(text, options, multiple=field.get("type") == "array")
        fields.append(_Field(name, field.get("type"), values, question))
    return fields


def _options(field: Json) -> Json:
    if field.get("type") == "boolean":
        return {"Yes": True, "No": False}
    choice = as_object(field.get("items")) or field
    if titled := as_objects(choice.get("oneOf") or choice.get("anyOf")):
        return {as_text(o.get("title")) or str(o.get("const")): o.get("const") for o in titled}
    return {value: value for value in as_texts(choice.get("enum"))}


def _value(field: _Field, text: str) -> object:
    """An answer that does not fit goes as it was typed, so the server says what is wrong."""
    if field.type == "array":
        picked = [v for label, v in field.values.items() if f", {label}, " in f", {text}, "]
        return picked or [text]
    if field.type in ("integer", "number"):
        with suppress(ValueError):
            if math.isfinite(number := float(text)):
                return int(text) if text.strip().lstrip("-").isdigit() else number
    loosely = (value for label, value in field.values.items() if label.lower() == text.lower())
    return field.values.get(text, next(loosely, text))
