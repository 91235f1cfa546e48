"""What every route is given, and the one table in which the routes declare themselves."""

from typing import NamedTuple, Protocol

from ..automation.schedules.scheduler import Scheduler
from ..fleet.switch import FleetSwitch
from ..render.renderer import Renderer
from ..service.service import Service
from ..wording.findings import Check
from .operations import Operations

operations = Operations()
route = operations.add


class Lifecycle(Protocol):
    async def restart(self) -> None: ...
    def shut_down(self) -> None: ...
    async def open_console(self) -> str: ...
    async def try_notify_targets(self, name: str | None) -> list[Check]: ...


class Api(NamedTuple):
    service: Service
    lifecycle: Lifecycle
    renderer: Renderer
    scheduler: Scheduler
    fleet: FleetSwitch
