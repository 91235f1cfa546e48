"""Checks the lines that we send against the protocol's own schema."""

import functools
import json

from jsonschema import Draft202012Validator

from tests.support.site import NODE_MODULES

SCHEMA = NODE_MODULES / "@agentclientprotocol/sdk/schema/v1/schema.json"
# Version 1 dropped this method, but agents that list `models` have no other way to set one.
SET_MODEL = {"sessionId", "modelId"}


@functools.cache
def definitions():
    return json.loads(SCHEMA.read_text())["$defs"]


def validate(value, name):
    Draft202012Validator({"$defs": definitions(), "$ref": f"#/$defs/{name}"}).validate(value)


def check(message):
    """The schema of a whole line accepts any extension, so its parts are checked by method."""
    assert message["jsonrpc"] == "2.0"
    method = message.get("method")
    if not method:
        validate(message, "ClientResponse")
        if "result" in message:
            validate(message["result"], "RequestPermissionResponse")
        return
    validate(message, "ClientRequest" if "id" in message else "ClientNotification")
    if method == "session/set_model":
        assert set(message["params"]) == SET_MODEL
    elif not method.startswith("_"):
        ending = "Request" if "id" in message else "Notification"
        [name] = (
            name
            for name, definition in definitions().items()
            if definition.get("x-method") == method and name.endswith(ending)
        )
        validate(message["params"], name)
        assert set(message["params"]) <= {*definitions()[name]["properties"], "value"}
