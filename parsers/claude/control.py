"""The control messages that we write.

A reply repeats only the id of its request. So the id says what was asked, and a new parser
understands the replies to what an earlier one sent.
"""

from .. import wire

PROBE = "probe:"


def request(request_id: str, subtype: str, **fields: object) -> bytes:
    body = {"subtype": subtype, **fields}
    return wire.encode({"type": "control_request", "request_id": request_id, "request": body})


def response(request_id: object, subtype: str, **fields: object) -> bytes:
    body = {"subtype": subtype, "request_id": request_id, **fields}
    return wire.encode({"type": "control_response", "response": body})
