"""Lands a session's work, hands a conflict to its agent, and finishes what a crash cut off."""

import contextlib
import os
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated

import msgspec
import structlog
import trio
from msgspec.structs import replace
from trio import to_thread

from longwatch.store import Repair, catalog, landings
from longwatch.store.catalog import Worktree
from longwatch.store.landings import Intent

from ..errors import BadRequestError, ConflictError, ForbiddenError, LongwatchError, MissingError
from ..sessions.registry import Registry
from ..sessions.session import Session
from ..workspaces import merging
from ..workspaces.git import Git
from ..workspaces.landing import Landed as Landed
from ..workspaces.landing import Landing, Wish
from . import guests, schemas, summaries
from .access import explained, using
from .loosening import OWNER, Asker

MAX_MESSAGE_CHARS = 60_000
MAX_FILES_IN_PROMPT = 200
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.5, 30.0

Send = Callable[[str, schemas.NewMessage], Awaitable[object]]

log = structlog.get_logger()


class LandRequest(schemas.Request, frozen=True, kw_only=True):
    # The session's title is the default.
    message: Annotated[str, msgspec.Meta(max_length=MAX_MESSAGE_CHARS)] | None = None
    onto: schemas.Label | None = None  # The session's base is the default.
    merge: bool = False
    resolve: bool = False
    pr: bool = False
    id: schemas.Label | None = None  # Repeating the last landing's id gives its answer again.
    if_tree: schemas.Label | None = None  # It is refused unless the files are this tree.


class Lander:
    """Owns a lock for each repository, so that its sessions land one after another."""

    def __init__(self, registry: Registry, send: Send) -> None:
        self._registry, self._layout, self._send = registry, registry.layout, send
        self._locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._asking = weakref.WeakKeyDictionary[Session, trio.Lock]()

    async def land(self, session_id: str, request: LandRequest, asker: Asker = OWNER) -> Landed:
        if await self._registry.agents.runs_behind(asker.find_pid):
            raise ForbiddenError("an agent's own process cannot land; a person has to")
        _check(request)
        with using(self._registry, session_id) as session, explained():
            # A repeat may come while the hooks of the first request still run.
            async with self._asking.setdefault(session, trio.Lock()):
                known = await to_thread.run_sync(landings.read_landings, self._layout, session_id)
                if request.id and request.id == known.request_id:
                    return msgspec.convert(known.answer, Landed)
                return await self._land(session, request)

    async def _land(self, session: Session, request: LandRequest) -> Landed:
        async with session.holding_files() as meta:
            assert meta.worktree
            async with self._turn_in(meta.worktree):
                await guests.refuse_if_any_works(self._registry, session.id)
                result = await self._resume(session)
                if not result or result.outcome != "resolving":
                    result = await self._attempt(session, request)
                if request.id and result.outcome in ("landed", "resolving", "pushed"):
                    await to_thread.run_sync(self._keep_answer, session.id, request.id, result)
                return result

    def _keep_answer(self, session_id: str, request_id: str, result: Landed) -> None:
        """It blocks. The work has landed, so a full disk here is no reason to say otherwise."""
        with contextlib.suppress(OSError):
            known = landings.read_landings(self._layout, session_id)
            known = replace(known, request_id=request_id, answer=msgspec.to_builtins(result))
            landings.write_landings(self._layout, session_id, known)

    async def recover(self) -> None:
        """At boot, finish or take back each landing that was cut off."""
        with contextlib.suppress(OSError):
            session_ids = await to_thread.run_sync(landings.sessions_with_intent, self._layout)
            async with trio.open_nursery() as nursery:
                for session_id in session_ids:
                    nursery.start_soon(self._keep_recovering, session_id)

    async def _keep_recovering(self, session_id: str) -> None:
        """A queued message may have begun first, and then its turn must end."""
        delay, last_error = FIRST_RETRY_SECONDS, ""
        while True:
            try:
                return await self._recover(session_id)
            except MissingError:
                return
            except LongwatchError as error:
                if last_error != (last_error := str(error)):
                    log.warning("cannot finish a landing yet", session=session_id, error=last_error)
            await trio.sleep(delay)
            delay = min(2 * delay, LAST_RETRY_SECONDS)

    async def _recover(self, session_id: str) -> None:
        with using(self._registry, session_id) as session, explained():
            worktree = await self._worktree(session_id)
            async with self._turn_in(worktree):  # The user's checkout does not wait for a turn.
                if not await self._settle(session_id):
                    return
            async with session.holding_files(), self._turn_in(worktree):
                await self._resume(session)

    @contextlib.asynccontextmanager
    async def _turn_in(self, worktree: Worktree) -> AsyncIterator[None]:
        def common_directory() -> str:
            git = Git(worktree.repository)
            return os.path.realpath(git.directory / git.text("rev-parse", "--git-common-dir"))

        async with self._locks[await to_thread.run_sync(common_directory)]:
            self._registry.check_open()
            yield

    async def _attempt(self, session: Session, request: LandRequest) -> Landed:
        landing, wish = await self._landing(session.id), await self._wish(session, request)
        try:
            result = await to_thread.run_sync(landing.propose if request.pr else landing.land, wish)
        except (LongwatchError, OSError):
            if intent := await to_thread.run_sync(landings.read_intent, self._layout, session.id):
                left = await to_thread.run_sync(landing.settle, intent)
                with contextlib.suppress(LongwatchError):
                    if left:
                        await self._finish(session, landing, left)
                    else:
                        await session.record_files()  # A hook may have rewritten some.
            raise
        if isinstance(result, Intent):
            try:
                return await self._finish(session, landing, result)
            except ConflictError as error:
                done = f"the work has landed on {result.branch}, but " * (result.kind == "land")
                raise ConflictError(
                    f"{done}the worktree is not up to date: {error}; land again to finish"
                ) from None
        await to_thread.run_sync(landings.clear_intent, self._layout, session.id)
        if result.outcome == "pushed":
            await session.record_files()
            text = f"The work so far is committed, and is pushed to {result.pull_request}"
            await session.announce("landed", text, f"pushed-{result.commit}")
        return result

    async def _wish(self, session: Session, request: LandRequest) -> Wish:
        message = request.message
        if not message:
            summary = await to_thread.run_sync(summaries.stored_summary, self._layout, session.id)
            message = (summary and summary.title) or f"Land session {session.id}"
        known = await to_thread.run_sync(landings.read_landings, self._layout, session.id)
        if unanswered := known.handed_over:
            with contextlib.suppress(MissingError):
                if (await session.find(unanswered.id)).status == "answered":
                    unanswered = None
        meta = await to_thread.run_sync(catalog.read_meta, self._layout, session.id)
        project = self._registry.config.projects.get(meta.project)
        return Wish(
            message.strip(),
            request.onto or "",
            request.merge,
            request.resolve,
            unanswered,
            request.if_tree,
            meta.cwd,
            project.copy if project else (),
        )

    async def _settle(self, session_id: str) -> Intent | None:
        """The landing that was cut off, if it has gone too far to be taken back."""
        if not (cut := await to_thread.run_sync(landings.read_intent, self._layout, session_id)):
            return None
        intent = await to_thread.run_sync((await self._landing(session_id)).settle, cut)
        if not intent:
            self._report(session_id, f"left {cut.branch} as it was; land the session again")
        return intent

    async def _resume(self, session: Session) -> Landed | None:
        if not (intent := await self._settle(session.id)):
            return None
        result = await self._finish(session, await self._landing(session.id), intent)
        actions = {
            "land": f"finished it, as {intent.commit[:12]} on {intent.branch}",
            "resolve": "handed its conflict to the agent",
            "pull_request": "committed the work; land the session again to push it",
        }
        self._report(session.id, actions[intent.kind])
        return result

    async def _finish(self, session: Session, landing: Landing, intent: Intent) -> Landed:
        """Each part is safe to repeat, and the intent goes last."""
        await to_thread.run_sync(landing.follow, intent)
        if intent.kind != "pull_request":
            await session.change(lambda meta, _: _based_on(meta, intent))
        await session.record_files()
        known = await to_thread.run_sync(landings.read_landings, self._layout, session.id)
        result = Landed(outcome="nothing", branch=intent.branch)
        if intent.kind == "land":
            known = replace(known, landed=intent, handed_over=None)
            result = replace(result, outcome="landed", commit=intent.commit, changes=intent.changes)
            await session.announce("landed", _landed_notice(intent), intent.id)
        elif intent.kind == "resolve":
            known = replace(known, handed_over=intent)
            result = replace(
                result, outcome="resolving", conflicts=intent.conflicts, message_id=intent.id
            )
            prompt = schemas.NewMessage(text=_conflict_prompt(intent), id=intent.id, source="land")
            await self._send(session.id, prompt)
        await to_thread.run_sync(landings.write_landings, self._layout, session.id, known)
        await to_thread.run_sync(landings.clear_intent, self._layout, session.id)
        return result

    async def _worktree(self, session_id: str) -> Worktree:
        meta = await to_thread.run_sync(catalog.read_meta, self._layout, session_id)
        assert meta.worktree
        return meta.worktree

    async def _landing(self, session_id: str) -> Landing:
        worktree = await self._worktree(session_id)
        return Landing(self._layout, session_id, worktree, self._registry.check_open)

    def _report(self, session_id: str, action: str) -> None:
        self._registry.news.repaired(Repair(session_id, "a landing was cut off", action))


