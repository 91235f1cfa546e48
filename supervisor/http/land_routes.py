"""The route that lands a session's work."""

from starlette.requests import Request

from ..service.review.lander import Landed, LandRequest
from ..service.service import Service
from .operations import SESSION, Operations

operations = Operations()
route = operations.add


class LandRoutes:
    _service: Service

    @route("POST", SESSION + "/land")
    async def land(self, request: Request, id: str, body: LandRequest) -> Landed:
        """Commit the session's work onto its base, or open a pull request. It lands only once."""
        return await self._service.lander.land(id, body)
