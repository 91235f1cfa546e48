"""What claude's own screen shows beside the answer, as one sentence or two."""

import re
from datetime import UTC, datetime

from ..wire import Json, as_count, as_object, as_objects, as_text

MAX_NOTICE_CHARS = 2000
_LAST_TIMESTAMP = 253_402_300_799  # A datetime ends with the year 9999.
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def plain(value: object) -> str:
    """Some of claude's texts are coloured for a terminal."""
    return _COLOURS.sub("", as_text(value)[:MAX_NOTICE_CHARS]).strip()


def notice_in(name: str, line: Json) -> str:
    """`name` is the line's key in `FATES`. The result is empty if there is nothing to tell."""
    match name:
        case "system/api_retry":
            cause = " ".join(str(line[key]) for key in ("error_status", "error") if line.get(key))
            return f"API error ({cause}); retry {line.get('attempt')} of {line.get('max_retries')}"
        case "system/model_fallback" | "system/model_refusal_fallback":
            old, new = (plain(line.get(key)) for key in ("original_model", "fallback_model"))
            return plain(line.get("content")) or f"claude switched from {old} to {new}."
        case "system/model_refusal_no_fallback":
            return plain(line.get("content")) or "The model refused to answer."
        case "system/informational" if line.get("level") != "info":
            return plain(line.get("content"))
        case "system/notification" if line.get("priority") in ("high", "immediate"):
            return plain(line.get("text"))
        case "system/status" if line.get("compact_result") == "failed":
            return f"The conversation was not compacted. {plain(line.get('compact_error'))}".strip()
        case "system/hook_response" if line.get("outcome") == "error":
            said = plain(line.get("stderr") or line.get("output"))
            return f"The hook {plain(line.get('hook_name'))} failed. {said}".strip()
        case "system/plugin_install" if line.get("status") == "failed":
            return f"{plain(line.get('name'))} was not installed. {plain(line.get('error'))}"
        case "system/session_writes_lost":
            return "claude could not save all its own files, since the disk or the quota was full."
        case "auth_status" if line.get("error"):
            return f"claude could not log in. {plain(line.get('error'))}"
        case "rate_limit_event":
            return _rate_limit(as_object(line.get("rate_limit_info")))
    return ""


def failed_servers(init: Json) -> str:
    """The MCP servers and the plugins that the agent has to do without."""
    servers, notices = as_objects(init.get("mcp_servers")), []
    for status, lack in (("failed", "could not connect"), ("needs-auth", "is not logged in")):
        if names := ", ".join(as_text(s.get("name")) for s in servers if s.get("status") == status):
            notices.append(f"claude {lack} to these MCP servers: {plain(names)}.")
    for error in as_objects(init.get("plugin_errors")):
        name, reason = plain(error.get("plugin")), plain(error.get("message"))
        notices.append(f"claude could not load the plugin {name}: {reason}")
    return " ".join(notices)[:MAX_NOTICE_CHARS]


def _rate_limit(info: Json) -> str:
    states = {"allowed_warning": "is close to", "rejected": "has reached"}
    if not (state := states.get(as_text(info.get("status")))):
        return ""
    period = plain(info.get("rateLimitType")).replace("_", " ")
    notice = f"The account {state} its usage limit" + (f" ({period})." if period else ".")
    if info.get("isUsingOverage"):
        notice += " It goes on with extra usage."
    if 0 < (seconds := as_count(info.get("resetsAt"))) <= _LAST_TIMESTAMP:
        notice += f" The limit resets at {datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC."
    return notice
