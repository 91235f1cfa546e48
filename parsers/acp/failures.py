"""Why an ACP agent's turn failed. The protocol has no words for that, so each has its own."""

import re

from ..api_errors import in_words
from ..causes import cause_of, failure
from ..events import AgentError, Cause
from ..wire import Json, as_count, as_object, as_text, decode_text
from .messages import MAX_ERROR_CHARS

_FIELD = re.compile(r'(?<!\S)([\w.]+)=("(?:[^"\\]|\\.)*"|\S*)')
_ERROR_NAME = re.compile(r"^\w+Error: ")
_BRIEF = re.compile(
    r"per.(sec|min)|\b[RT]PM\b|shortly|concurren"
    r"|(again|retry) (in|after) ([1-5]?\d(\.\d+)? ?(s|sec|seconds?)|[\d.]+ ?ms)\b",
    re.IGNORECASE,
)


def cause_in(error: Json, reason: str) -> Cause:
    """`error` is a prompt's JSON-RPC error, and `reason` is that in words."""
    if as_object(error.get("data")).get("errorName") == "ContextOverflowError":
        return "context_full"
    code, message = as_count(error.get("code")), as_text(error.get("message"))
    # gemini gives the API's status as the code, but also gives 500 for a fault of its own.
    is_status = 400 <= code < 600 and (code != 500 or in_words(message) != message)
    return cause_of(reason.removeprefix("Internal error: "), code if is_status else 0)


def limit_in_log(text: str, agent: str, session_id: str | None, model: str) -> AgentError | None:
    """A usage limit in opencode's log, which it would sit out for as long as the API asks.

    The log has neither the status nor that time, so a limit is taken to be long unless its words
    say otherwise. An outage is left to opencode. It gives up after about a minute of retries and
    fails the turn, whereas one line here cannot tell an outage from a hiccup.
    """
    for line in text.split("\n"):
        if not line.startswith("timestamp=") or 'message="stream error"' not in line:
            continue
        fields = {key: _unquoted(value) for key, value in _FIELD.findall(line)}
        # A sub-agent has a session of its own, and the turn waits for it.
        is_same_model = f"{fields.get('providerID')}/{fields.get('modelID')}" == model
        is_ours = is_same_model or fields.get("session.id") == session_id
        if not is_ours or fields.get("small") != "false":
            continue
        said = _ERROR_NAME.sub("", fields.get("error.error", ""))
        reason = in_words(said)[:MAX_ERROR_CHARS]
        if cause_of(reason) == "usage_limit" and not _BRIEF.search(reason):
            return failure(agent, reason, "usage_limit")
    return None


def _unquoted(value: str) -> str:
    return as_text((decode_text(f'{{"text":{value}}}') or {}).get("text")) or value
