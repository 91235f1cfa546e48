"""All that a transport can do. Transports never touch the store or a process themselves."""

import contextlib
import os
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterator
from datetime import datetime
from functools import partial
from importlib.metadata import version

from msgspec.structs import asdict, replace
from trio import to_thread

from longwatch.store import Attachment, ConversationTurn, history
from longwatch.store import errors as store_errors
from longwatch.store.inbox import Message
from longwatch.store.layout import check_id
from longwatch.store.records import new_id, utc_now
from longwatch.store.uploads import Upload, find_upload

from ..errors import (
    BadRequestError,
    BusyError,
    ConflictError,
    ForbiddenError,
    MissingError,
    TooLargeError,
)
from ..processes import tree
from ..sessions import approvals, controls, lifetime
from ..sessions.registry import Registry
from ..sessions.session import Session, explain
from ..sessions.upkeep import Upkeep
from ..sessions.worker import Worker
from ..text import plural
from . import feed, schemas, summaries
from .follower import Follower, Pack, Push, T
from .listing_cache import ListingCache
from .search import Search


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (store_errors.InvalidIdError, history.BadOffsetError) as error:
        raise BadRequestError(str(error)) from None
    except store_errors.AlreadyExistsError as error:
        raise ConflictError(str(error)) from None
    except (store_errors.StoreError, OSError) as error:
        raise explain(error) from None


