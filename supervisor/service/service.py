"""All that a transport can do. Transports never touch the store or a process themselves."""

import contextlib
import os
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from datetime import datetime
from functools import partial
from importlib.metadata import version

import trio
from msgspec import UNSET
from msgspec.structs import asdict, replace
from trio import to_thread

from longwatch.store import Attachment, ConversationTurn, Repair
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.journal import SessionEvent
from longwatch.store.records import Until, new_id, utc_now
from longwatch.store.setbacks import BY_AN_AGENT
from longwatch.store.uploads import Upload, expire_staged, find_upload

from ..config.keys import find_command
from ..config.locations import read_config_file
from ..errors import (
    BadRequestError,
    ConfigError,
    ConflictError,
    MissingError,
    TooLargeError,
    UnavailableError,
)
from ..processes import tree
from ..processes.environment import agent_variables
from ..sessions import own_commands
from ..sessions.approvals import Verdict
from ..sessions.metrics import Gauges
from ..sessions.news import Listener
from ..sessions.registry import Registry
from ..sessions.session import Contents, Session
from ..sessions.watchers import Watcher
from ..workspaces import undo_steps
from . import schemas
from .access import explained, using
from .guard import Guard
from .history import feed, turn_numbers
from .history.follower import Follower, Pack, T
from .history.search import Search
from .history.todo_lists import TodoLists
from .hosts.anywhere import Anywhere
from .hosts.fan_out import Gathering
from .hosts.host_schemas import HostFacts
from .messages.retries import Retries
from .messages.starter import Starter
from .restraints import OWNER, Asker, Standing
from .review.changes import FileChanges
from .review.lander import Lander
from .review.origins import Origins
from .sessions import configuration, creation, folders, guests, projects, run_ids, summaries, waits
from .sessions.directories import existing_directory
from .sessions.forks import Forks
from .sessions.listing_cache import ListingCache
from .sessions.stored import Stored
from .sessions.tidier import Tidying
from .sessions.unseen import Unseen


