"""The routes that try something again: in a new session, or as a new message."""

from starlette.requests import Request

from ..service import schemas
from ..service.service import Service
from .callers import asker_of
from .operations import SESSION, Operations

operations = Operations()
route = operations.add


class ForkRoutes:
    _service: Service

    @route("POST", SESSION + "/fork", 201)
    async def fork(self, request: Request, id: str, body: schemas.NewFork) -> schemas.SessionView:
        """Make a session with this one's finished turns, and its own worktree if this has one."""
        return await self._service.forks.fork(id, body, asker_of(request))

    @route("POST", SESSION + "/retry", 202)
    async def retry(
        self, request: Request, id: str, body: schemas.RetryRequest, dry_run: bool = False
    ) -> schemas.Receipt:
        """Send the last message again if it failed. A repeated id sends nothing."""
        asker = asker_of(request)
        return await self._service.retries.retry(id, body, asker, dry_run=dry_run)
