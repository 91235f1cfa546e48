"""Who makes a request."""

from starlette.requests import Request
from trio import to_thread

from ..errors import ForbiddenError
from ..service.loosening import Asker
from ..service.service import Service


def asker_of(request: Request) -> Asker:
    """Only a request from another host can have come through a chat."""
    return Asker(request.state.find_peer, chat=getattr(request.state, "chat", ""))


async def pid_of(request: Request) -> int | None:
    pid: int | None = await to_thread.run_sync(request.state.find_peer)
    return pid


async def refuse_agents(service: Service, request: Request, what: str) -> None:
    if await service.is_an_agents(await pid_of(request)):
        raise ForbiddenError(f"an agent's own process cannot {what}")


def require_unix_socket(request: Request) -> None:
    if not request.state.is_unix:
        raise ForbiddenError("this route is served only on the unix socket")
