"""Who makes a request."""

from starlette.requests import Request

from ..policy.callers import Asker


def asker_of(request: Request) -> Asker:
    """Only a request from another host says whether it came through a chat."""
    state = request.state
    if hasattr(state, "chat"):
        return Asker(chat=state.chat, via="fleet")
    return Asker(state.find_peer, via="socket" if state.is_unix else "tcp")
