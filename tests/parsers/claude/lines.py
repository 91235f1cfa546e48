"""Lines of claude's output, made by hand."""

import json

from longwatch.parsers import ApprovalRequest, ClaudeParser, Options
from tests.support.recordings import lines

RESULT = {"type": "result", "is_error": False}


def system(subtype, **fields):
    return {"type": "system", "subtype": subtype, **fields}


def assistant(*blocks, **fields):
    content = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
    return {"type": "assistant", "message": {"content": content}, **fields}


def reply(request_id, outcome="success", **response):
    body = {"subtype": outcome, "request_id": request_id, "response": response}
    return {"type": "control_response", "response": body}


def request(subtype, **fields):
    return {"type": "control_request", "request_id": "r", "request": {"subtype": subtype, **fields}}


def feed(parser, *messages):
    return parser.feed(lines(*messages))


def in_a_turn(*messages, parser=None):
    return feed(parser or ClaudeParser(), system("init"), *messages, RESULT)


def asks(tool, fields, parser=None, **more):
    parser = parser or ClaudeParser(Options(cwd="/project"))
    (event,) = feed(parser, request("can_use_tool", tool_name=tool, input=fields, **more))
    assert isinstance(event, ApprovalRequest)
    return event


def sent(data):
    return [json.loads(line) for line in data.splitlines()]


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]
