"""Feeds the recordings of claude and codex to their parsers."""

import json
from pathlib import Path

from longwatch.parsers import (
    AgentError,
    ClaudeParser,
    CodexParser,
    Done,
    TextDelta,
    TextWithdrawn,
)

RECORDINGS = Path(__file__).parent.parent / "parsers/recordings"
PARSERS = {"claude": ClaudeParser, "codex-app-server": CodexParser}
NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in RECORDINGS.glob("*/*.jsonl"))


def lines(*messages):
    return b"".join(json.dumps(message).encode() + b"\n" for message in messages)


def recorded(name):
    """For each process, the messages of its stdout and of its stdin."""
    processes = []
    for line in map(json.loads, (RECORDINGS / f"{name}.jsonl").read_text().splitlines()):
        if "spawn" in line:
            processes.append({"stdout": [], "stdin": []})
        for stream in line.keys() & {"stdout", "stdin"}:
            processes[-1][stream].append(line[stream])
    return processes


def new_parser(name, **options):
    return PARSERS[name.partition("/")[0]](**options)


def events_of(name, kind=object):
    events = (new_parser(name).feed(lines(*process["stdout"])) for process in recorded(name))
    return [event for batch in events for event in batch if isinstance(event, kind)]


def turns_of(events):
    turns, text = [], ""
    for event in events:
        match event:
            case TextDelta():
                text += event.text
            case TextWithdrawn():
                text = text[: -event.chars]
            case Done() | AgentError():
                ending = "interrupted" if event == Done(True) else getattr(event, "kind", "done")
                turns.append((ending, text))
                text = ""
    return [*turns, ("open", text)] if text else turns


def delta(text):
    event = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}
    return {"type": "stream_event", "event": event}
