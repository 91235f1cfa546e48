"""The routes that make, list, change and wait for sessions."""

from ...policy.callers import Asker
from ...service import schemas
from ...service.messages.starter import StartRequest
from ...service.sessions.folders import Folders
from ...service.sessions.summaries import SessionOrder
from ...service.sessions.unseen import SeenTurn, SeenTurns
from ...service.sessions.wall_views import PortList, WallsView
from ..api import Api, route
from ..operations import SESSION, Limit


@route("POST", "/v1/sessions", 201)
async def create_session(api: Api, asker: Asker, body: schemas.NewSession) -> schemas.SessionView:
    """Make a session. No agent starts until it has a message."""
    return await api.service.sessions.create_session(body, asker)


@route("POST", "/v1/start", 201)
async def start(api: Api, asker: Asker, body: StartRequest) -> schemas.SessionView:
    """Make a session with its first message, or neither. It is safe to repeat."""
    return await api.service.starter.start(body, asker)


@route("GET", "/v1/sessions")
async def list_sessions(
    api: Api,
    asker: Asker,
    filters: schemas.SessionFilter,
    limit: Limit = 100,
    after: str | None = None,
    order: SessionOrder = "id",
    partial: bool = False,
    all_hosts: bool = False,
) -> schemas.SessionPage:
    """A page of sessions. With `partial`, a long look ends early, with a short page."""
    if await api.service.fan_out.reaches_out(asker, all_hosts):
        return await api.service.fan_out.sessions(filters, limit, after, order)
    return await api.service.sessions.list_sessions(filters, limit, after, order, partial, asker)


@route("POST", "/v1/wait")
async def wait(api: Api, asker: Asker, body: schemas.WaitRequest) -> schemas.Waited:
    """Answers when the sessions are idle, or the time is up."""
    return await api.service.waits.wait(body, asker)


@route("PATCH", SESSION)
async def change_session(
    api: Api, asker: Asker, id: str, body: schemas.SessionChange
) -> schemas.SessionView:
    """Set the title, the directory or the settings. Approvals and their rules hold at once."""
    return await api.service.sessions.change(id, body, asker)


@route("GET", SESSION)
async def get_session(api: Api, id: str) -> schemas.SessionView:
    """A snapshot, with the cursor at which the event stream goes on from it."""
    return await api.service.sessions.get_session(id)


@route("POST", SESSION + "/agent")
async def choose_agent(
    api: Api, asker: Asker, id: str, body: schemas.AgentChoice
) -> schemas.SessionView:
    """Choose the agent that gets new messages, adding it if it is new."""
    return await api.service.sessions.choose_agent(id, body, asker)


@route("POST", SESSION + "/reset")
async def reset(api: Api, id: str) -> schemas.SessionView:
    """Make the agents forget the conversation. The stored turns stay."""
    return await api.service.sessions.reset(id)


@route("POST", SESSION + "/handoff")
async def hand_off(api: Api, id: str, body: schemas.HandoffRequest) -> schemas.Handoff:
    """End our agent, and hold the queue while process `pid` lives. Only on the unix socket."""
    return await api.service.sessions.hand_off(id, body)


@route("POST", SESSION + "/exec")
async def way_in(api: Api, id: str, body: schemas.EntryRequest) -> schemas.WayIn:
    """Get the session ready for `longwatch exec`. Only on the unix socket."""
    return await api.service.sessions.way_in(id, body)


@route("GET", SESSION + "/walls")
async def get_walls(api: Api, id: str) -> WallsView:
    """What a confined session may reach besides the usual, and the hosts that it was refused."""
    return await api.service.sessions.walls(id)


@route("GET", SESSION + "/ports")
async def list_ports(api: Api, id: str) -> PortList:
    """The TCP ports on which the session's agent and its descendants listen."""
    return await api.service.sessions.ports(id)


@route("POST", SESSION + "/ports")
async def open_port(api: Api, id: str, body: schemas.PortRequest) -> schemas.Link:
    """A URL on the session's host that leads to this port of the session's own loopback."""
    return await api.service.sessions.open_port(id, body.port)


@route("POST", SESSION + "/fork", 201)
async def fork(api: Api, asker: Asker, id: str, body: schemas.NewFork) -> schemas.SessionView:
    """Make a session with this one's finished turns, and its own worktree if this has one."""
    return await api.service.forks.fork(id, body, asker)


@route("POST", SESSION + "/seen", 204)
async def see(api: Api, id: str, body: SeenTurn) -> None:
    """Say that a person has seen this turn. A later one stays unseen."""
    await api.service.sessions.see(id, body.turn_id)


@route("POST", "/v1/seen", 204)
async def see_several(api: Api, body: SeenTurns) -> None:
    """The same for several sessions. One that is gone is passed over."""
    await api.service.fan_out.see(body.turns)


@route("GET", "/v1/folders")
async def folders(api: Api) -> Folders:
    """The folders of recent sessions, the projects, and the default directory."""
    return await api.service.sessions.describe_folders()
