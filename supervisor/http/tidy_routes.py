"""The routes that archive sessions, and remove several."""

from ..service.service import Service
from ..service.tidying import ArchiveRequest, Archiving, RemovalRequest, Removals
from .routing import SESSION, Operations

operations = Operations()
route = operations.add


class TidyRoutes:
    _service: Service

    @route("POST", SESSION + "/archive")
    async def archive(self, id: str, body: ArchiveRequest) -> Archiving:
        """Hide the session, end its idle agent and free its worktree. Its history and work stay."""
        return await self._service.tidying.archive(id, body)

    @route("POST", SESSION + "/unarchive")
    async def unarchive(self, id: str) -> Archiving:
        """List the session again, and remake its worktree if that is gone."""
        return await self._service.tidying.unarchive(id)

    @route("POST", "/v1/remove")
    async def remove_sessions(self, body: RemovalRequest) -> Removals:
        """Remove the sessions that are named, or those unused for so long. Each has a result."""
        return await self._service.tidying.remove(body)