class Service:
    def __init__(self, registry: Registry) -> None:
        self.config = registry.context.config
        self._registry = registry
        self._context = registry.context
        self._layout = registry.context.layout
        self._listing = ListingCache(self._layout)
        self._context.watchers.append(self._listing.note)
        self.connectors: dict[str, Callable[[], list[str]]] = {}
        self.history_search = Search(registry.context)
        self.upkeep = Upkeep(registry)
        self._version = version("longwatch")
        self._instance, self._started_at = new_id(), utc_now()

    def ready(self) -> schemas.Ready:
        self._registry.check_open()
        return schemas.Ready(self._instance)

    def activity(self) -> schemas.Activity:
        workers = [s.worker for s in self._registry.sessions.values() if s.worker]
        states = Counter(summaries.state_of(worker.ledger) for worker in workers)
        agents = [worker.agent for worker in workers if worker.agent]
        return schemas.Activity(
            agents=len(agents),
            running=states["running"],
            waiting=states["waiting"],
            queued=sum(worker.ledger.inbox.queue_length for worker in workers),
            memory_bytes=sum(agent.sample.memory_bytes for agent in agents),
            cpu_percent=round(sum(agent.cpu_percent for agent in agents), 1),
        )

    async def status(self) -> schemas.Status:
        with _explained():
            stored = len(await to_thread.run_sync(self._listing.ids))
        await self.upkeep.measure()
        sessions = self._registry.sessions.values()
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
            counts=schemas.Counts(sessions=stored, **asdict(self.activity())),
            usage=self._context.usage,
            repairs=list(self._registry.repairs.copy()),
            faults={session.id: str(session.fault) for session in sessions if session.fault},
            connectors={name: describe() for name, describe in self.connectors.items()},
        )

    async def metrics(self) -> bytes:
        await self.upkeep.measure()
        metrics, activity = self._context.metrics, self.activity()
        metrics.queue_depth.set(activity.queued)
        metrics.agents.set(activity.agents)
        metrics.agent_memory.set(activity.memory_bytes)
        metrics.waiting.set(activity.waiting)
        metrics.faulty.set(sum(1 for session in self._registry.sessions.values() if session.fault))
        return metrics.render()

    @contextlib.contextmanager
    def watching(self, watcher: Callable[[str], None]) -> Iterator[None]:
        """It is called with a session's id when anything but the open turn's text has changed."""
        self._context.watchers.append(watcher)
        try:
            yield
        finally:
            self._context.watchers.remove(watcher)

    # Sessions

    def is_active(self, session_id: str) -> bool:
        return session_id in self._registry.sessions

    def end_of_history(self, session_id: str) -> int | None:
        """A quick look, from any thread. None if there is no such session."""
        with contextlib.suppress(FileNotFoundError):
            return self._layout.conversation(session_id).stat().st_size
        return 0 if self._layout.session(session_id).is_dir() else None

    async def create_session(self, request: schemas.NewSession) -> schemas.SessionView:
        with _explained():
            session_id = await lifetime.create(self._registry, request)
        return await self.get_session(session_id)

    async def list_sessions(
        self,
        wanted: schemas.SessionFilter,
        limit: int,
        after: str | None,
        order: summaries.SessionOrder,
    ) -> schemas.SessionPage:
        sessions = self._registry.sessions.values()
        states = {s.id: summaries.state_of(s.worker.ledger) for s in sessions if s.worker}

        def read() -> schemas.SessionPage:
            # Only a session that is in memory can be other than idle.
            ids = self._listing.ids() if wanted.state in (None, "idle") else [*states]
            ids = [key for key in ids if wanted.state in (None, states.get(key, "idle"))]
            return summaries.session_page(self._listing, ids, wanted, limit, after, order)

        with _explained():
            page = await to_thread.run_sync(read)
        await self.upkeep.measure()
        for summary in page.sessions:
            if session := self._registry.sessions.get(summary.id):
                summaries.add_live_state(summary, session, self._context.pool)
        return page

    async def get_session(self, session_id: str) -> schemas.SessionView:
        with self._session(session_id) as session:
            async with session.operation() as worker:
                summary = await to_thread.run_sync(
                    summaries.stored_summary, self._layout, session_id
                )
                if not summary:
                    raise MissingError(f"there is no session {session_id}")
                summaries.add_live_state(summary, session, self._context.pool)
                return summaries.full_view(summary, worker.ledger)

    async def remove_session(
        self, session_id: str, *, force: bool = False, if_unused: bool = False
    ) -> None:
        with self._session(session_id), _explained():
            await lifetime.remove(self._registry, session_id, force=force, if_unused=if_unused)

    async def change(self, session_id: str, change: schemas.SessionChange) -> schemas.SessionView:
        async with self._worker(session_id) as worker:
            meta = replace(worker.ledger.meta, title=" ".join(change.title.split()))
            await to_thread.run_sync(worker.ledger.save_meta, meta)
        return await self.get_session(session_id)

    async def choose_agent(
        self, session_id: str, choice: schemas.AgentChoice
    ) -> schemas.SessionView:
        async with self._worker(session_id) as worker:
            await controls.choose_agent(self._context, worker, choice)
        return await self.get_session(session_id)

    async def reset(self, session_id: str) -> schemas.SessionView:
        async with self._worker(session_id) as worker:
            await controls.reset(worker)
        return await self.get_session(session_id)

    async def hand_off(self, session_id: str, request: schemas.HandoffRequest) -> schemas.Handoff:
        async with self._worker(session_id) as worker:
            return await controls.hand_off(self._context, worker, request.pid)

    # Messages and turns

    async def send(self, session_id: str, request: schemas.NewMessage) -> schemas.Receipt:
        """The message is synced before this returns."""
        limit = self.config.limits.message_size
        if (size := len(request.text.encode())) > limit:
            raise TooLargeError(f"the text has {size:,} bytes, over the limit of {limit}")
        if not request.text.strip() and not request.attachments:
            raise BadRequestError("the message is empty")
        names = [
            item if isinstance(item, str) else item.stored_name for item in request.attachments
        ]
        attachments = tuple([await self.find_upload(session_id, name) for name in names])
        async with self._worker(session_id) as worker:
            ledger = worker.ledger
            if request.id and (known := await to_thread.run_sync(ledger.inbox.find, request.id)):
                differs = ledger.inbox.has_other_text(known, request.text)
                return replace(summaries.receipt(known), replayed=True, text_differs=differs)
            self._check_room(worker)
            message = Message(
                id=request.id or new_id(),
                at=utc_now(),
                agent=ledger.meta.active_agent,
                role=request.role,
                source=request.source,
                author=request.author or "",
                context=request.context,
                mode=request.mode,
                text=request.text,
                attachments=attachments,
            )
            return replace(
                summaries.receipt(await to_thread.run_sync(ledger.accept, message)),
                replayed=False,
                text_differs=False,
            )

    async def get_message(self, session_id: str, message_id: str) -> schemas.Receipt:
        async with self._worker(session_id) as worker:
            return await _find_message(worker, message_id)

    async def cancel_message(self, session_id: str, message_id: str) -> schemas.Receipt:
        async with self._worker(session_id) as worker:
            ledger, status = worker.ledger, (await _find_message(worker, message_id)).status
            if status == "queued":
                await to_thread.run_sync(ledger.cancel, ledger.inbox.open[message_id])
            elif status != "cancelled":
                raise ConflictError(f"only a queued message can be cancelled; this one is {status}")
            return await _find_message(worker, message_id)

    async def stop(self, session_id: str, request: schemas.StopRequest) -> schemas.Stopped:
        with self._session(session_id) as session:
            return await controls.stop(self._context, session, request)

    async def is_an_agents(self, pid: int | None) -> bool:
        workers = [session.worker for session in self._registry.sessions.values()]
        runs = {worker.agent.process.run.id for worker in workers if worker and worker.agent}
        return pid is not None and await to_thread.run_sync(tree.belongs_to, pid, runs)

    async def decide(
        self, session_id: str, approval_id: str, decision: schemas.NewDecision, caller: int | None
    ) -> None:
        """`caller` is the pid of the process that asks, if it is on this host."""
        if await self.is_an_agents(caller):
            raise ForbiddenError("an agent's own process cannot decide an approval")
        async with self._worker(session_id) as worker:
            await to_thread.run_sync(
                approvals.record_decision, worker.ledger, approval_id, decision
            )

    async def turns(
        self, session_id: str, limit: int, after: str | None, order: summaries.TurnOrder
    ) -> schemas.TurnPage:
        with self._session(session_id) as session:
            # Past this end a line may be written and not yet synced.
            end = (await session.current_view()).end
            with _explained():
                return await to_thread.run_sync(
                    partial(
                        summaries.turn_page, self._layout, session_id, end, limit, after, order
                    ),
                    limiter=session.reading,
                )

    async def turn_after(
        self, session_id: str, cursor: str, last_ts: datetime | None
    ) -> tuple[ConversationTurn, str] | None:
        """The next finished turn, and the cursor after it."""
        with self._session(session_id) as session:
            end = (await session.current_view()).end
            with _explained():
                return await to_thread.run_sync(
                    feed.next_turn, self._layout, session_id, int(cursor), last_ts, end
                )

    async def follow(
        self, session_id: str, after: str | None, pack: Pack[T], push: Push | None = None
    ) -> AsyncGenerator[T]:
        """Batches of events. The first comes at once, and an empty one says that all is well.

        With no `after` it starts at the beginning of the open turn.
        """
        with self._session(session_id) as session, _explained():
            view = await session.current_view()
            cursor = feed.Cursor.parse(after) if after else feed.Cursor(view.end)
            if cursor.offset > view.end:
                raise BadRequestError(f"the cursor {cursor} is past the end of this session")
            follower = Follower(self._context, session, cursor, pack, push)
            batch: T | None = await follower.take() or pack([])
            while batch is not None:
                yield batch
                batch = await follower.wait()

    # Attachments

    async def upload(
        self, session_id: str, name: str, mime: str, chunks: AsyncIterable[bytes]
    ) -> Attachment:
        limit = self.config.limits.upload_size
        with _explained():
            upload = await to_thread.run_sync(Upload, self._layout, session_id, name, mime)
            with contextlib.closing(upload):
                async for chunk in chunks:
                    if upload.size + len(chunk) > limit:
                        raise TooLargeError(f"the file is over the limit of {limit}")
                    await to_thread.run_sync(upload.write, chunk)
                return await to_thread.run_sync(upload.finish)

    async def find_upload(self, session_id: str, stored_name: str) -> Attachment:
        with _explained():
            return await to_thread.run_sync(find_upload, self._layout, session_id, stored_name)

    @contextlib.contextmanager
    def _session(self, session_id: str) -> Iterator[Session]:
        with _explained():
            check_id(session_id)
        if (
            session_id not in self._registry.sessions
            and not self._layout.session(session_id).is_dir()
        ):
            raise MissingError(f"there is no session {session_id}")
        with self._registry.use(session_id) as session:
            yield session

    @contextlib.asynccontextmanager
    async def _worker(self, session_id: str) -> AsyncIterator[Worker]:
        with self._session(session_id) as session:
            async with session.operation() as worker:
                yield worker

    def _check_room(self, worker: Worker) -> None:
        pool, waiting = self.config.pool, self._context.pool.waiting
        if len(worker.ledger.inbox.open) >= pool.max_queue:
            raise BusyError(f"this session's queue is full (pool.max_queue is {pool.max_queue})")
        if not worker.has_work and waiting >= pool.max_waiting:
            raise BusyError(
                f"the line is full, with {plural(waiting, 'session')} (pool.max_waiting)"
            )


async def _find_message(worker: Worker, message_id: str) -> schemas.Receipt:
    if progress := await to_thread.run_sync(worker.ledger.inbox.find, message_id):
        return summaries.receipt(progress)
    raise MissingError(f"session {worker.id} has no message {message_id[:200]!r}")