class Service:
    """Owns the search index and the listing cache, and turns requests into sessions' operations."""

    def __init__(self, registry: Registry) -> None:
        self.config = registry.config
        self.connectors: dict[str, Callable[[], list[str]]] = {}
        self.guard = Guard(registry)
        self.history_search = Search(registry.layout, registry.news)
        self.changes = FileChanges(registry)
        self.origins = Origins(registry)
        self.lander = Lander(registry, self.send)
        self.forks = Forks(registry, self.get_session)
        self.retries = Retries(registry, self.send)
        self.starter = Starter(registry.layout, self)
        self.stored = Stored(registry.layout, registry.news.journal)
        self.tidying = Tidying(registry, self.history_search)
        self.unseen = Unseen(registry.layout, registry.news)
        self.todo_lists = TodoLists(registry)
        self._registry, self._layout, self._news = registry, registry.layout, registry.news
        self.watchers = registry.news.watchers
        self.anywhere = Anywhere(self)
        self.gathering = Gathering(self)
        self._listing = ListingCache(self._layout)
        self._news.listen(self._listing.note)
        self._config_digest = self._read_config_digest()
        self._version = version("longwatch")
        self._instance, self._started_at = new_id(), utc_now()

    def ready(self) -> schemas.Ready:
        self._registry.check_open()
        return schemas.Ready(self._instance, self._config_digest, os.getpid(), agent_variables())

    @property
    def is_leaving(self) -> bool:
        try:
            self._registry.check_open()
        except UnavailableError:
            return True
        return False

    def activity(self) -> schemas.Activity:
        live = self._registry.snapshots().values()
        states = Counter(snapshot.state for snapshot in live)
        return schemas.Activity(
            agents=sum(1 for snapshot in live if snapshot.pid),
            running=states["running"],
            waiting=states["waiting"],
            queued=sum(snapshot.queued for snapshot in live),
            memory_bytes=sum(snapshot.memory_bytes for snapshot in live),
            cpu_percent=round(sum(snapshot.cpu_percent for snapshot in live), 1),
        )

    async def status(self) -> schemas.Status:
        with explained():
            stored = await to_thread.run_sync(self._listing.count)
        await self._registry.retry_damaged()
        await self._registry.agents.measure()
        return schemas.Status(
            version=self._version,
            pid=os.getpid(),
            instance=self._instance,
            started_at=self._started_at,
            state_dir=self.config.state_dir,
            config=str(self.config.path) if self.config.path else None,
            default_provider=self.config.default_provider,
            providers=list(self.config.providers),
            projects=list(self.config.projects),
            max_agents=self.config.pool.max_agents,
            counts=schemas.Counts(
                sessions=stored, failed=len(self._news.failed), **asdict(self.activity())
            ),
            usage=self._news.usage,
            repairs=list(self._news.repairs.copy()),
            faults=self._faults(),
            connectors={name: describe() for name, describe in self.connectors.items()}
            | self.history_search.progress(),
        )

    async def host_facts(self) -> HostFacts:
        config = self.config

        def installed() -> tuple[str, ...]:
            return tuple(name for name, known in config.providers.items() if find_command(known))

        return HostFacts(
            version=self._version,
            agents=await to_thread.run_sync(installed),
            default_agent=config.default_provider,
            projects={name: project.provider for name, project in config.projects.items()},
            slots=config.pool.max_agents,
            free_slots=self.free_slots,
        )

    @property
    def free_slots(self) -> int:
        """Work counts from when it is accepted, though it asks for a slot only after its setup."""
        live = self._registry.snapshots().values()
        busy = sum(1 for snapshot in live if snapshot.state != "idle" or snapshot.background)
        return max(0, self.config.pool.max_agents - busy)

    async def metrics(self) -> bytes:
        await self._registry.agents.measure()
        now = self.activity()
        gauges = Gauges(now.queued, now.agents, now.memory_bytes, now.waiting, len(self._faults()))
        return self._news.metrics.render(gauges)

    def watching(self, listener: Listener) -> contextlib.AbstractContextManager[None]:
        """It is called with a session's id when anything but the open turn's text has changed."""
        return self._news.listening(listener)

    def report(self, repair: Repair) -> None:
        """A transport has repaired something of its own. Any thread may call this."""
        self._news.repaired(repair)

    def _faults(self) -> dict[str, str]:
        return {key: live.fault for key, live in self._registry.snapshots().items() if live.fault}

    # Sessions

    def is_active(self, session_id: str) -> bool:
        return self._registry.is_active(session_id)

    def end_of_history(self, session_id: str) -> int | None:
        """A quick look, from any thread. None if there is no such session."""
        with contextlib.suppress(FileNotFoundError):
            return self._layout.conversation(session_id).stat().st_size
        return 0 if self._layout.session(session_id).is_dir() else None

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
            if request.cwd and asker.via and not request.project:
                await to_thread.run_sync(self._refuse_if_outdated, existing_directory(request.cwd))
            session_id = await creation.create(self._registry, request, asker, usual)
        return await self.get_session(session_id)

    def _refuse_if_outdated(self, cwd: str) -> None:
        if self._read_config_digest() != self._config_digest:
            projects.refuse_if_outdated(self.config, cwd)

    def _read_config_digest(self) -> str:
        with contextlib.suppress(ConfigError):
            return read_config_file(str(self.config.path or "")).digest
        return ""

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
        can_see = await self.guard.sight_of(asker)
        # The endings are taken first, so none is newer than the summary that it comes with.
        endings, live = await self.unseen.endings(), self._registry.snapshots()

        def read() -> schemas.SessionPage:
            found = summaries.candidates(self._listing, wanted, live, endings, order, after or "")
            if can_see:  # A command looks a whole name up so, before it acts or waits.
                found = (item for item in found if item[1] == wanted.prefix or can_see(item[1]))
            return summaries.session_page(self._layout, found, wanted, limit, may_be_short)

        with explained():
            page = await to_thread.run_sync(read)
        await self._registry.agents.measure()
        live = self._registry.snapshots()
        for summary in page.sessions:
            summaries.add_unseen(summary, endings)
            if summary.id in live:
                summaries.add_live_state(summary, live[summary.id])
        if wanted.unseen:
            page.sessions = [summary for summary in page.sessions if summary.unseen]
        page.sessions = await self.guard.as_seen_by(asker, page.sessions)
        return page

    async def describe_folders(self) -> folders.Folders:
        with explained():
            return await to_thread.run_sync(folders.describe, self._listing, self.config)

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

    async def wait(self, request: schemas.WaitRequest, asker: Asker = OWNER) -> schemas.Waited:
        waited = await waits.wait(self._registry, request, asker, self.get_summary)
        return replace(waited, sessions=await self.guard.as_seen_by(asker, waited.sessions))

    @contextlib.asynccontextmanager
    async def _summarized(
        self, session_id: str
    ) -> AsyncIterator[tuple[schemas.SessionSummary, Contents]]:
        with using(self._registry, session_id) as session:
            endings = await self.unseen.endings()
            async with session.standing_still() as contents:
                summary = await to_thread.run_sync(
                    summaries.stored_summary, self._layout, session_id
                )
                if not summary:
                    raise MissingError(f"there is no session {session_id}")
                summaries.add_live_state(summary, session.snapshot())
                summaries.add_unseen(summary, endings)
                yield summary, contents

    async def remove_session(
        self, session_id: str, *, force: bool = False, if_unused: bool = False
    ) -> None:
        refuse = partial(creation.refuse_if_used, self._layout, session_id) if if_unused else None
        await self.tidying.delete(session_id, force=force, refuse=refuse)

    async def change(
        self, session_id: str, change: schemas.SessionChange, asker: Asker = OWNER
    ) -> schemas.SessionView:
        with using(self._registry, session_id) as session, explained():
            await configuration.change_session(self._registry, session, change, asker)
        return await self.get_session(session_id)

    async def choose_agent(
        self, session_id: str, choice: schemas.AgentChoice, asker: Asker = OWNER
    ) -> schemas.SessionView:
        with using(self._registry, session_id) as session, explained():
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
        with using(self._registry, session_id) as session, explained():
            await guests.refuse_if_any_works(self._registry, session_id)
            undo = await session.undo(wish, dry_run=dry_run)
        summary = undo_steps.summary(undo, dry_run=dry_run)
        return schemas.Undone(summary, undo.changes, undo.kept, undo.replaced.tree)

    async def hand_off(self, session_id: str, request: schemas.HandoffRequest) -> schemas.Handoff:
        with using(self._registry, session_id) as session:
            if not (holder := tree.identify(request.pid)):
                raise BadRequestError(f"there is no process {request.pid}")
            return await session.hand_off(holder)

    # Messages and turns

    async def send(
        self,
        session_id: str,
        request: schemas.NewMessage,
        asker: Asker = OWNER,
        *,
        retry_of: str = "",
    ) -> schemas.Receipt:
        """The message is synced before this returns."""
        names = self.check_message(request)
        with explained():
            await run_ids.check(self._registry, asker, run_ids.MESSAGE_ID, request.id)
        attachments = tuple([await self.find_upload(session_id, name) for name in names])
        is_command = own_commands.must_queue(request.text)
        is_aside = own_commands.is_housekeeping(request.text) or await self.guard.is_from(
            asker, session_id
        )
        message = Message(
            id=request.id or new_id(),
            at=utc_now(),
            agent="",
            role=request.role,
            source=request.source,
            author=request.author or "",
            context=request.context,
            mode="queue" if is_command else request.mode,
            text=request.text,
            attachments=attachments,
            retry_of=retry_of,
            is_aside=is_aside,
        )
        if request.until:
            until = Until(**asdict(request.until), first_message_id=message.id, since=message.at)
            message = replace(message, until=until)
        await self._registry.await_true_line()
        with using(self._registry, session_id) as session:
            if is_command or request.mode == "steer" or request.until:
                await self._check_unless_known(session, request, asker)
            progress, replayed, differs = await session.accept(message, id_is_new=not request.id)
        return replace(summaries.receipt(progress), replayed=replayed, text_differs=differs)

    def check_message(self, request: schemas.NewMessage) -> list[str]:
        """Refuse what no session would take. It returns the stored names of the attachments."""
        limit = self.config.limits.message_size
        if (size := len(request.text.encode())) > limit:
            raise TooLargeError(f"the text has {size:,} bytes, over the limit of {limit}")
        if not request.text.strip() and not request.attachments:
            raise BadRequestError("the message is empty")
        return [item if isinstance(item, str) else item.stored_name for item in request.attachments]

    async def expect_message(self, session_id: str) -> None:
        with using(self._registry, session_id) as session:
            await session.expect_message()

    async def _check_unless_known(
        self, session: Session, request: schemas.NewMessage, asker: Asker
    ) -> None:
        """A message that was accepted once is a replay, whatever has changed since."""
        with contextlib.suppress(MissingError):
            if request.id and await session.find(request.id):
                return
        with explained():
            await configuration.check_message(self._registry, session, request, asker)

    async def get_message(self, session_id: str, message_id: str) -> schemas.Receipt:
        with using(self._registry, session_id) as session:
            receipt = summaries.receipt(await session.find(message_id))
            return replace(receipt, held=session.is_held(message_id) or UNSET)

    async def cancel_message(self, session_id: str, message_id: str) -> schemas.Receipt:
        with using(self._registry, session_id) as session:
            receipt = summaries.receipt(await session.cancel(message_id))
        if (status := receipt.status) != "cancelled":
            raise ConflictError(f"only a queued message can be cancelled; this one is {status}")
        return receipt

    async def resume(self, session_id: str, request: schemas.ResumeRequest) -> schemas.Resumed:
        with using(self._registry, session_id) as session:
            return schemas.Resumed(await session.resume(request.by))

    async def stop(
        self, session_id: str, request: schemas.StopRequest, asker: Asker = OWNER
    ) -> schemas.Stopped:
        if request.all and request.message_id:
            raise BadRequestError("give `all` or a `message_id`, not both")
        if request.turn_id and (request.all or request.message_id):
            raise BadRequestError("a `turn_id` goes with neither `all` nor a `message_id`")
        by = (
            f"{BY_AN_AGENT}, as {request.by}" if await self.guard.is_an_agent(asker) else request.by
        )
        with using(self._registry, session_id) as session:
            stopped, cancelled, ended = await session.stop(
                by, everything=request.all, only=request.message_id, turn_id=request.turn_id
            )
        return schemas.Stopped(stopped, cancelled, ended or UNSET)

    async def decide(
        self, session_id: str, approval_id: str, decision: schemas.NewDecision
    ) -> None:
        with using(self._registry, session_id) as session:
            await session.decide(approval_id, Verdict(**asdict(decision)))

    async def turns(
        self,
        session_id: str,
        limit: int,
        after: str | None,
        order: summaries.TurnOrder,
        count: bool = False,
        before: int | None = None,
    ) -> schemas.TurnPage:
        with using(self._registry, session_id) as session:
            # Past this end a line may be written and not yet synced.
            end = (await session.current_view()).end
            with explained():
                return await to_thread.run_sync(
                    partial(
                        summaries.turn_page,
                        self._layout,
                        session_id,
                        end,
                        limit,
                        after,
                        order,
                        count,
                        before,
                    ),
                    limiter=session.reading,
                )

    async def find_turn(self, session_id: str, turn_id: str) -> schemas.TurnPlace:
        """It waits until the files of the last turn are recorded."""
        with using(self._registry, session_id) as session, explained():
            end = (await session.current_view()).end
            await session.settled()
            return await to_thread.run_sync(
                turn_numbers.find_turn,
                self._layout,
                session_id,
                turn_id,
                end,
                limiter=session.reading,
            )

    async def turn_after(
        self, session_id: str, cursor: str, last_ts: datetime | None
    ) -> tuple[ConversationTurn, str] | None:
        """The next finished turn, and the cursor after it."""
        with using(self._registry, session_id) as session:
            end = (await session.current_view()).end
            with explained():
                return await to_thread.run_sync(
                    feed.next_turn, self._layout, session_id, int(cursor), last_ts, end
                )

    async def follow(
        self,
        session_id: str,
        after: str | None,
        pack: Pack[T],
        stream: trio.SocketStream | None = None,
        asker: Asker = OWNER,
    ) -> AsyncGenerator[T]:
        """Batches of events. The first comes at once, and an empty one says that all is well.

        With no `after` it starts at the beginning of the open turn. Given the `stream` of a chunked
        HTTP response, plain text may be written straight to that, between batches.
        """
        with using(self._registry, session_id) as session, explained():
            view = await session.current_view()
            cursor = feed.Cursor.parse(after) if after else feed.Cursor(view.end)
            if cursor.offset > view.end:
                raise BadRequestError(f"the cursor {cursor} is past the end of this session")
            follower = Follower(self._layout, session, cursor, pack, stream)
            batch: T | None = await follower.take() or pack([])
            # An agent that follows a session waits for it. One that has an agent needs no slot.
            lender = OWNER if session.snapshot().pid else asker
            async with waits.lending(self._registry, lender, (session_id,)):
                while batch is not None:
                    yield batch
                    batch = await follower.wait()

    # The events of all sessions

    @property
    def last_event_id(self) -> str:
        return str(self._news.journal.end)

    async def add_events(self, events: list[SessionEvent], *, may_be_known: bool) -> None:
        """These are another host's, and from here on are told as this one's own are."""
        journal = self._news.journal
        try:
            with explained():
                for event in events:
                    add = journal.add_if_missing if may_be_known else journal.add
                    await to_thread.run_sync(add, event)
        finally:
            self._news.look_at_journal()

    def follow_all(
        self, after: str, watcher: Watcher | None = None
    ) -> AsyncGenerator[waits.Events]:
        """Raises `GoneError` at the first batch if `after` is too old. "0" is the oldest kept."""
        return waits.follow_all(self._registry, waits.parse_position(after), watcher)

    # Attachments

    async def upload(
        self, session_id: str | None, name: str, mime: str, chunks: AsyncIterable[bytes]
    ) -> Attachment:
        """With no session, the file is staged for a start."""
        limit = self.config.limits.upload_size
        with explained():
            if session_id is None:
                await to_thread.run_sync(expire_staged, self._layout)
            upload = await to_thread.run_sync(Upload, self._layout, session_id, name, mime)
            with contextlib.closing(upload):
                async for chunk in chunks:
                    if upload.size + len(chunk) > limit:
                        raise TooLargeError(f"the file is over the limit of {limit}")
                    await to_thread.run_sync(upload.write, chunk)
                return await to_thread.run_sync(upload.finish)

    async def find_upload(self, session_id: str, stored_name: str) -> Attachment:
        with explained():
            return await to_thread.run_sync(find_upload, self._layout, session_id, stored_name)
