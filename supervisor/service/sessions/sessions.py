"""What can be done to sessions as a whole."""

import contextlib
from collections.abc import AsyncIterator, Callable
from datetime import datetime

from trio import to_thread

from longwatch.store import catalog
from longwatch.store.errors import NotFoundError
from longwatch.store.records import as_moment

from ...errors import BadRequestError, ConflictError, MissingError
from ...policy.callers import OWNER, Asker
from ...policy.standing import Standing
from ...processes import tree
from ...processes.confinement import network
from ...processes.confinement.walls import Folder
from ...sessions.registry import Registry
from ...sessions.session import Contents
from ...workspaces import undo_steps
from .. import schemas
from ..access import explained, in_thread, using
from ..guard import Guard
from . import configuration, creation, folders, guests, run_ids, summaries, wall_views
from .listing_cache import ListingCache
from .unseen import Unseen


class Sessions:
    """Owns the listing cache, and the record of what a person has yet to see."""

    def __init__(self, registry: Registry, guard: Guard) -> None:
        self.config, self.unseen = registry.config, Unseen(registry.layout, registry.news)
        self._registry, self._layout, self._guard = registry, registry.layout, guard
        self._listing = ListingCache(self._layout)
        self.on_their_way: Callable[[], list[str]] = list  # The merge queue names its sessions.
        registry.news.listeners.append(self._listing.note)

    async def count(self) -> int:
        return await in_thread(self._listing.count)

    def is_active(self, session_id: str) -> bool:
        return self._registry.is_active(session_id)

    def count_awaiting(self, session_id: str) -> int:
        return sum(session_id in live.awaits for live in self._registry.snapshots().values())

    def end_of_history(self, session_id: str) -> int | None:
        """A quick look, from any thread. None if there is no such session."""
        with contextlib.suppress(FileNotFoundError):
            return self._layout.conversation(session_id).stat().st_size
        return 0 if self._layout.session(session_id).is_dir() else None

    def created_at(self, session_id: str) -> datetime | None:
        """A quick look. It tells a session from an earlier one of its name."""
        with explained(), contextlib.suppress(NotFoundError, NotADirectoryError):
            return as_moment(catalog.read_meta(self._layout, session_id).created_at)
        return None

    async def stored_summary(self, session_id: str) -> schemas.SessionSummary | None:
        """It opens no session, so it works while the daemon leaves."""
        return await to_thread.run_sync(
            summaries.stored_summary, self._layout, session_id, abandon_on_cancel=True
        )

    async def providers(self, *, refresh: bool = False) -> schemas.ProviderList:
        return await configuration.list_providers(self._registry, refresh=refresh)

    async def create_session(
        self,
        request: schemas.NewSession,
        asker: Asker = OWNER,
        usual: schemas.NewSession | None = None,
    ) -> schemas.SessionView:
        """A chat gives the request that its config would make as `usual`, if this is another."""
        with explained():
            await run_ids.check(self._registry, asker, run_ids.SESSION_ID, request.id)
            session_id = await creation.create(self._registry, request, asker, usual)
        return await self.get_session(session_id)

    async def planned_standing(self, request: schemas.NewSession) -> Standing:
        with explained():
            return await creation.planned_standing(self._registry, request)

    async def list_sessions(
        self,
        wanted: schemas.SessionFilter,
        limit: int,
        after: str | None,
        order: summaries.SessionOrder,
        may_be_short: bool = False,
        asker: Asker = OWNER,
    ) -> schemas.SessionPage:
        can_see = await self._guard.sight_of(asker)
        # The endings are taken first, so none is newer than the summary that it comes with.
        await self._registry.await_records()
        endings, live = await self.unseen.endings(), self._registry.snapshots()
        landing = self.on_their_way()

        def read() -> schemas.SessionPage:
            found = summaries.candidates(
                self._listing, wanted, live, endings, order, after or "", landing
            )
            if can_see:  # A command looks a whole name up so, before it acts or waits.
                found = (item for item in found if item[1] == wanted.prefix or can_see(item[1]))
            return summaries.session_page(self._layout, found, wanted, limit, may_be_short, live)

        page = await in_thread(read)
        await self._registry.agents.measure()
        live = self._registry.snapshots()
        for summary in page.sessions:
            summaries.add_unseen(summary, endings)
            summaries.add_live_state(summary, live.get(summary.id))
        if wanted.unseen:
            page.sessions = [summary for summary in page.sessions if summary.unseen]
        page.sessions = await self._guard.as_seen_by(asker, page.sessions)
        return page

    async def describe_folders(self) -> folders.Folders:
        return await in_thread(folders.describe, self._listing, self.config)

    async def see(self, session_id: str, turn_id: str) -> None:
        """It opens no session, so a look is no activity."""
        with explained():
            if self.end_of_history(session_id) is None:
                raise MissingError(f"there is no session {session_id}")
        await self.unseen.see({session_id: turn_id})

    async def get_session(self, session_id: str) -> schemas.SessionView:
        async with self._summarized(session_id) as (summary, contents):
            return await to_thread.run_sync(summaries.full_view, self._registry, summary, contents)

    async def get_summary(self, session_id: str) -> schemas.SessionSummary:
        async with self._summarized(session_id) as (summary, _):
            return summary

    @contextlib.asynccontextmanager
    async def _summarized(
        self, session_id: str
    ) -> AsyncIterator[tuple[schemas.SessionSummary, Contents]]:
        with using(self._registry, session_id) as session:
            endings = await self.unseen.endings()
            await self._registry.await_records(session_id)
            async with session.standing_still() as contents:
                summary = await to_thread.run_sync(
                    summaries.stored_summary, self._layout, session_id
                )
                if not summary:
                    raise MissingError(f"there is no session {session_id}")
                summaries.add_live_state(summary, session.snapshot())
                summaries.add_unseen(summary, endings)
                yield summary, contents

    async def change(
        self, session_id: str, change: schemas.SessionChange, asker: Asker = OWNER
    ) -> schemas.SessionView:
        with using(self._registry, session_id) as session:
            await configuration.change_session(self._registry, session, change, asker)
        return await self.get_session(session_id)

    async def choose_agent(
        self, session_id: str, choice: schemas.AgentChoice, asker: Asker = OWNER
    ) -> schemas.SessionView:
        with using(self._registry, session_id) as session:
            check = await configuration.agent_check(self._registry, asker)
            await session.choose_agent(choice.name, choice.provider, check)
        return await self.get_session(session_id)

    async def reset(self, session_id: str) -> schemas.SessionView:
        with using(self._registry, session_id) as session:
            await session.reset()
        return await self.get_session(session_id)

    async def undo(
        self, session_id: str, request: schemas.UndoRequest, *, dry_run: bool = False
    ) -> schemas.Undone:
        if request.redo and request.to is not None:
            raise BadRequestError("give `to` or `redo`, not both")
        wish = undo_steps.Wish(
            request.to, request.redo, request.id or "", request.if_tree, request.if_turns
        )
        with using(self._registry, session_id) as session:
            await guests.refuse_if_any_works(self._registry, session_id)
            undo = await session.undo(wish, dry_run=dry_run)
        summary = undo_steps.summary(undo, dry_run=dry_run)
        return schemas.Undone(summary, undo.changes, undo.kept, undo.replaced.tree)

    async def way_in(self, session_id: str, request: schemas.EntryRequest) -> schemas.WayIn:
        with using(self._registry, session_id) as session:
            return await session.way_in(as_agent=request.as_agent)

    async def walls(self, session_id: str) -> wall_views.WallsView:
        return await in_thread(wall_views.of, self._layout, await self.get_session(session_id))

    async def ports(self, session_id: str) -> wall_views.PortList:
        await self.get_summary(session_id)
        return wall_views.PortList(await self._registry.agents.ports_of(session_id))

    async def open_port(self, session_id: str, port: int) -> schemas.Link:
        confined = (await self.get_summary(session_id)).confined
        if url := await in_thread(
            network.open_port, Folder(self._layout.confined(session_id)), port
        ):
            return schemas.Link(url)
        if confined:
            raise ConflictError(
                f"nothing runs in session {session_id}; have its agent start the server, or use "
                f"`longwatch exec {session_id} -- COMMAND`"
            )
        return schemas.Link(f"http://localhost:{port}/")

    async def hand_off(self, session_id: str, request: schemas.HandoffRequest) -> schemas.Handoff:
        with using(self._registry, session_id) as session:
            if not (holder := tree.identify(request.pid)):
                raise BadRequestError(f"there is no process {request.pid}")
            return await session.hand_off(holder)
