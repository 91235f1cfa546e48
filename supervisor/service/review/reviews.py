"""Has a fresh agent review a session's files: on request, or as a step of its check.

`reviewing.json` is written first, and names the reviewer's session and so its one message. Every
later step follows from that and can be redone, so no kill starts a review twice or loses one.
"""

import contextlib
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Annotated
from weakref import WeakValueDictionary

import trio
from msgspec import Meta, Struct
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import catalog, record_file, reviews
from longwatch.store.records import Review, new_id, utc_now
from longwatch.store.reviews import OPEN, OpenReview

from ...background.loops import Background
from ...background.retried_task import RetriedTask
from ...errors import ConflictError, LongwatchError, MissingError
from ...policy.callers import OWNER, Asker
from ...sessions.registry import Registry
from ...sessions.session import Session
from ...sessions.shared import Hindrance
from .. import schemas
from ..access import in_thread, using
from ..patience import PASSING, Patience
from ..restraints import restraint_on
from ..sessions import configuration
from . import approvals, land_wishes, prompts, review_texts, reviewers
from .changes import FileChanges
from .lander import Send

ROUNDS = 3  # A reviewer has so many answers to get the form of its verdict right.


class ReviewRequest(schemas.Request, frozen=True, kw_only=True):
    id: schemas.Label | None = None  # Repeating it starts nothing, and gives that review.
    provider: schemas.Label | None = None  # The default is the session's reviewer, or else its own.
    focus: Annotated[str, Meta(max_length=10_000)] = ""
    fix: bool = False  # If it asks for changes, the author is sent the findings.
    attended: bool = False


class ReviewList(Struct):
    reviews: list[Review]  # The newest comes first.