def _check(request: LandRequest) -> None:
    if request.pr and (request.merge or request.resolve):
        raise BadRequestError("a pull request is merged on GitHub, so it takes no merge or resolve")
    if request.message is not None and not request.message.strip():
        raise BadRequestError("the commit message is empty")
    if "\0" in (request.message or ""):
        raise BadRequestError("a commit message cannot hold a NUL character")


def _based_on(meta: catalog.Meta, intent: Intent) -> catalog.Meta:
    """The commit before the landing is recorded, so work that is taken off the base shows again."""
    assert meta.worktree
    worktree = replace(meta.worktree, base=f"refs/heads/{intent.branch}", base_commit=intent.tip)
    return replace(meta, worktree=worktree)


def _landed_notice(intent: Intent) -> str:
    return (
        f"The work so far has landed on {intent.branch} as {intent.commit[:12]} "
        f"({intent.changes}). The worktree is now at that commit."
    )


def _conflict_prompt(intent: Intent) -> str:
    names = [f"- {path}" for path in intent.conflicts[:MAX_FILES_IN_PROMPT]]
    if more := len(intent.conflicts) - len(names):
        names.append(f"- and {more:,} more")
    paragraphs = (
        f"Your work conflicts with newer commits on {intent.branch}. Those are now merged into "
        "your files, and these are left to resolve, named from the top of the repository:",
        "\n".join(names),
        intent.explanation,
        f'Conflict markers show your side as "{merging.OUR_LABEL}", then the text that both began '
        f"from, and then the side of {intent.branch}. Edit each file so that it does what both "
        "sides meant, and remove every marker. A binary file has no markers, and is your version. "
        "A file that one side deleted has none either: keep it or delete it. Only edit files. "
        "There is no merge to finish in git, and nothing to commit.",
    )
    return "\n\n".join(filter(None, paragraphs))
