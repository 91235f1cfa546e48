"""The table of the settings that a provider, a project and a session can each choose.

A row gives its setting a config key, a flag, a field in the API, a control in the console, and a
place in the rule that no agent or chat may loosen a session. Code reads the value in force from
the `Provider` that `sessions.settings.resolve` gives.

Commands import this at every start, so it uses only the standard library.
"""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, get_args, get_origin

Value = str | bool


class Setting(NamedTuple):
    help: str
    default: Value | None = None  # None leaves it to the agent's CLI.
    # One of an agent is kept for each of a session's agents, since it means nothing to another CLI.
    scope: Literal["agent", "session"] = "session"
    # These are all its values. Only a person at a terminal may move towards the end.
    strictest_first: tuple[Value, ...] = ()
    needs_new_process: bool = True  # It is False only if a running agent can take up a change.
    offered_as: str = ""  # This field of a CLI's `Offer` lists the values, and how strict each is.
    metavar: str = "NAME"
    # These follow from the row's name and annotation.
    name: str = ""
    kind: Any = str

    @property
    def words(self) -> str:
        return self.name.replace("_", " ")

    @property
    def choices(self) -> tuple[Value, ...]:
        """It is empty if any text will do, or if the CLI says which."""
        if self.kind is bool:
            return False, True
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()


def row(setting: Setting) -> Any:
    return field(default=setting.default, metadata={"setting": setting})


@dataclass(frozen=True, kw_only=True)
class SessionSettings:
    """A row's type is `str | None`, `bool`, or a `Literal` of words."""

    model: str | None = row(
        Setting(
            "The session's model. `longwatch providers` lists the choices.",
            scope="agent",
            offered_as="models",
            needs_new_process=False,
        )
    )
    permission_mode: str | None = row(
        Setting(
            "One of the agent's modes, such as plan.",
            scope="agent",
            offered_as="modes",
            needs_new_process=False,
            metavar="MODE",
        )
    )
    approvals: Literal["ask", "allow", "deny"] = row(
        Setting(
            "What becomes of the agent's requests.",
            default="ask",
            strictest_first=("deny", "ask", "allow"),
            needs_new_process=False,
        )
    )
    sandbox: str | None = row(
        Setting("One of the agent's sandboxes.", scope="agent", offered_as="sandboxes")
    )


SETTINGS: dict[str, Setting] = {
    each.name: each.metadata["setting"]._replace(name=each.name, kind=each.type)
    for each in fields(SessionSettings)
}
DEFAULTS: dict[str, Any] = {name: setting.default for name, setting in SETTINGS.items()}


def chosen_in(source: object) -> dict[str, Any]:
    """Each setting's value in a struct that has them all."""
    return {name: getattr(source, name) for name in SETTINGS}


def shown_value(value: Value | None) -> str:
    """It is empty for a setting that is left to the CLI."""
    return ("on" if value else "off") if isinstance(value, bool) else value or ""