class Reviews:
    """Owns a task for each session that is being reviewed, or is owed a review."""

    def __init__(
        self, registry: Registry, background: Background, changes: FileChanges, send: Send
    ) -> None:
        self._is_loaded = False
        self._registry, self._layout, self._news = registry, registry.layout, registry.news
        self._background, self._changes, self._send = background, changes, send
        self._tasks: dict[str, RetriedTask] = {}
        self._under_way: set[str] = set()
        self._locks = WeakValueDictionary[str, trio.Lock]()

    async def load(self) -> None:
        name = self._layout.open_review("any").name
        self._under_way.update(await to_thread.run_sync(self._layout.session_ids_with, name))
        self._news.listeners.append(self._note)
        self._is_loaded = True
        for session_id in sorted({*self._under_way, *self._registry.snapshots()}):
            self._note(session_id)

    def is_under_way(self, session_id: str) -> bool:
        if not self._is_loaded:
            return self._layout.open_review(session_id).exists()
        return session_id in self._under_way

    # Requests

    async def start(self, session_id: str, request: ReviewRequest, asker: Asker = OWNER) -> Review:
        restraint, config = await restraint_on(self._registry, asker), self._registry.config
        if request.fix and restraint.who:  # The project's check would follow the author's answer.
            restraint.check_command()
        async with self._alone(session_id) as session:
            if request.id and (known := await self._find(session_id, request.id)):
                return known
            if self.is_under_way(session_id):
                raise ConflictError(f"session {session_id} is being reviewed; wait for that")
            await _refuse_if_busy(session)
            meta, agent = await session.active_agent()
            usual = await in_thread(approvals.required, config, session_id) or agent.provider_name
            await in_thread(configuration.require_installed, config, request.provider or usual)
            if restraint.own and request.provider not in (None, usual):
                check = partial(configuration.check_reviewers_reach, self._registry, restraint)
                await in_thread(check, meta, request.provider)
            if not (await self._changes.describe(session_id, stat=True)).files:
                raise ConflictError(f"session {session_id} has no changes to review")
            review = _new(request.id or new_id(), request.provider or usual, request.focus.strip())
            is_attended = request.attended and not restraint.who
            await self._open(session_id, review, fixes=request.fix, attended=is_attended)
        return review

    async def get(self, session_id: str, review_id: str, seconds: float = 0) -> Review:
        """It waits so long for one that is under way."""
        deadline = trio.current_time() + seconds
        while True:
            with self._watching(session_id) as changed:
                async with self._alone(session_id):
                    review = await self._find(session_id, review_id)
                if not review:
                    raise MissingError(f"session {session_id} has no review {review_id[:200]!r}")
                if review.verdict != "running" or trio.current_time() >= deadline:
                    return review
                with trio.move_on_at(deadline):
                    await changed.wait()

    async def of_session(self, session_id: str) -> ReviewList:
        async with self._alone(session_id):
            ended = await in_thread(lambda: [*reviews.newest_first(self._layout, session_id)])
            if not (opened := await self._read(session_id)):
                return ReviewList(ended)
        return ReviewList([opened.shown, *(one for one in ended if one.id != opened.review.id)])

    async def call_off(self, session_id: str, reason: str, review_id: str | None = None) -> bool:
        """It returns whether a review was under way."""
        if not self.is_under_way(session_id):
            return False
        async with self._alone(session_id):
            opened = await self._read(session_id)
            if not opened or review_id not in (None, opened.review.id):
                return False
            review = opened.review
            if review.verdict == "running":
                review = reviewers.failed(review, reason)
            await self._write(session_id, replace(opened, review=review, fixes=False))
        return True

    # Its task

    def _note(self, session_id: str) -> None:
        live = self._registry.snapshot(session_id)
        if self.is_under_way(session_id) or (live and live.is_review_due):
            if task := self._tasks.get(session_id):
                return task.request()
            work = partial(self._look_after, session_id, Patience())
            self._tasks[session_id] = self._background.start("reviews", work, subject=session_id)

    async def _look_after(self, session_id: str, patience: Patience) -> None:
        if session_id not in self._tasks:
            return
        try:
            while opened := await self._next(session_id, patience):
                await self._carry_out(session_id, opened, patience)
                patience.renew()
        except LongwatchError:
            if self._layout.session(session_id).exists():
                raise
            self._under_way.discard(session_id)
        del self._tasks[session_id]
        self._note(session_id)  # What came while this ended has found no task to wake.

    async def _next(self, session_id: str, patience: Patience) -> OpenReview | None:
        """The review to see through. A step that needs none, or has had it, is ended here."""
        async with self._alone(session_id) as session:
            if opened := await self._read(session_id):
                return opened
            self._under_way.discard(session_id)
            before = await session.awaiting_review()
            if not (before and before.until and session.snapshot().is_review_due):
                return None
            review = await in_thread(reviews.find, self._layout, session_id, before.id)
            wanted = _new(before.id, before.until.review)
            try:
                changes = await self._changes.describe(session_id, stat=True)
            except ConflictError as error:
                if patience.waits_out(error):
                    raise
                review = review or reviewers.failed(wanted, str(error))
            else:
                if not (review or changes.files):
                    await session.end_review(before.id, "had no changes to look at.", None)
                    return None
                earlier = partial(approvals.approval, self._layout, session_id, changes.tree)
                review = review or await in_thread(earlier, wanted.provider)
            if not review:
                is_attended = before.until.attended
                return await self._open(session_id, wanted, is_a_step=True, attended=is_attended)
            await session.end_review(before.id, review_texts.ending(review), review)
        return None

    async def _carry_out(self, session_id: str, opened: OpenReview, patience: Patience) -> None:
        if opened.review.verdict == "running":
            try:
                review = await self._await_verdict(session_id, opened)
            except LongwatchError as error:
                if patience.waits_out(error):
                    raise
                review = reviewers.failed(opened.review, str(error))
            finally:
                self._registry.hindrances.pop(session_id, None)
            if review:
                async with self._alone(session_id):
                    if (now := await self._read(session_id)) and now.review.verdict == "running":
                        review = replace(review, tree=now.review.tree)
                        await self._write(session_id, replace(now, review=review))
        await reviewers.retire(self._registry, opened.review)
        await self._tell(session_id)

    async def _await_verdict(self, session_id: str, opened: OpenReview) -> Review | None:
        """It is None if the review was called off."""
        registry, name = self._registry, opened.review.reviewer
        parent = (await in_thread(catalog.read_meta, self._layout, session_id)).parent
        # Each of these may hold a slot while it waits for the verdict.
        with registry.lending(session_id, name), registry.lending(parent or session_id, name):
            while True:
                with self._watching(session_id, name) as changed:
                    async with self._alone(session_id) as session:
                        now = await self._read(session_id)
                        if not now or now.review.verdict != "running":
                            return None
                        before = await session.awaiting_review()
                        if now.is_a_step and not (before and before.id == now.review.id):
                            return reviewers.failed(now.review, "its check was stopped")
                        now = now if now.has_begun else await self._begin(session_id, now)
                    if await self._is_over(session_id, name):
                        return await self._verdict(session_id, now.review)
                    await changed.wait()

    async def _begin(self, session_id: str, opened: OpenReview) -> OpenReview:
        await reviewers.make(self._registry, session_id, review := opened.review)
        with using(self._registry, review.reviewer) as reviewer:
            if not await reviewer.has_message(reviewers.MESSAGE_ID):
                changes = await self._changes.describe(session_id)
                compose = partial(review_texts.request, self._layout, session_id, changes)
                message = schemas.NewMessage(
                    id=reviewers.MESSAGE_ID,
                    text=await in_thread(compose, review.focus),
                    source=prompts.REVIEW_SOURCE,
                    schema=review_texts.SCHEMA,
                    until=schemas.NewUntil(rounds=ROUNDS),
                    attended=opened.attended,
                )
                opened = replace(opened, review=replace(review, tree=changes.tree))
                await self._write(session_id, opened)
                await self._send(review.reviewer, message)
        await self._write(session_id, opened := replace(opened, has_begun=True))
        return opened

    async def _is_over(self, session_id: str, name: str) -> bool:
        with using(self._registry, name) as reviewer:
            await reviewer.open()
            live = reviewer.snapshot()
        self._registry.hindrances.pop(session_id, None)
        if live.blocked:
            self._registry.hindrances[session_id] = Hindrance(f"its reviewer waits: {live.blocked}")
        return live.state == "idle"

    async def _verdict(self, session_id: str, review: Review) -> Review:
        review = await in_thread(reviewers.result, self._layout, review)
        if review.verdict != "approved":
            return review
        if (await self._changes.describe(session_id, stat=True)).tree != review.tree:
            return reviewers.failed(review, "the files changed while they were being reviewed")
        return review

    async def _tell(self, session_id: str) -> None:
        async with self._alone(session_id) as session:
            if not (opened := await self._read(session_id)):
                return
            review = opened.review
            if opened.fixes and review.verdict == "changes_requested":
                review = replace(review, fix_message_id=f"fix-{review.reviewer}")
            keep = partial(reviews.keep, self._layout, session_id)
            await in_thread(keep, replace(opened, review=review))
            if not (opened.is_a_step or await session.has_message(review.fix_message_id)):
                await session.announce("review", review_texts.account(review), review.reviewer)
            if review.fix_message_id and (
                cause := await self._send_findings(session_id, review, opened.attended)
            ):
                await in_thread(keep, opened)
                text = f"The author could not be sent the findings: {cause}"
                await session.announce("review", text, review.fix_message_id)
            await in_thread(record_file.remove, self._layout.open_review(session_id))
            self._under_way.discard(session_id)
        self._news.changed(session_id)

    async def _send_findings(self, session_id: str, review: Review, attended: bool) -> str:
        """It returns why they were refused, if they were."""
        message = schemas.NewMessage(
            id=review.fix_message_id,
            text=review_texts.to_mend(review),
            source=prompts.REVIEW_SOURCE,
            until=await in_thread(land_wishes.last_check, self._layout, session_id),
            attended=attended,
        )
        try:
            await self._send(session_id, message)
        except PASSING:
            raise
        except LongwatchError as error:
            return str(error)
        return ""

    # Its record

    @contextlib.asynccontextmanager
    async def _alone(self, session_id: str) -> AsyncIterator[Session]:
        async with self._locks.setdefault(session_id, trio.Lock()):
            # A client that leaves must not leave half of it. Each step has its own time limit.
            with using(self._registry, session_id) as session, trio.CancelScope(shield=True):
                yield session

    @contextlib.contextmanager
    def _watching(self, *session_ids: str) -> Iterator[trio.Event]:
        """The event is set when one of these changes."""
        changed = trio.Event()
        with self._news.listeners.including(
            lambda name: changed.set() if name in session_ids else None
        ):
            yield changed

    async def _open(self, session_id: str, review: Review, **terms: bool) -> OpenReview:
        number = await in_thread(reviews.next_number, self._layout, session_id)
        await self._write(session_id, opened := OpenReview(review=review, number=number, **terms))
        return opened

    async def _write(self, session_id: str, opened: OpenReview) -> None:
        await in_thread(OPEN.write, self._layout.open_review(session_id), opened)
        self._under_way.add(session_id)
        self._news.changed(session_id)

    async def _read(self, session_id: str) -> OpenReview | None:
        path = self._layout.open_review(session_id)
        return await in_thread(OPEN.recover, path, self._news.repaired, session_id)

    async def _find(self, session_id: str, review_id: str) -> Review | None:
        if (opened := await self._read(session_id)) and opened.review.id == review_id:
            return opened.shown
        return await in_thread(reviews.find, self._layout, session_id, review_id)


def _new(review_id: str, provider: str, focus: str = "") -> Review:
    """No agent can foresee the reviewer's name, and so none can take it."""
    reviewer = f"review-{new_id()[:10]}"
    return Review(id=review_id, provider=provider, reviewer=reviewer, at=utc_now(), focus=focus)


async def _refuse_if_busy(session: Session) -> None:
    meta, _ = await session.active_agent()
    if meta.worktree:
        async with session.holding_files():
            return
    if session.snapshot().state != "idle":
        raise ConflictError(f"session {session.id} is busy; wait for it, or stop it first")
