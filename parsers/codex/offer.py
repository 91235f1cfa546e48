"""What codex can do, and what can be chosen in it."""

import re

from ..base import Variables
from ..offers import Capabilities, Choice, Chosen, Freedom, Offer, is_older
from ..wire import Json, as_objects, as_text

ASK_FIRST = "untrusted"  # This is the strictest approval policy.
ON_REQUEST = "on-request"
PLAN_MODE = "plan"  # codex keeps this apart from the approval policy, and we offer it as one.
WORKSPACE_WRITE = "workspace-write"
FULL_ACCESS = "danger-full-access"
MAX_MODELS = 200
# 0.136 lacks the request that serves as our probe, and its error can overtake an earlier message.
OLDEST_VERSION = (0, 144, 4)

VARIABLES = Variables(
    settings=(
        *("CODEX_HOME", "CODEX_SQLITE_HOME", "CODEX_CA_CERTIFICATE"),
        *("OPENAI_BASE_URL", "OPENAI_ORGANIZATION", "OPENAI_PROJECT", "AZURE_OPENAI_ENDPOINT"),
    ),
    prefixes=("OPENAI_", "CODEX_"),
)
CAPABILITIES = Capabilities(
    acknowledges=True,
    steers=True,
    resumes=True,
    resumes_elsewhere=True,
    forks=True,
    changes_model=True,
    changes_mode=True,
    compacts=True,
    takes_images=True,
    hands_off=True,
)
OFFER = Offer(
    takes_any_model=True,  # Another model provider has models that codex does not list.
    modes=(
        Choice(PLAN_MODE, "Plan", "It reads, asks questions and proposes a plan.", Freedom.READS),
        Choice(ASK_FIRST, "Ask first", "It asks before it changes anything.", Freedom.ASKS),
        Choice(ON_REQUEST, "On request", "It asks only to leave its sandbox.", Freedom.EDITS),
        Choice("never", "Never ask", "What its sandbox forbids fails.", Freedom.ANYTHING),
    ),
    lists_every_mode=True,
    plan_mode=PLAN_MODE,
    sandboxes=(
        Choice("read-only", "Read only", "Commands cannot write.", Freedom.READS),
        Choice(WORKSPACE_WRITE, "Workspace", "Commands write in its directory.", Freedom.EDITS),
        Choice(FULL_ACCESS, "Full access", "There is no sandbox.", Freedom.ANYTHING),
    ),
    commands=(
        Choice("compact", description="Summarise the conversation, to free its context."),
        Choice("review", description="Review the uncommitted changes, or what you describe."),
    ),
    defaults=Chosen(permission_mode=ASK_FIRST),
)


def version_in(greeting: Json) -> str:
    """The reply to `initialize` has it only within a user agent, as `client/0.167.0 (…)`."""
    match = re.match(r"[^/]*/(\d{1,9}\.\d{1,9}\.\S{1,40})", as_text(greeting.get("userAgent")))
    return match[1] if match else ""


def objection_to(version: str) -> str:
    """It is empty unless the version is too old."""
    if not is_older(version, OLDEST_VERSION):
        return ""
    oldest = ".".join(map(str, OLDEST_VERSION))
    return f"codex {version} is too old: longwatch needs {oldest} or later. Update codex."


def models_in(listing: Json) -> tuple[Choice, ...]:
    return tuple(
        Choice(name, as_text(model.get("displayName")), as_text(model.get("description")))
        for model in as_objects(listing.get("data"))[:MAX_MODELS]
        if (name := as_text(model.get("model")))
    )


def default_model_in(listing: Json) -> str:
    defaults = (model for model in as_objects(listing.get("data")) if model.get("isDefault"))
    return as_text(next(defaults, {}).get("model"))
