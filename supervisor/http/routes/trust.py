"""The routes that list, grant and take back trust in repositories."""

from trio import to_thread

from ...service.service import Service
from ...service.sessions import trust_list
from ...service.sessions.trust_list import Trust, TrustList, TrustRequest
from ..operations import Operations

operations = Operations()
route = operations.add


class TrustRoutes:
    _service: Service

    @route("GET", "/v1/trust")
    async def list_trusted(self) -> TrustList:
        """The projects, and the repositories that were trusted here."""
        return await to_thread.run_sync(trust_list.listed, self._service.config)

    @route("POST", "/v1/trust")
    async def trust(self, body: TrustRequest) -> Trust:
        """Let agents load the hooks, MCP servers, plugins and commands of a repository."""
        return await to_thread.run_sync(trust_list.grant, self._service.config, body.directory)

    @route("DELETE", "/v1/trust")
    async def revoke_trust(self, directory: str) -> Trust:
        """Take that back, from each session's next turn. The answer says what still trusts it."""
        return await to_thread.run_sync(trust_list.revoke, self._service.config, directory)
