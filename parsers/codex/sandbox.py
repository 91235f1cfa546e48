"""What codex's sandbox holds, and how a request gets past it.

Under the policy `untrusted`, codex takes a yes to any request as leave to drop the sandbox: if that
stops the step, it runs it again outside, unasked. Under `on-request` it works in the sandbox, and
asks only for more, or about a command that it finds dangerous. The two requests look the same.
"""

import re

from .. import wire
from ..commands import Options
from ..wire import Json, as_object, as_text
from .offer import ASK_FIRST, FULL_ACCESS, ON_REQUEST

_PLAIN_FIELDS = {"cmd", "workdir", "yield_time_ms", "max_output_tokens", "tty", "shell", "login"}
_REFUSAL = re.compile(r"Read-only file system|Operation not permitted|Rejected\(|patch rejected")
MAX_REFUSAL_CHARS = 500


def keeping_sandbox(params: Json, options: Options) -> Json:
    """Where nobody is asked, a thread gets the policy under which its work needs no yes."""
    must_keep = options.unattended and options.sandbox != FULL_ACCESS
    if must_keep and params.get("approvalPolicy") == ASK_FIRST:
        return params | {"approvalPolicy": ON_REQUEST}
    return params


def is_open(thread_settings: Json) -> bool | None:
    """Whether codex says that it uses no sandbox. None if it does not say."""
    policy = as_object(thread_settings.get("sandboxPolicy") or thread_settings.get("sandbox"))
    return policy["type"] == "dangerFullAccess" if "type" in policy else None


def stays_inside(params: Json, raw_call: Json, mode: str | None, options: Options) -> bool:
    """Only the model's own call proves this of a command. A script could build any call."""
    asked = keeping_sandbox({"approvalPolicy": mode if mode == ON_REQUEST else ASK_FIRST}, options)
    fields = wire.decode_text(as_text(raw_call.get("arguments"))) or {}
    wider = ("reason", "approvalId", "additionalPermissions", "networkApprovalContext")
    return (
        asked["approvalPolicy"] == ON_REQUEST
        and raw_call.get("name") == "exec_command"
        and "cmd" in fields
        and fields.keys() <= _PLAIN_FIELDS
        and not any(map(params.get, wider))
    )


def unreported_step(raw_call: Json) -> tuple[str, Json] | None:
    """The name and the input of a step, if this call is one that codex would have an item for."""
    fields = wire.decode_text(as_text(raw_call.get("arguments"))) or {}
    if raw_call.get("name") == "exec_command":
        return "commandExecution", {"command": fields.get("cmd"), "cwd": fields.get("workdir")}
    if raw_call.get("name") == "apply_patch":
        return "apply_patch", {"description": raw_call.get("input") or fields.get("input")}
    return None


def has_failed(call_output: str) -> bool:
    heading = call_output.partition("\nOutput:\n")[0]
    return bool(re.search(r"^Process exited with code (?!0$)", heading, re.MULTILINE))


def refusal_in(script_output: str) -> str:
    """The part of a script's output that tells of a step that was stopped, if any does."""
    if not (found := _REFUSAL.search(script_output)):
        return ""
    start = max(script_output.rfind("\n", 0, found.start()) + 1, found.start() - 200)
    return script_output[start : start + MAX_REFUSAL_CHARS].partition("\n")[0]
