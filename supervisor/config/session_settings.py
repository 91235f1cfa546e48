"""The table of the settings that a provider, a project and a session can each choose.

A row gives its setting a config key, a flag, a field in the API, a control in the console, and a
place in the rule that no agent or chat may loosen a session. Code reads the value in force from
the `Provider` that `sessions.settings.resolve` gives.

Commands import this at every start, so it uses only the standard library.
"""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, get_args, get_origin

Value = str | bool | tuple[str, ...]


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
    # A list adds up over the provider, the project and the session. Each entry either "allows"
    # more or "denies" more, and `entry` names the flag that gives one.
    effect: Literal["", "allows", "denies"] = ""
    entry: str = ""
    # It matters only while the session is confined, or only while its requests are asked.
    matters: Literal["", "confined", "asked"] = ""
    # These follow from the row's name and annotation.
    name: str = ""
    kind: Any = str

    @property
    def words(self) -> str:
        return self.name.replace("_", " ")

    @property
    def decides(self) -> bool:
        """Whether it bears on requests, and so reaches a turn that is running."""
        return self.name == "approvals" or self.effect == "denies" or self.matters == "asked"

    @property
    def is_switch(self) -> bool:
        return self.kind in (bool, bool | None)

    @property
    def choices(self) -> tuple[str | bool, ...]:
        """It is empty if any text will do, or if the CLI says which."""
        if self.is_switch:
            return False, True
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()


def row(setting: Setting) -> Any:
    return field(default=setting.default, metadata={"setting": setting})


def _listed(help: str, **more: Any) -> Any:
    return row(Setting(help, **{"default": (), "effect": "allows", **more}))


@dataclass(frozen=True, kw_only=True)
class SessionSettings:
    """A row's type is `str | None`, `bool`, `bool | None`, a `Literal` of words, or a tuple."""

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
    confine: bool | None = row(
        Setting(
            "Keep the agent to its own work. By default, that is so when nobody is asked.",
            needs_new_process=False,  # What counts is whether the session is then confined.
        )
    )
    allow_hosts: tuple[str, ...] = _listed(
        "A host that a confined agent may reach, such as github.com or localhost:5432.",
        entry="allow-host",
        metavar="HOST",
        needs_new_process=False,
        matters="confined",
    )
    allow_read: tuple[str, ...] = _listed(
        "A path that a confined agent may read.",
        entry="allow-read",
        metavar="PATH",
        matters="confined",
    )
    allow_write: tuple[str, ...] = _listed(
        "A path that a confined agent may write.",
        entry="allow-write",
        metavar="PATH",
        matters="confined",
    )
    allow_commands: tuple[str, ...] = _listed(
        "A pattern of commands that are allowed unasked, such as 'pytest *'.",
        entry="allow-command",
        metavar="PATTERN",
        matters="asked",
        needs_new_process=False,
    )
    deny_commands: tuple[str, ...] = _listed(
        "A pattern of commands that are denied.",
        entry="deny-command",
        metavar="PATTERN",
        effect="denies",
        needs_new_process=False,
    )
    allow_edits: bool = row(
        Setting(
            "Allow edits inside the session's directory unasked.",
            default=False,
            strictest_first=(False, True),
            matters="asked",
            needs_new_process=False,
        )
    )
    recover: Literal["none", "provider", "all"] = row(
        Setting(
            "When work goes on by itself: after a usage limit or an outage (provider), "
            "or also after the agent's death, a stall or a reboot (all).",
            default="provider",
            needs_new_process=False,
        )
    )
    fallback: str | None = row(
        Setting(
            "The provider that takes the work over when the wait for its own would be long.",
            metavar="PROVIDER",
            needs_new_process=False,
        )
    )
    review: str | None = row(
        Setting(
            "The provider whose agent must approve of the work, after its check and before it "
            "lands. It needs a worktree.",
            metavar="PROVIDER",
            needs_new_process=False,
        )
    )
    delegate: bool = row(
        Setting(
            "Give the agent tools with which to start and follow tasks of its own.",
            default=False,
            strictest_first=(False, True),
        )
    )


SETTINGS: dict[str, Setting] = {
    each.name: each.metadata["setting"]._replace(name=each.name, kind=each.type)
    for each in fields(SessionSettings)
}
DEFAULTS: dict[str, Any] = {name: setting.default for name, setting in SETTINGS.items()}


def chosen_in(source: object) -> dict[str, Any]:
    """Each setting's value in a struct that has them all."""
    return {name: getattr(source, name) for name in SETTINGS}


def over(base: object, chosen: dict[str, Any]) -> dict[str, Any]:
    """The values that hold if these are chosen over those of `base`."""
    return {
        name: tuple(dict.fromkeys((*getattr(base, name), *value)))
        if SETTINGS[name].effect
        else value
        for name, value in chosen.items()
        if name in SETTINGS
    }


def shown_value(value: Value | list[str] | None) -> str:
    """It is empty for a setting that is left to the CLI."""
    if isinstance(value, tuple | list):
        return ", ".join(value)
    return ("on" if value else "off") if isinstance(value, bool) else value or ""
