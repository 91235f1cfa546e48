"""What clients see of the hosts of a fleet."""

from datetime import datetime
from typing import Annotated, Literal, Self

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict, replace

from .schemas import Label, NewMessage, NewSession, Request

LetterStatus = Literal["kept", "taken", "accepted", "refused", "cancelled", "lost"]


class HostFacts(Struct, frozen=True, kw_only=True):
    name: str = ""  # It is empty outside a fleet.
    version: str = ""  # It is empty until the host has joined.
    protocol: int = 0
    is_control: bool = False
    is_connected: bool = False  # It can give and take commands.
    agents: tuple[str, ...] = ()  # These are the providers that are installed.
    default_agent: str = ""
    projects: dict[str, str] = {}  # The values are the projects' own providers.
    slots: int = 0
    free_slots: int = 0

    @property
    def kinds_of_task(self) -> set[tuple[str, str]]:
        """Each project with each agent. An empty agent is the project's own, if that is there."""
        return {
            (project, agent)
            for project, own in self.projects.items()
            for agent in ("", *self.agents)
            if (agent or own or self.default_agent) in self.agents
        }


class HostView(HostFacts, frozen=True, kw_only=True):
    is_up: bool
    is_this: bool
    error: str | None  # This is why it is not up.

    @classmethod
    def of(cls, facts: HostFacts, name: str, fault: str, *, is_this: bool) -> Self:
        known = asdict(replace(facts, name=name, free_slots=0 if fault else facts.free_slots))
        known["is_connected"] = not fault
        return cls(**known, is_up=not fault, is_this=is_this, error=fault or None)


class HostList(Struct):
    hosts: list[HostView]


class Joining(Request, frozen=True, kw_only=True):
    invitation: Annotated[str, Meta(max_length=256 * 1024)]


class NewLetter(Request, frozen=True, kw_only=True):
    """A message that waits on the fleet's server until its host, or any that has room, takes it."""

    host: Label  # This is a member's name, or "any".
    session: NewSession  # If it names no directory and no project, the session must exist.
    message: NewMessage  # Its attachments are staged uploads.


class LetterView(Struct, kw_only=True):
    id: str
    at: datetime
    session: str  # It is `HOST:SESSION`, where HOST is "any" until one has taken it.
    message_id: str
    text: str  # This is only its start.
    project: str
    status: LetterStatus
    detail: str  # This says what it waits for, or why it did not arrive.
    is_silent: bool = False  # Its host does not answer at present.
    # Only the answer to a post has these, as a receipt does.
    replayed: bool | UnsetType = UNSET
    text_differs: bool | UnsetType = UNSET

    @property
    def is_under_way(self) -> bool:
        return self.status in ("kept", "taken")

    @property
    def needs_attention(self) -> bool:
        return self.is_silent if self.status == "accepted" else self.status != "cancelled"


class LetterList(Struct):
    letters: list[LetterView]
