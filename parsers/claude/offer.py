"""What claude can do, and what can be chosen in it."""

import re

from ..commands import Options
from ..offers import Capabilities, Choice, Chosen, Freedom, Offer
from ..wire import Json, as_object, as_objects, as_text

OLDEST_VERSION = (2, 1, 206)  # This is the first that sends `command_lifecycle` lines.
DEFAULT = "default"  # It names both a permission mode and the model that the account gets.
PLAN_MODE = "plan"
MAX_CHOICES = 500
MAX_DESCRIPTION_CHARS = 200

CAPABILITIES = Capabilities(
    acknowledges=True,
    steers=True,
    resumes=True,
    resumes_elsewhere=True,
    forks=True,
    changes_model=True,
    changes_mode=True,
    compacts=True,
    clears=True,
    takes_images=True,
    hands_off=True,
    reports_cost=True,
)
OFFER = Offer(
    takes_any_model=True,  # It lists aliases, and takes a model's full name too.
    modes=(
        Choice(PLAN_MODE, "Plan", "It reads, asks questions and proposes a plan.", Freedom.READS),
        Choice(DEFAULT, "Ask first", "It asks before it changes anything.", Freedom.ASKS),
        Choice("manual", "Ask first", "This is another name for `default`.", Freedom.ASKS),
        Choice("dontAsk", "Never ask", "What it would have to ask is denied.", Freedom.ASKS),
        Choice("acceptEdits", "Accept edits", "It edits its directory unasked.", Freedom.EDITS),
        Choice("auto", "Auto", "A model decides what must be asked.", Freedom.JUDGES),
        Choice("bypassPermissions", "Bypass", "It does anything unasked.", Freedom.ANYTHING),
    ),
    lists_every_mode=True,
    plan_mode=PLAN_MODE,
    commands=(
        Choice("compact", description="Summarise the conversation, to free its context."),
        Choice("clear", description="Start a new conversation."),
    ),
    defaults=Chosen(permission_mode=DEFAULT),
)


def models_in(greeting: Json) -> tuple[Choice, ...]:
    """A greeting is the reply to `initialize`."""
    return tuple(
        Choice(name, as_text(model.get("displayName")), _description(model))
        for model in as_objects(greeting.get("models"))[:MAX_CHOICES]
        if (name := as_text(model.get("value")))
    )


def commands_in(listing: Json) -> tuple[Choice, ...]:
    """A name that starts with an underscore is for claude's own use."""
    return tuple(
        Choice(name, description=_description(command))
        for command in as_objects(listing.get("commands"))[:MAX_CHOICES]
        if (name := as_text(command.get("name"))) and not name.startswith("_")
    )


def defaults_in(greeting: Json, settings: Json) -> Chosen:
    """What a process that was given no model and no mode has started with."""
    model, applied = _configured_model(settings), _applied_model(settings)
    is_overridden = applied not in ("", _resolved(model, greeting))  # A flag or a variable did it.
    return Chosen(
        model=applied if is_overridden else model,
        permission_mode=as_text(greeting.get("current_permission_mode"))
        or _configured_mode(settings),
    )


def resets(options: Options, greeting: Json, settings: Json) -> Chosen:
    """What a resumed process must be told, to be where a new conversation would start.

    A flag or a variable outranks what was resumed, and only a survey can tell that there is one.
    """
    defaults = options.defaults or Chosen()
    model, applied = _configured_model(settings), _applied_model(settings)
    has_default = applied in ("", defaults.model, _resolved(model, greeting))
    keeps_model = options.model or has_default or not defaults.model
    is_planning = greeting.get("current_permission_mode") == PLAN_MODE
    has_flag = any(word.startswith("--permission-mode") for word in options.extra_args)
    keeps_mode = options.permission_mode or has_flag or defaults.permission_mode == PLAN_MODE
    return Chosen(
        model=None if keeps_model else model,
        permission_mode=_configured_mode(settings) if is_planning and not keeps_mode else None,
    )


def model_set_by(command: Json, output: str) -> str:
    """The model that a command such as `/model X` has chosen. Only its output tells of success."""
    arguments = as_text(command.get("args")).strip()
    if not output.lower().startswith("set model to"):
        return ""
    if command.get("command") == "model":
        return arguments
    match = re.search(r"(?:^|\s)model=(\S+)", arguments)
    return match[1] if match else ""


def _description(choice: Json) -> str:
    return as_text(choice.get("description"))[:MAX_DESCRIPTION_CHARS]


def _configured_model(settings: Json) -> str:
    """`settings` is the reply to `get_settings`, which merges the user's and the project's."""
    return as_text(as_object(settings.get("effective")).get("model")) or DEFAULT


def _configured_mode(settings: Json) -> str:
    permissions = as_object(as_object(settings.get("effective")).get("permissions"))
    return as_text(permissions.get("defaultMode")) or DEFAULT


def _applied_model(settings: Json) -> str:
    return as_text(as_object(settings.get("applied")).get("model"))


def _resolved(model: str, greeting: Json) -> str:
    listed = (m for m in as_objects(greeting.get("models")) if m.get("value") == model)
    return as_text(next(listed, {}).get("resolvedModel")) or model
