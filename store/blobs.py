"""Keeps lines short: a long text is cut, and the whole of it goes to a file of its own."""

import hashlib
from pathlib import Path

from msgspec.structs import replace

from . import disk
from .layout import is_id
from .records import ConversationTurn, TurnEvent

MAX_ASSISTANT_TURN_BYTES = 32 * 1024
_PAYLOADS = ("text", "tool_input")


def shorten(turn: ConversationTurn, directory: Path) -> ConversationTurn:
    """The turn as it is stored. Its blobs are on disk when this returns."""
    text, blob = _cut(turn.text, directory)
    events = [_shorten_event(event, directory) for event in turn.events]
    truncated = turn.truncated or bool(blob)
    return replace(turn, text=text, text_blob=blob, truncated=truncated, events=events)


def restore(turn: ConversationTurn, directory: Path) -> ConversationTurn:
    """The turn with its whole texts. Where a blob is lost or damaged, the cut text stays."""
    turn = replace(turn, events=[_restore_event(event, directory) for event in turn.events])
    if turn.text_blob and (text := _read(directory, turn.text_blob)) is not None:
        return replace(turn, text=text, text_blob="", truncated=turn.cut_off)
    return turn


def names(turn: ConversationTurn) -> list[str]:
    in_trace = [name for event in turn.events for name in event.blobs.values()]
    return [turn.text_blob, *in_trace] if turn.text_blob else in_trace


def name_for(data: bytes) -> str:
    # By content, so that writing it again after a crash leaves no second copy.
    return f"{hashlib.sha256(data).hexdigest()[:32]}.txt"


def _cut(text: str, directory: Path) -> tuple[str, str]:
    data = text.encode()
    if len(data) <= MAX_ASSISTANT_TURN_BYTES:
        return text, ""
    name = name_for(data)
    disk.make_directory(directory)
    disk.replace_file(directory / name, data)
    note = f"\n[cut here; all {len(data)} bytes are in blobs/{name}]"
    return data[: MAX_ASSISTANT_TURN_BYTES - len(note)].decode(errors="ignore") + note, name


def _shorten_event(event: TurnEvent, directory: Path) -> TurnEvent:
    for field in _PAYLOADS:
        text, blob = _cut(getattr(event, field), directory)
        if blob:
            event = replace(event, **{field: text}, blobs=event.blobs | {field: blob})
    return event


def _restore_event(event: TurnEvent, directory: Path) -> TurnEvent:
    for field in _PAYLOADS:
        if field in event.blobs and (text := _read(directory, event.blobs[field])) is not None:
            others = {key: name for key, name in event.blobs.items() if key != field}
            event = replace(event, **{field: text}, blobs=others)
    return event


def _read(directory: Path, name: str) -> str | None:
    try:
        data = (directory / name).read_bytes() if is_id(name) else None
    except FileNotFoundError:
        return None
    # One that was cut or changed must not pass for the whole text.
    return data.decode() if data is not None and name_for(data) == name else None
