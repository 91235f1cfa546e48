"""The routes that list, grant and take back trust in repositories."""

from trio import to_thread

from ...service.sessions import trust_list
from ...service.sessions.trust_list import Trust, TrustList, TrustRequest
from ..api import Api, route


@route("GET", "/v1/trust")
async def list_trusted(api: Api) -> TrustList:
    """The projects, and the repositories that were trusted here."""
    return await to_thread.run_sync(trust_list.listed, api.service.config)


@route("POST", "/v1/trust")
async def trust(api: Api, body: TrustRequest) -> Trust:
    """Let agents load the hooks, MCP servers, plugins and commands of a repository."""
    return await to_thread.run_sync(trust_list.grant, api.service.config, body.directory)


@route("DELETE", "/v1/trust")
async def revoke_trust(api: Api, directory: str) -> Trust:
    """Take that back, from each session's next turn. The answer says what still trusts it."""
    return await to_thread.run_sync(trust_list.revoke, api.service.config, directory)
