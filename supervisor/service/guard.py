"""Holds each request to the table of permissions."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial

from trio import to_thread

from longwatch.store import Layout, families
from longwatch.store.layout import is_id

from ..config.host_names import split
from ..errors import ForbiddenError
from ..policy.callers import AGENT, TOOL, Asker
from ..policy.permissions import Reach, Row, row_of
from ..policy.standing import Restraint, Standing
from ..sessions.registry import Registry
from . import tools
from .access import explained, using
from .live_projects import LiveProjects
from .restraints import restraint_on, standing
from .schemas import NewSession, SessionSummary, Tool

_WITHIN = {
    Reach.CHILDREN: "it can do that only to the sessions that it started",
    Reach.FAMILY: "it can do that only to its own session and those that it started",
}


class Guard:
    """Owns nothing. It finds out who is asking, and refuses what their row does not grant."""

    def __init__(
        self,
        registry: Registry,
        projects: LiveProjects,
        standing_for: Callable[[NewSession], Awaitable[Standing]],
    ) -> None:
        """`standing_for` says how much a new session would be allowed."""
        self._standing_for = standing_for
        self._registry, self._layout, self._projects = registry, registry.layout, projects

    async def admit(self, asker: Asker, operation: str, sessions: Sequence[str] = ()) -> None:
        """`sessions` are those that the request names. With none, it may be about any."""
        await self._projects.refresh()  # Every request comes this way, from any transport.
        row = row_of(operation)
        if asker.chat and row.chat is Reach.NONE:
            raise ForbiddenError(f"a message from {asker.chat} cannot {row.action}")
        if row.owner is Reach.SOCKET and asker.via != "socket":
            raise ForbiddenError("this route is served only on the unix socket")
        if (row.host if asker.via == "fleet" else row.owner) is Reach.NONE:
            who = "another host" if asker.via == "fleet" else "a client"
            raise ForbiddenError(f"{who} cannot {row.action}")
        if tool := tools.of(asker):
            await self._admit_tool(asker, tool, row, sessions)
        if row.agent is not Reach.ALL and (own := await self._own_sessions(asker)):
            with explained():
                await to_thread.run_sync(self._check_reach, row, own, sessions)
                for session_id in sessions if row.directs else ():
                    await self._check_no_looser(await self.restraint_on(asker), session_id)

    async def _admit_tool(
        self, asker: Asker, tool: Tool, row: Row, sessions: Sequence[str]
    ) -> None:
        """For one of our agents, the tasks that it started are its children."""
        if row.tool is Reach.NONE or any(split(name)[0] for name in sessions):
            raise ForbiddenError(f"{TOOL} cannot {row.action}")
        if row.tool is Reach.ALL or await self._own_sessions(asker):
            return
        if not sessions:
            raise ForbiddenError(f"{TOOL} cannot {row.action} without naming it")
        for name in filter(self._exists, sessions):
            if not await to_thread.run_sync(tools.owns, self._layout, tool, name):
                raise ForbiddenError(
                    f"{TOOL} cannot {row.action} such as {name}, which it did not start"
                )
            if row.directs:
                usual = await self._standing_for(tool.session)
                Restraint(TOOL, (usual,)).check_start(await self.standing_of(name), "direct")

    async def check_consent(self, asker: Asker) -> None:
        """The merge queue has the rule for an agent."""
        if (tool := tools.of(asker)) and not (tool.may_land or await self._own_sessions(asker)):
            raise ForbiddenError(f"{TOOL} cannot land work, unless its server was given --land")

    async def restraint_on(self, asker: Asker) -> Restraint:
        with explained():
            return await restraint_on(self._registry, asker)

    async def sight_of(self, asker: Asker) -> Callable[[str], bool] | None:
        """For an agent, a test of whether it may know of a session. The test blocks."""
        if not (own := await self._own_sessions(asker)):
            tool = tools.of(asker)
            return partial(tools.owns, self._layout, tool) if tool else None
        return lambda session_id: _is_within(self._layout, Reach.FAMILY, own, session_id)

    async def as_seen_by(self, asker: Asker, found: list[SessionSummary]) -> list[SessionSummary]:
        """Of a session outside its family, an agent learns only whether and how it has ended."""
        if not (can_see := await self.sight_of(asker)):
            return found

        def reduced(whole: SessionSummary) -> SessionSummary:
            return SessionSummary(
                id=whole.id,
                state=whole.state,
                last_status=whole.last_status,
                stage=whole.stage,
                is_stuck=whole.is_stuck,
            )

        return await to_thread.run_sync(lambda: [s if can_see(s.id) else reduced(s) for s in found])

    async def is_from(self, asker: Asker, session_id: str) -> bool:
        """Whether the session's own agent is asking."""
        return session_id in await self._own_sessions(asker)

    async def is_an_agent(self, asker: Asker) -> bool:
        return bool(await self._own_sessions(asker))

    async def standing_of(self, session_id: str) -> Standing:
        """How much the session's active agent may do unasked."""
        with using(self._registry, session_id) as session:
            meta, agent = await session.active_agent()
            return await to_thread.run_sync(standing, self._registry, meta, agent)

    async def _own_sessions(self, asker: Asker) -> set[str]:
        """It has several only if the process has gone, and may have been any agent's."""
        if asker.restraint:
            return {asker.restraint.session} - {""}
        if asker.via not in ("socket", "tcp"):
            return set()
        return {session for session, _ in await self._registry.agents.runs_behind(asker)}

    def _check_reach(self, row: Row, own: Collection[str], sessions: Sequence[str]) -> None:
        refusal = f"{AGENT} cannot {row.action}"
        if row.agent is Reach.NONE:
            raise ForbiddenError(refusal)
        if not sessions:
            raise ForbiddenError(f"{refusal} without naming it; {_WITHIN[row.agent]}")
        for name in sessions:
            if split(name)[0]:
                raise ForbiddenError(f"{AGENT} cannot reach another host")
            # One that does not exist gets the better error from the operation itself.
            if self._exists(name) and not _is_within(self._layout, row.agent, own, name):
                raise ForbiddenError(f"{refusal} such as {name}; {_WITHIN[row.agent]}")

    async def _check_no_looser(self, restraint: Restraint, session_id: str) -> None:
        """A person may have loosened a child since the agent started it."""
        if self._exists(session_id):
            restraint.check_start(await self.standing_of(session_id), "direct")

    def _exists(self, name: str) -> bool:
        return is_id(name) and self._layout.session(name).exists()


def _is_within(layout: Layout, reach: Reach, own: Collection[str], session_id: str) -> bool:
    allowed = families.ancestors(layout, session_id) | (
        {session_id} if reach is Reach.FAMILY else set()
    )
    return allowed.issuperset(own)
