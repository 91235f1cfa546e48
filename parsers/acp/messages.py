"""The lines that we send, and the errors that come back.

A request's id says what it is for (`prompt:<message id>`), so its reply can be understood without
any memory of the request.

ACP acknowledges nothing, so what we did would leave no trace in the agent's output. A *mark* leaves
one. It is a request for a method that no agent has, and the refusal repeats its id.
"""

import base64

from .. import jsonrpc, wire
from ..api_errors import in_words
from ..commands import Image
from ..wire import Json, as_object, as_text

PROTOCOL_VERSION = 1
MARK_METHOD = "_longwatch/mark"
AUTH_REQUIRED = -32000
REQUEST_CANCELLED = -32800
MAX_ERROR_CHARS = 4096


def line(message: Json) -> bytes:
    return wire.encode({"jsonrpc": "2.0", **message})


def request(request_id: str, method: str, params: Json) -> bytes:
    return line(jsonrpc.request(request_id, method, params))


def mark(purpose: str, subject: object = "") -> bytes:
    return request(f"{purpose}:{subject}", MARK_METHOD, {})


def initialize() -> bytes:
    """We offer no files and no terminal, so that a turn needs nothing of us while we are away."""
    params = {
        "protocolVersion": PROTOCOL_VERSION,
        "clientCapabilities": {"session": {"notices": {}}},
        "clientInfo": {"name": "longwatch", "version": "1"},
    }
    return request("initialize:", "initialize", params)


def permission_reply(request_id: object, option_id: object = None, **more: object) -> bytes:
    """With no option, the request is cancelled."""
    selected = {"outcome": "selected", "optionId": option_id}
    outcome = {"outcome": "cancelled"} if option_id is None else selected
    return line(jsonrpc.result(request_id, {"outcome": outcome, **more}))


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def image_block(image: Image) -> Json:
    return {"type": "image", "mimeType": image.mime, "data": base64.b64encode(image.data).decode()}


def block_text(block: Json) -> str:
    """A block of content as text. What is not text is named."""
    kind, resource = as_text(block.get("type")), as_object(block.get("resource"))
    if kind in ("text", ""):
        return as_text(block.get("text"))
    uri = as_text(block.get("uri") or resource.get("uri"))
    return as_text(resource.get("text")) or (f"[{kind}: {uri}]" if uri else f"[{kind}]")


def error_text(error: Json) -> str:
    """Many agents say only "Internal error", and put the cause into `data`."""
    message, data = as_text(error.get("message")), error.get("data")
    fields = as_object(data)
    cause = as_text(fields.get("details") or fields.get("message") or fields.get("error") or data)
    text = message if cause in message else f"{message}: {cause}".removeprefix(": ")
    return in_words(text)[:MAX_ERROR_CHARS] or "the agent gave no reason"
