"""The routes of the fleet. `forwarding` passes on those that are meant for another host."""

from starlette.requests import Request

from ..fleet_switch import FleetSwitch
from ..service.host_schemas import HostFacts, HostList, Joining
from ..service.service import Service
from .callers import refuse_agents, require_unix_socket
from .routing import Operations

operations = Operations()
route = operations.add


class FleetRoutes:
    _service: Service
    _fleet: FleetSwitch

    @route("GET", "/v1/host")
    async def this_host(self) -> HostFacts:
        """This host's version, agents, projects and free slots."""
        fleet = self._fleet.current
        return await (fleet.own_facts() if fleet else self._service.host_facts())

    @route("GET", "/v1/hosts")
    async def list_hosts(self) -> HostList:
        """Every host of the fleet, and whether it answers now."""
        return HostList(await self._fleet.require().hosts())

    @route("PUT", "/v1/fleet")
    async def join_fleet(self, request: Request, body: Joining) -> HostFacts:
        """Join the fleet that an invitation is from, at once. Only on the unix socket."""
        require_unix_socket(request)
        await refuse_agents(self._service, request, "join a fleet")
        return await (await self._fleet.join(body.invitation)).own_facts()
