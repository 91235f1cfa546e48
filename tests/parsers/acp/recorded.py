"""Feeds the recordings of ACP agents to the parser."""

import json
from pathlib import Path

from longwatch.parsers import (
    AcpParser,
    Options,
)

RECORDINGS = Path(__file__).with_name("recordings")
NAMES = sorted(path.stem for path in RECORDINGS.glob("*.jsonl"))


def lines(*messages):
    return b"".join(json.dumps(message).encode() + b"\n" for message in messages)


def refused(mark_id):
    return {"id": mark_id, "error": {"code": -32601, "message": "Method not found"}}


def recorded(name):
    """The options and the output of each process, as if the requests had been ours."""
    processes = []
    for entry in map(json.loads, (RECORDINGS / f"{name}.jsonl").read_text().splitlines()):
        if "spawn" in entry:
            ids, answered, output = {}, 0, []
            processes.append([Options(), output])
        sent, method = entry.get("stdin", {}), entry.get("stdin", {}).get("method", "")
        if method == "initialize":
            ids[sent["id"]] = "initialize:"
        elif method in ("session/new", "session/load"):
            ids[sent["id"]] = f"open:{method.partition('/')[2]}"
            processes[-1][0] = Options(resume=sent["params"].get("sessionId"))
        elif method == "session/prompt":
            ids[sent["id"]] = f"prompt:m{sent['id']}:"
            output += [refused(f"{side}:{answered}:m{sent['id']}") for side in ("before", "after")]
        if message := entry.get("stdout"):
            ours = "" if "method" in message else ids.get(message["id"], "")
            answered += ours.startswith("prompt")
            output.append(message | {"id": ours} if ours else message)
            step = {"initialize": "hello:", "open": "settled:"}.get(ours.partition(":")[0])
            output += [refused(step)] if step else []
    return processes


def update(kind, /, **fields):
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    return {"method": "session/update", "params": params}


def begin(number=0):
    return refused(f"before:{number}:m{number}"), refused(f"after:{number}:m{number}")


def started(name="any", resume=None):
    parser = AcpParser(Options(resume=resume))
    modes = {"currentModeId": "plan", "availableModes": [{"id": "plan"}, {"id": "yolo"}]}
    parser.feed(
        lines(
            {"id": "initialize:", "result": {"protocolVersion": 1, "agentInfo": {"name": name}}},
            refused("hello:"),
            {
                "id": f"open:{'load' if resume else 'new'}",
                "result": {"sessionId": "s", "modes": modes},
            },
            refused("settled:"),
        )
    )
    assert parser.ready and parser.data_to_send() == b""  # So a replay repeats no step.
    return parser


def sent(parser):
    return [json.loads(line) for line in parser.data_to_send().splitlines()]
