"""Holds an answer to a JSON Schema. Everything here blocks."""

import contextlib
import functools
import os
import re
import sys
from typing import Any, NamedTuple

from msgspec import UNSET, json

from longwatch.parsers.wire import DECODE_ERRORS
from longwatch.store import ConversationTurn

from ..config.quantities import Duration, Size
from ..errors import BadRequestError, CannotStartError, TooLargeError
from ..processes import short_run
from ..processes.launch import Launch

MAX_SCHEMA_BYTES, MAX_VALUE_BYTES = Size(32 * 1024), Size(256 * 1024)
MAX_DEPTH = 50
TIME_LIMIT = Duration(60)  # The child has a far shorter limit on its CPU time.

_FENCE = re.compile(r"^```[^\n]*\n", re.MULTILINE)
_OPENING = re.compile(r"^[{\[]", re.MULTILINE)
# Words have no quote or bracket, so a part of a value that was cut off never passes for the whole.
_AFTER_WORDS = re.compile(r'\A[^\W\d][^"{\[]* ([{\[].*)')

Schema = dict[str, Any]


class Fit(NamedTuple):
    value: Any = UNSET
    problems: str = ""


def request_for(schema: Schema) -> str:
    return (
        "[longwatch] A program reads your answer. End it with one JSON value that fits this JSON "
        f"Schema, and put nothing after that: {json.encode(schema).decode()}"
    )


def refuse_if_bad(schema: Schema) -> None:
    if _is_too_deep(schema):
        raise BadRequestError(f"the schema is nested more than {MAX_DEPTH} levels deep")
    if (size := len(data := json.encode([schema]))) > MAX_SCHEMA_BYTES:
        raise TooLargeError(f"the schema has {size:,} bytes, over the limit of {MAX_SCHEMA_BYTES}")
    if problem := _problems_of_schema(data):
        raise BadRequestError(f"the schema is not valid: {problem}")


def judge(schema: Schema, answer: ConversationTurn) -> Fit:
    """`answer` has its whole text. It raises `CannotStartError` if that cannot be judged."""
    calls = (event.text_offset for event in answer.events if event.type == "tool_use")
    last_words, fault = answer.text[max(calls, default=0) :].strip(), "there is no text"
    for text in filter(None, _endings(last_words)):
        if len(text.encode()) > MAX_VALUE_BYTES:
            fault = f"it is over the limit of {MAX_VALUE_BYTES}"
            continue
        try:
            value = json.decode(text)
        except DECODE_ERRORS as error:
            fault = str(error)
            continue
        if _is_too_deep(value):
            return Fit(problems=f"The JSON is nested more than {MAX_DEPTH} levels deep.")
        problems = _problems(json.encode([schema, value]))
        return Fit(problems=problems) if problems else Fit(value)
    return Fit(problems=f"The answer does not end with a JSON value: {fault}")


def _endings(text: str) -> list[str]:
    """Models put words before their JSON, or a fence around it. Only the end counts."""
    if text.endswith("\n```") and (fences := [*_FENCE.finditer(text)]):
        return [text[fences[-1].end() : -3]]
    starts = [found.start() for found in _OPENING.finditer(text)]
    after_words = _AFTER_WORDS.findall(text.rpartition("\n")[2])
    return [text, *(text[start:] for start in starts[:1] + starts[-1:]), *after_words]


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = (each for each in level if isinstance(each, dict | list))
        level = [x for each in holders for x in (each.values() if isinstance(each, dict) else each)]
    return bool(level)


@functools.lru_cache(maxsize=32)
def _problems_of_schema(data: bytes) -> str:
    return _problems(data)


def _problems(data: bytes) -> str:
    command = [sys.executable, "-P", "-m", f"{__package__}.schema_child"]
    cause = "it could not start"
    with contextlib.suppress(OSError):
        ended = short_run.run(
            Launch(command, os.environ, "/"), data, time_limit=TIME_LIMIT, spares_strays=True
        )
        if not ended.status:
            return ended.stdout
        cause = "it took too long" if ended.status < 0 else ended.stderr.rpartition("\n")[2]
    raise CannotStartError(f"the validator failed: {cause}")
