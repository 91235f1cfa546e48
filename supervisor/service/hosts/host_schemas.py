"""What clients see of the hosts of a fleet."""

from datetime import datetime
from itertools import islice, product
from typing import Annotated, Literal, Self

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict, replace

from longwatch.store import ConversationTurn

from ..schemas import Label, NewMessage, NewSession, Request, SessionSummary

MAX_KINDS_OF_TASK = 1000
OUTBOX_SOURCE = "outbox"  # An event with this source tells of a letter that did not arrive.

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
    paused: tuple[str, ...] = ()  # It takes no task for these agents at present.
    # It may take tasks only of these projects. None means all, as for a control host.
    invited_for: tuple[str, ...] | None = None

    def is_invited_for(self, project: str) -> bool:
        return self.invited_for is None or project in self.invited_for

    def takes(self, project: str, agent: str) -> bool:
        """An empty agent is the project's own."""
        is_within_limit = len(self.projects) * (len(self.agents) + 1) <= MAX_KINDS_OF_TASK
        if not is_within_limit or project not in self.projects or not self.is_invited_for(project):
            return False
        return self._agent_for(project, agent) in self.agents

    def _agent_for(self, project: str, agent: str) -> str:
        return agent or self.projects[project] or self.default_agent

    @property
    def kinds_of_task(self) -> set[tuple[str, str]]:
        """Each has a queue on the server, and a worker may claim to have any number."""
        pairs = islice(product(self.projects, ("", *self.agents)), MAX_KINDS_OF_TASK)
        return {
            pair
            for pair in pairs
            if self.takes(*pair) and self._agent_for(*pair) not in self.paused
        }


class HostView(HostFacts, frozen=True, kw_only=True):
    is_up: bool
    is_this: bool
    error: str | None  # This is why it is not up.
    rival: str | None = None  # This machine has the same membership, and is refused.

    @classmethod
    def of(cls, facts: HostFacts, name: str, fault: str, *, is_this: bool) -> Self:
        known = asdict(replace(facts, name=name, free_slots=0 if fault else facts.free_slots))
        known["is_connected"] = not fault
        return cls(**known, is_up=not fault, is_this=is_this, error=fault or None)


class HostList(Struct):
    hosts: list[HostView]


class NextTurn(Struct):
    turn: ConversationTurn | None
    cursor: str  # The turn ends here.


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
    text: str  # This is only its start, unless the whole is asked for.
    project: str
    status: LetterStatus
    detail: str  # This says what it waits for, or why it did not arrive.
    is_silent: bool = False  # Its host does not answer at present.
    is_superseded: bool = False  # It failed, and its session has been sent another since.
    # Only the answer to a post has these, as a receipt does.
    replayed: bool | UnsetType = UNSET
    text_differs: bool | UnsetType = UNSET

    @property
    def is_under_way(self) -> bool:
        return self.status in ("kept", "taken")

    @property
    def needs_attention(self) -> bool:
        return self.is_silent if self.status == "accepted" else bool(self.detail)


class LetterList(Struct):
    letters: list[LetterView]


class SilentHost(Struct, frozen=True):
    name: str
    error: str  # This is why it is not heard from.
    sessions: list[SessionSummary]  # These are as it last told them, the most recent first.


class SilentHosts(Struct):
    hosts: list[SilentHost]
