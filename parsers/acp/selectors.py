"""A session's model and mode. ACP has two ways to list and to set each of them."""

from collections.abc import Mapping

from msgspec import Struct

from ..offers import Choice, Freedom
from ..wire import Json, as_object, as_objects, as_text

MODEL, MODE = "model", "permission_mode"  # These name the fields of `Chosen`.
MAX_CHOICES = 2000
MAX_NOTE_CHARS = 200  # This bounds a choice's name and its description.
MAX_NAMED_CHOICES = 40  # An error names this many.

# The protocol does not say what a mode allows. These ids mean the same wherever they are used.
FREEDOMS = {
    **dict.fromkeys(("plan", "read-only"), Freedom.READS),
    **dict.fromkeys(("default", "ask", "build"), Freedom.ASKS),
    **dict.fromkeys(("autoEdit", "auto-edit", "acceptEdits"), Freedom.EDITS),
    "auto": Freedom.JUDGES,
    **dict.fromkeys(("yolo", "bypassPermissions", "full-access"), Freedom.ANYTHING),
}
PLAN_MODE = "plan"


class Selector(Struct, frozen=True):
    current: str = ""
    config_id: str = ""  # It is empty if the setting has a method of its own.

    def request(self, setting: str, value: str) -> tuple[str, Json]:
        """The method and the parameters that choose a value."""
        if self.config_id:
            return "session/set_config_option", {"configId": self.config_id, "value": value}
        if setting == MODE:
            return "session/set_mode", {"modeId": value}
        return "session/set_model", {"modelId": value}  # Only an agent that lists `models` has it.


def read_selectors(state: Json) -> dict[str, tuple[Selector, tuple[Choice, ...]]]:
    """The settings that a reply or an update lists. The protocol prefers `configOptions`."""
    found = {}
    if modes := as_object(state.get("modes")):
        choices = read_choices(as_objects(modes.get("availableModes")), "id", FREEDOMS)
        found[MODE] = Selector(as_text(modes.get("currentModeId"))), choices
    if models := as_object(state.get("models")):
        choices = read_choices(as_objects(models.get("availableModels")), "modelId")
        found[MODEL] = Selector(as_text(models.get("currentModelId"))), choices
    for setting, category, freedoms in ((MODE, "mode", FREEDOMS), (MODEL, "model", None)):
        if option := _config_option(as_objects(state.get("configOptions")), category):
            entries = as_objects(option.get("options"))
            values = [v for entry in entries for v in as_objects(entry.get("options")) or [entry]]
            selector = Selector(as_text(option.get("currentValue")), as_text(option.get("id")))
            found[setting] = selector, read_choices(values, "value", freedoms)
    return found


def read_choices(
    entries: list[Json], key: str, freedoms: Mapping[str, Freedom] | None = None
) -> tuple[Choice, ...]:
    return tuple(
        Choice(
            choice_id,
            as_text(entry.get("name"))[:MAX_NOTE_CHARS],
            as_text(entry.get("description"))[:MAX_NOTE_CHARS],
            freedoms.get(choice_id) if freedoms else None,
        )
        for entry in entries[:MAX_CHOICES]
        if (choice_id := as_text(entry.get(key)))
    )


def has(choices: tuple[Choice, ...], choice_id: str | None) -> bool:
    return any(choice.id == choice_id for choice in choices)


def listed(choices: tuple[Choice, ...]) -> str:
    names = ", ".join(choice.id for choice in choices[:MAX_NAMED_CHOICES]) or "none"
    return names + (" and more" if len(choices) > MAX_NAMED_CHOICES else "")


def _config_option(options: list[Json], category: str) -> Json:
    """A category is optional, so an option without one is known by its id."""
    selects = (option for option in options if option.get("type") == "select")
    return next((o for o in selects if (o.get("category") or o.get("id")) == category), {})
