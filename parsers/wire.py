"""JSON lines as the CLIs speak them, and forgiving access to their fields.

A CLI update may change the type of any field. The accessors give an empty value then, so that
the rest of the line, which may end a turn, still counts.
"""

import re
from typing import Any, TypeVar

import msgspec

Json = dict[str, Any]
T = TypeVar("T")

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_decode = msgspec.json.Decoder(Json).decode
# JavaScript cuts strings between the halves of an emoji, and writes the half that is left.
_ESCAPES = re.compile(
    rb"\\ud[89ab]..\\ud[c-f]..|(?P<half>\\ud[89a-f]..)|\\.", re.IGNORECASE | re.DOTALL
)


def decode(line: bytes) -> Json | None:
    """The line's object, or None if it holds none."""
    if not line.lstrip().startswith(b"{"):
        return None
    try:
        try:
            return _decode(line)
        except msgspec.DecodeError:
            return _decode(_ESCAPES.sub(lambda m: rb"\ufffd" if m["half"] else m[0], line))
    except DECODE_ERRORS:
        return None


def decode_each(decoder: msgspec.json.Decoder[T], lines: bytes) -> list[T]:
    """One value for each line, or none at all if any line is of another shape."""
    try:
        values = decoder.decode_lines(lines)
    except DECODE_ERRORS:
        return []
    # The decoder would also take two values on one line, or one value on two.
    breaks = lines.count(b"\n", 0, -1)
    return values if len(values) - 1 == breaks == lines.count(b"}\n{") else []


def decode_text(text: str) -> Json | None:
    return decode(text.encode(errors="replace"))


def encode(*messages: Json) -> bytes:
    return b"".join(msgspec.json.encode(message) + b"\n" for message in messages)


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def to_sorted_json(value: object) -> str:
    """It is the same for equal values, in whatever order their keys came."""
    return msgspec.json.encode(value, order="sorted").decode()


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    return value if isinstance(value, int) and 0 <= value < 2**53 else 0


def as_number(value: object) -> float | None:
    """It is None for anything else, since 0 is a figure too."""
    return float(value) if isinstance(value, int | float) and 0 <= value < 2**53 else None


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_texts(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def content_text(content: object) -> str:
    """A tool's result as text. Blocks of other kinds, such as images, are only named."""
    if isinstance(content, str):
        return content
    return "\n".join(
        as_text(block.get("text")) or f"[{as_text(block.get('type'))}]"
        for block in as_objects(content)
    )
