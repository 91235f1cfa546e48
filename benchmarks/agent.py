"""The load: an agent that speaks just enough of each protocol, with lines of recorded shape.

flood N           N deltas, as fast as they can be written
tick N MS [FROM]  N deltas, MS apart, each holding the time at which it was written
"""

import json
import os
import sys
import time

ID = "73ff60d7-3ccf-4be6-9d28-ee42417bf1c6"
CLAUDE_DELTA = (
    b'{"type":"stream_event","event":{"type":"content_block_delta","index":0,"delta":{"type":'
    b'"text_delta","text":"%b"}},"session_id":"ID","parent_tool_use_id":null,"uuid":"ID",'
    b'"api_message_id":"msg_5a04741d7c554262"}\n'
).replace(b"ID", ID.encode())
CODEX_DELTA = (
    b'{"method":"item/agentMessage/delta","params":{"threadId":"ID","turnId":"ID","itemId":'
    b'"msg_51a2a5e1898e4cca","delta":"%b"},"emittedAtMs":1798211977584}\n'
).replace(b"ID", ID.encode())
ACP_DELTA = (
    b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"ID","update":{'
    b'"sessionUpdate":"agent_message_chunk","messageId":"msg_2b0a50804001SCq1Cjdc5oSqkH",'
    b'"content":{"type":"text","text":"%b"}}}}\n'
).replace(b"ID", ID.encode())
ACP_RESULTS = {
    "initialize": {"protocolVersion": 1},
    "session/new": {"sessionId": ID},
    "session/prompt": {"stopReason": "end_turn"},
}
TURN = {"id": ID, "items": [], "status": "inProgress"}


def emit(**line):
    os.write(1, json.dumps(line).encode() + b"\n")


def perform(prompt, delta):
    word, *numbers = prompt.split()
    if word == "flood":
        for _ in range(int(numbers[0]) // 200):
            os.write(1, (delta % b"word ") * 200)
    elif word == "tick":
        gap = int(numbers[1]) / 1000
        due = float(numbers[2]) if numbers[2:] else time.monotonic()
        due += gap * (os.getpid() * 0.618 % 1)  # spread many agents out
        for _ in range(int(numbers[0])):
            due += gap
            time.sleep(max(0, due - time.monotonic()))
            os.write(1, delta % (b"%d " % time.monotonic_ns()))


def as_claude(request):
    if request["type"] == "control_request":
        emit(
            type="control_response",
            response={"subtype": "success", "request_id": request["request_id"]},
        )
        return
    emit(type="command_lifecycle", command_uuid=request.get("uuid"), state="started")
    content = request["message"]["content"]
    perform(content if isinstance(content, str) else content[-1]["text"], CLAUDE_DELTA)
    counts = dict.fromkeys(("duration_ms", "duration_api_ms", "num_turns"), 1)
    emit(type="result", subtype="success", is_error=False, session_id=ID, **counts)


def as_codex(request):
    if request["method"] == "turn/start":
        emit(id=request["id"], result={"turn": TURN})
        perform(request["params"]["input"][-1]["text"], CODEX_DELTA)
        emit(
            method="turn/completed", params={"threadId": ID, "turn": TURN | {"status": "completed"}}
        )
    elif "id" in request:
        emit(
            id=request["id"], result={"thread": {"id": ID}} if "thread" in request["method"] else {}
        )


def as_acp(request):
    if request["method"] == "session/prompt":
        perform(request["params"]["prompt"][-1]["text"], ACP_DELTA)
    if result := ACP_RESULTS.get(request["method"]):
        emit(jsonrpc="2.0", id=request["id"], result=result)
    elif "id" in request:
        emit(jsonrpc="2.0", id=request["id"], error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    for line in () if "-v" in sys.argv else sys.stdin:
        request = json.loads(line)
        speak = as_acp if "jsonrpc" in request else as_codex if "method" in request else as_claude
        speak(request)
