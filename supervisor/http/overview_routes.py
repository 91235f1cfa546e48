"""The routes that say what was seen, and help to start a session."""

from ..service.service import Service
from ..service.sessions.folders import Folders
from ..service.sessions.unseen import SeenTurn, SeenTurns
from .operations import SESSION, Operations

operations = Operations()
route = operations.add


class OverviewRoutes:
    _service: Service

    @route("POST", SESSION + "/seen", 204)
    async def see(self, id: str, body: SeenTurn) -> None:
        """Say that a person has seen this turn. A later one stays unseen."""
        await self._service.see(id, body.turn_id)

    @route("POST", "/v1/seen", 204)
    async def see_several(self, body: SeenTurns) -> None:
        """The same for several sessions. One that is gone is passed over."""
        await self._service.gathering.see(body.turns)

    @route("GET", "/v1/folders")
    async def folders(self) -> Folders:
        """The folders of recent sessions, the projects, and the default directory."""
        return await self._service.describe_folders()
