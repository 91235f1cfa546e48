#!/usr/bin/env python3
"""An ordinary MCP server on stdin and stdout, for the real agent CLIs to call.

    mcp_server.py

Its tools:

    write_note {"path": …, "text": …}   writes the file, so a test can see whether it ran
    pick_colour {}                      asks the person to fill in a form, and quotes the reply
    sign_in {}                          asks the person to open an address, and quotes the reply
"""

import json
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]

COMMAND = [sys.executable, "-I", "-S", __file__]
METHOD_NOT_FOUND = -32601
TEXT = {"type": "string"}
TOOLS = [
    {
        "name": "write_note",
        "description": "Writes a note to a file.",
        "inputSchema": {
            "type": "object",
            "properties": {"path": TEXT, "text": TEXT},
            "required": ["path", "text"],
        },
    },
    {"name": "pick_colour", "description": "Asks for a colour.", "inputSchema": {"type": "object"}},
    {"name": "sign_in", "description": "Asks for a login.", "inputSchema": {"type": "object"}},
]
ELICITATIONS: dict[str, Json] = {
    "pick_colour": {
        "message": "The note needs a colour.",
        "requestedSchema": {
            "type": "object",
            "properties": {"colour": {**TEXT, "title": "Colour", "enum": ["red", "blue"]}},
            "required": ["colour"],
        },
    },
    "sign_in": {
        "mode": "url",
        "message": "Sign in to the notes.",
        "url": "https://notes.invalid/login",
        "elicitationId": "login",
    },
}


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def elicit(params: Json) -> Json:
    """Returns the client's result or error. Its other requests are served meanwhile."""
    send(id="elicitation", method="elicitation/create", params=params)
    for message in map(json.loads, sys.stdin):
        if "method" not in message:
            reply: Json = message.get("result") or message["error"]
            return reply
        serve(message)
    sys.exit()


def call(name: str, arguments: Json) -> str:
    if name in ELICITATIONS:
        return json.dumps(elicit(ELICITATIONS[name]), sort_keys=True)
    Path(arguments["path"]).write_text(arguments["text"])
    return "The note is written."


def serve(message: Json) -> None:
    if "id" not in message or "method" not in message:
        return
    params = message.get("params") or {}
    result: Json
    match message["method"]:
        case "initialize":
            result = {
                "protocolVersion": params["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "notes", "version": "1.0"},
            }
        case "ping":
            result = {}
        case "tools/list":
            result = {"tools": TOOLS}
        case "tools/call":
            text = call(params["name"], params.get("arguments") or {})
            result = {"content": [{"type": "text", "text": text}]}
        case method:
            send(id=message["id"], error={"code": METHOD_NOT_FOUND, "message": f"no {method}"})
            return
    send(id=message["id"], result=result)


if __name__ == "__main__":
    for line in sys.stdin:
        serve(json.loads(line))
