"""The variables that make opencode safe to supervise. Other agents ignore them.

By default it runs every tool unasked, and serves its sessions on a port with no password.

Of its rules, the last that matches wins, and those from the environment come after the user's. So
ours would turn a user's "deny" into "ask". Two things prevent that. Our keys are patterns, which
replace no key of the user's. And they are also listed under `tools`, whose keys opencode moves to
the front.
"""

import secrets
from collections.abc import Mapping

from .. import wire
from ..installation import lenient_json
from ..wire import Json, as_object

PASSWORD = "OPENCODE_SERVER_PASSWORD"
CONFIG, RULES = "OPENCODE_CONFIG_CONTENT", "OPENCODE_PERMISSION"

_ACTING_TOOLS = ("bash*", "edit*", "web*", "*_*")  # The last matches the tools of MCP servers.
# A sub-agent's request never reaches us, and it would wait for ever. So only the one that explores
# may run, and it has no tool that asks.
_OWN_QUESTIONS = ("external_directory*", "doom_loop*")  # It asks about these, and about secrets.
_NO_SECRETS = {"read*": {"*.env": "deny", "*.env.*": "deny", "*.env.example": "allow"}}
_OUR_RULES: Json = {
    **dict.fromkeys(_ACTING_TOOLS, "ask"),
    "task*": {"*": "deny", "explore": "allow"},
}
_OUR_CONFIG: Json = {
    "tools": dict.fromkeys(_OUR_RULES, True),
    "agent": {
        "explore": {
            "permission": dict.fromkeys(_ACTING_TOOLS + _OWN_QUESTIONS, "deny") | _NO_SECRETS
        },
        "plan": {"permission": {"edit*": "deny"}},  # Our "ask" would replace its built-in "deny".
    },
}
_UNATTENDED_CONFIG: Json = {"tools": dict.fromkeys((*_OWN_QUESTIONS, *_NO_SECRETS), True)}


def safe_environment(environment: Mapping[str, str], *, must_ask: bool) -> dict[str, str]:
    variables = {PASSWORD: environment.get(PASSWORD) or secrets.token_urlsafe(24)}
    if must_ask:
        rules = wire.decode_text(environment.get(RULES, "")) or {}
        variables[RULES] = wire.to_json(_OUR_RULES | rules)
    ours = _OUR_CONFIG if must_ask else _UNATTENDED_CONFIG
    variables[CONFIG] = _with_our_config(ours, environment.get(CONFIG, "").strip() or "{}")
    return variables


def without_the_project(environment: Mapping[str, str]) -> dict[str, str]:
    """A formatter or a language server would run the project's own tools and their config."""
    off = {"formatter": False, "lsp": False}
    config = lenient_json(environment.get(CONFIG, "")) | off
    return {"OPENCODE_DISABLE_PROJECT_CONFIG": "1", CONFIG: wire.to_json(config)}


def _with_our_config(ours: Json, text: str) -> str:
    if (config := wire.decode_text(text)) is not None:
        return wire.to_json(_merged(ours, config))
    # It may have comments, which opencode allows. Then our keys go in front of the user's.
    return wire.to_json(ours)[:-1] + "," + text[1:] if text.startswith("{") else text


def _merged(ours: Json, theirs: Json) -> Json:
    shared = [key for key in ours if as_object(ours[key]) and isinstance(theirs.get(key), dict)]
    return ours | theirs | {key: _merged(ours[key], theirs[key]) for key in shared}
