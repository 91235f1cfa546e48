"""What clients see of the hosts of a fleet."""

from typing import Annotated, Self

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from .schemas import Request


class HostFacts(Struct, frozen=True, kw_only=True):
    name: str = ""  # It is empty outside a fleet.
    version: str = ""  # It is empty until the host has joined.
    protocol: int = 0
    is_control: bool = False
    agents: tuple[str, ...] = ()  # These are the providers that are installed.
    default_agent: str = ""
    projects: dict[str, str] = {}  # The values are the projects' own providers.
    slots: int = 0
    free_slots: int = 0


class HostView(HostFacts, frozen=True, kw_only=True):
    is_up: bool
    is_this: bool
    error: str | None  # This is why it is not up.

    @classmethod
    def of(cls, facts: HostFacts, name: str, fault: str, *, is_this: bool) -> Self:
        known = asdict(replace(facts, name=name, free_slots=0 if fault else facts.free_slots))
        return cls(**known, is_up=not fault, is_this=is_this, error=fault or None)


class HostList(Struct):
    hosts: list[HostView]


class Joining(Request, frozen=True, kw_only=True):
    invitation: Annotated[str, Meta(max_length=256 * 1024)]
