"""Takes one pull request to its end, by doing what `states.decide` says."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Literal, TypeVar

import structlog
import trio
from msgspec.structs import replace

from longwatch.store.journal import key_of
from longwatch.store.pulls import Pull, Round
from longwatch.store.records import new_id
from longwatch.store.worktrees.queue_entries import Terms

from ...errors import (
    ConflictError,
    ForgeError,
    ForgeRefusedError,
    InTheWayError,
    LongwatchError,
)
from ...forges import posting
from ...forges.facts import Check, ci_of
from ...forges.forge import Forge
from ...policy.callers import OWNER
from ...workspaces.checkouts import named
from ...workspaces.git import Git
from ...workspaces.pull_remote import Remote
from ...workspaces.pull_steps import base_that_has, conflicts_with_base
from ...workspaces.threads import in_git_thread
from ...workspaces.user_commands import UserCommands
from ..access import in_thread, using
from ..patience import Patience
from ..review import land_wishes
from ..sessions.tidier import ArchiveRequest
from . import claims, holds, pushes, rounds, states, texts, works
from .outlook import Listing, Outlook, Remark
from .parts import Parts
from .states import Do, Facts, Hold
from .stored_pull import StoredPull

ALSO_PASSING = (ForgeError, InTheWayError)
MAX_LOG_TRIES = 3
MAX_RED_KEPT = 200

T = TypeVar("T")

log = structlog.get_logger()


class Follower:
    """Owns one pull request's task. It keeps nothing that is not on disk or on the forge."""

    def __init__(
        self, parts: Parts, stored: StoredPull, lock: trio.Lock, on_done: Callable[[], None]
    ) -> None:
        self.stored, self.id, self.project = stored, stored.id, stored.project
        self._parts, self._registry, self._lock, self._on_done = (
            parts,
            parts.registry,
            lock,
            on_done,
        )
        self._outlook, self._is_look_due = Outlook(), True
        self._listing: Listing | None = None
        self._work: works.Work | None = None
        # The forge names this commit, and its branch had nothing new. That holds for one poll,
        # since somebody may put the branch back to it.
        self._compared = ""
        self._tried_base = "", "", False  # This head and this tip of the base conflict, or do not.
        self._merge_tried_at = self._log_failures = 0
        self._patience = Patience(*ALSO_PASSING)
        self._is_done = self.awaits_poll = False
        self._task = parts.background.start("forge", self._run, subject=self.id)

    @property
    def pull(self) -> Pull:
        return self.stored.pull

    @property
    def forge(self) -> Forge:
        return self._parts.forge(self.project, self.pull.route.place)

    def note_session(self) -> None:
        self._work = None
        self._task.request()

    def note_poll(self, listing: Listing) -> None:
        self._listing, self.awaits_poll = listing, False
        self._task.request()

    def retire(self) -> None:
        """Its caller has the lock."""
        self._is_done = True
        self._parts.background.part("forge").clear(self)
        self._on_done()

    async def _run(self) -> None:
        """A poll counts once for each run, or a slow link would leave time for nothing else."""
        self._is_look_due |= bool(self._listing)
        while True:
            async with self._lock:
                try:
                    if self._is_done or not await self._step():
                        return
                except (LongwatchError, OSError):
                    self._work = None
                    if not self._is_gone():
                        raise
                    return await self._leave()

    def _is_gone(self) -> bool:
        return not self._registry.layout.pull(self.id).exists()

    async def _step(self) -> bool:
        """It returns False if there was nothing to do."""
        self._registry.check_open()
        if self._is_gone():
            await self._leave()
            return False
        if self.awaits_poll:
            return False
        while not (work := self._work):
            self._work = works.BUSY  # A change meanwhile takes this away again.
            found = await works.look(self._registry, self.id, self.pull)
            self._work = self._work and found
        action = states.decide(self._facts(work))
        if not isinstance(action, Do):
            return await self._rest(work, action)
        try:
            await self._perform(action, work)
        except LongwatchError as error:
            await self._meet(error, action)
        return True

    # What is so

    def _facts(self, work: works.Work) -> Facts:
        pull, outlook, settings = self.pull, self._outlook, self._parts.settings(self.project)
        head = outlook.pull.head if outlook.pull else ""
        is_in_step = bool(head) and head == work.pushed == outlook.is_of
        base: Literal["fits", "unknown", "conflicts"] = "fits"
        if is_in_step:
            is_tried = self._tried_base[:2] == (head, outlook.tip)
            base = "unknown" if not is_tried else "conflicts" if self._tried_base[2] else "fits"
        is_good = (ci_of(outlook.checks), outlook.approval, pull.is_draft) == (
            "green",
            "approved",
            False,
        )
        return Facts(
            state=pull.state if pull.state in ("working", "open") else "ended",
            has_news=bool(self.stored.news),
            is_status_stale=pull.status_key != self._status_key(),
            is_tidied=pull.is_tidied,
            work=work.state,
            round=pull.round.step if pull.round else "none",
            stands=bool(pull.take),
            has_unpushed=work.has_unpushed,
            is_joined=work.is_joined,
            is_refused=pull.refused == work.key,
            has_rounds_left=pull.rounds < settings.rounds,
            is_look_due=self._is_look_due,
            ending=self._ending(work),
            has_others_commits=head not in ("", work.pushed, self._compared),
            base=base,
            has_feedback=bool(self._unheard()) or self._is_newly_red(work),
            is_red=is_in_step and ci_of(outlook.checks) == "red",
            may_merge=settings.merge
            and is_in_step
            and is_good
            and self._merge_tried_at != outlook.looks,
        )

    def _ending(self, work: works.Work) -> states.Ending | None:
        if (found := self._outlook.pull) and found.state != "open":
            return found.state
        return "withdrawn" if self._outlook.withdrawal else "archived" if work.is_archived else None

    def _unheard(self) -> list[Remark]:
        heard = {*self.pull.heard}
        return [each for each in self._outlook.remarks if each.key not in heard]

    def _is_newly_red(self, work: works.Work) -> bool:
        is_red = self._outlook.is_of == work.pushed and ci_of(self._outlook.checks) == "red"
        return is_red and work.pushed not in self.pull.red_heard

    def _status_key(self) -> str:
        """Without an issue there is no status comment, and only a halt is ever posted."""
        pull = self.pull
        if not pull.take:
            return texts.halt_mark(pull) if pull.why else pull.status_key
        return key_of(pull.state, pull.url, pull.ci, pull.review, str(pull.is_draft), pull.why)

    async def _rest(self, work: works.Work, hold: Hold | None) -> bool:
        """It returns whether that changed anything."""
        before = self.pull
        if not before.is_followed:
            if before.is_tidied:
                self.retire()
        elif work.state == "busy":
            await self.stored.change(fault="", why="")
        else:
            in_step = {} if before.round else {"head": work.pushed, "files": work.pushed_tree}
            why, fault = holds.words(hold, self.id, before, work.cause) if hold else ("", "")
            await self.stored.change(
                fault=fault, why=why, settled_turn=work.last_turn_id, **in_step
            )
        return self.pull != before

    # What is done

    async def _perform(self, action: Do, work: works.Work) -> None:
        pull = self.pull
        if action in (Do.TAKE_IN, Do.BEGIN_ROUND) and await self._has_other_files(work):
            return
        match action:
            case Do.TELL:
                await self.stored.tell()
            case Do.LOOK:
                await self._look_when_polled()
            case Do.END:
                await self._end(work)
            case Do.SEND if pull.round:
                is_sent = await rounds.send(self._parts, self.id, self.project, pull)
                self._work = None
                self._patience.renew()
                await self.stored.change(
                    round=replace(
                        pull.round, step="sent", text="", answer_on=pull.round.answer_on * is_sent
                    )
                )
            case Do.POST_STATUS:
                await self._post_status()
            case Do.ANSWER if pull.round:
                await self._answer(pull.round)
            case Do.TIDY:
                await self._tidy()
            case Do.PUSH:
                await self._push(work)
                self._patience.renew()
            case Do.TAKE_IN if self._outlook.pull:
                steps = await pushes.steps_of(self._parts, self.project, pull)
                await self._parts.lander.step_for_pull(
                    self.id, steps.take_in_others, Terms(), new_id()
                )
                self._compared, self._work = self._outlook.pull.head, None
            case Do.TRY_BASE:
                await self._try_base(work.pushed, self._outlook.tip)
            case Do.BEGIN_ROUND:
                await self._begin_round(work)
            case Do.MERGE:
                await self._merge(work)
            case _:
                raise AssertionError(f"{action} cannot be done in the state {pull.state}")

    async def _has_other_files(self, work: works.Work) -> bool:
        """A person may have edited them since they were last recorded."""
        with using(self._registry, self.id) as session:
            async with session.holding_files():
                files = (await session.record_files()).latest
        if has_changed := bool(files and files.tree != work.tree):
            self._work = None
        return has_changed

    async def _look_when_polled(self) -> None:
        """If this fails, the next poll is the next try."""
        part, listing = self._parts.background.part("forge"), self._listing
        self._is_look_due, self._listing, self._compared = False, None, ""
        try:
            await self._look(listing)
        except (ForgeError, ForgeRefusedError) as error:
            part.note(self, self.id, error)
        else:
            part.clear(self)

    async def _look(self, listing: Listing | None = None) -> None:
        pull, outlook = self.pull, self._outlook
        await outlook.look(self.forge, pull, listing)
        if (found := outlook.pull) and found.state == "open":
            earlier = (each.key for each in outlook.remarks if pull.skips_earlier)
            # A forge may still name the commit that a push has just replaced.
            is_behind = found.head != pull.head and found.head in pull.red_heard
            await self.stored.change(
                **pushes.facts_of(found),
                route=replace(pull.route, base=found.base),
                ci="none" if is_behind else ci_of(outlook.checks),
                review=outlook.approval,
                heard=(*pull.heard, *earlier),
                skips_earlier=False,
            )

    async def _begin_round(self, work: works.Work) -> None:
        pull, remarks = self.pull, texts.fitting(self._unheard())
        failed = [
            each for each in self._outlook.checks if each.result == "red"
        ] * self._is_newly_red(work)
        if not (remarks or failed):
            return await self._open_round(
                work, Round(id=new_id(), kind="base", answer_on=pull.number)
            )
        logs = await self._logs(work.pushed, failed[: texts.MAX_FAILURES_SHOWN]) if failed else {}
        text, on = texts.feedback(failed, logs, remarks), pull.number or remarks[-1].on
        await self._open_round(
            work,
            Round(id=new_id(), kind="feedback" if remarks else "ci", text=text, answer_on=on),
            heard=(*pull.heard, *(each.key for each in remarks)),
            red_heard=(*pull.red_heard, *[work.pushed] * bool(failed))[-MAX_RED_KEPT:],
        )

    async def _logs(self, commit: str, failed: list[Check]) -> dict[str, str]:
        """They may be kept on another server, whose outage must not hold up the rounds."""
        try:
            found = await self.forge.logs(commit, failed)
        except ForgeError as error:
            self._log_failures += 1
            if self._log_failures < MAX_LOG_TRIES:
                raise
            found = {each.name: f"(The log could not be read: {error})" for each in failed}
        self._log_failures = 0
        return found

    async def _open_round(self, work: works.Work, round: Round, **more: object) -> None:
        in_step = {"head": work.pushed, "files": work.pushed_tree, "refused": ""}
        round = replace(round, after=work.last_turn_id)
        await self.stored.change(
            round=round, fault="", why="", rounds=self.pull.rounds + 1, **in_step, **more
        )

    async def _push(self, work: works.Work) -> None:
        """It may have been merged since the last poll, and its branch must then stay deleted."""
        await self._look()
        if self._ending(work):
            return
        before, round = self.pull, self.pull.round
        message = texts.COMMIT_MESSAGES.get(round.kind, "") if round else ""
        if before.take and not before.number:
            message = posting.title(before.take.title)
        result, pull = await pushes.push(
            self._parts, self.id, before, Terms(message=message), is_asked=False
        )
        self._work = None
        if result.outcome == "conflict":
            if result.choices or before.rounds >= self._parts.settings(self.project).rounds:
                raise ConflictError(
                    f"it conflicts with {result.branch} in {named(result.conflicts)}"
                )
            return await self._open_round(
                work, Round(id=new_id(), kind="branch", answer_on=pull.number)
            )
        if round:
            is_answered = (
                pull.number and not before.number
            )  # The pull request's text has the answer.
            commit = pull.head * (work.tree != before.files)
            round = None if is_answered else replace(round, step="pushed", commit=commit)
        elif result.outcome == "nothing":
            raise ConflictError("there is nothing to push")
        await self.stored.write(replace(pull, round=round))

    async def _answer(self, round: Round) -> None:
        if round.answer_on:
            text = await in_thread((await self._publisher()).answer, round)
            await self._post_once(round.answer_on, texts.answer_mark(round), text)
        await self.stored.change(round=None)

    async def _post_status(self) -> None:
        pull, key, comment_id = self.pull, self._status_key(), self.pull.status_id
        if pull.why and pull.number and pull.state != "closed":  # Its reviewers are waiting.
            mark = texts.halt_mark(pull)
            await self._post_once(pull.number, mark, f"{mark}\n{texts.halt(pull)}")
        if pull.take:
            async with self._passing_over_a_refusal():
                words = texts.status(pull)
                comment_id = await claims.update(self.forge, pull.take, comment_id, words)
        await self.stored.change(status_key=key, status_id=comment_id)

    async def _post_once(self, number: int, mark: str, text: str) -> None:
        async with self._passing_over_a_refusal():
            own, comments = await self.forge.own_name(), await self.forge.comments(number)
            if not any(each.author == own and each.text.startswith(mark) for each in comments):
                await self.forge.post(number, text)

    async def _publisher(self) -> texts.Publisher:
        await self.forge.own_name()  # This reads the token, which is one of the secrets.
        return await in_thread(
            texts.Publisher, self._registry.config, self.id, self.forge.link.token
        )

    @contextlib.asynccontextmanager
    async def _passing_over_a_refusal(self) -> AsyncIterator[None]:
        """An issue may be locked or deleted, and that must not hold up the work."""
        try:
            yield
        except ForgeRefusedError as error:
            await self.forge.check_access()
            log.warning("the forge refused a comment", session=self.id, error=str(error))

    async def _try_base(self, head: str, tip: str) -> None:
        self._tried_base = head, tip, await self._ask_git(conflicts_with_base, head, tip)

    async def _ask_git(self, question: Callable[..., T], *commits: str) -> T:
        (_, worktree), route = await pushes.meta_of(self._parts, self.id), self.pull.route
        token = await self._parts.git_token(self.project, route)
        path = self._registry.layout.worktree(self.id)

        def ask() -> T:
            commands = UserCommands.of_directory(path).checked_by(self._registry.check_open)
            remote = Remote(commands, worktree.repository, route, token)
            return question(Git.in_worktree(path), remote, *commits)

        return await in_git_thread(self.id, ask)

    async def _merge(self, work: works.Work) -> None:
        """All that allows it is read once more, and the forge is told which commit is meant."""
        await self._look()
        now = await works.look(self._registry, self.id, self.pull)
        facts = replace(self._facts(now), has_news=False, is_status_stale=False, is_look_due=False)
        if now != work or states.decide(facts) is not Do.MERGE:
            return
        self._merge_tried_at = self._outlook.looks
        try:
            await self.forge.merge(self.pull.number, work.pushed)
        except ForgeRefusedError as error:
            # If a merge is cut off, Gitea may move the base and leave the pull request open.
            if tip := await self._ask_git(base_that_has, work.pushed):
                return await self.stored.change(state="merged", merge_commit=tip, is_left_open=True)
            return await self.stored.change(merge_refusal=f"it was not merged, since {error}")
        self._is_look_due = True

    # Its end

    async def _end(self, work: works.Work) -> None:
        pull, ending, found = self.pull, self._ending(work), self._outlook.pull
        if ending == "archived" and not pull.take:
            return await self.stored.remove()
        why = {"closed": "its pull request was closed", "archived": "its session was archived"}
        fault = "" if ending == "merged" else why.get(ending or "") or self._outlook.withdrawal
        if pull.pushes_next:
            with using(self._registry, self.id) as session:
                await session.stop(
                    f"the forge, since {fault or 'its pull request was merged'}", everything=True
                )
        self._work = None
        state = ending if ending in ("merged", "closed") else "stopped"
        await self.stored.change(
            state=state,
            fault=fault,
            why=fault,
            round=None,
            merge_commit=found.merge_commit if found else "",
        )

    async def _tidy(self) -> None:
        """A worktree that holds work is archived, and one that holds none is freed."""
        pull, parts = self.pull, self._parts
        if pull.state == "merged" and parts.settings(self.project).merge:
            await self._close_what_is_left_open()
        if pull.state != "merged":
            await parts.tidier.archive(self.id, ArchiveRequest(), OWNER)
        else:
            if not await in_thread(works.has_followed, self._registry.layout, self.id, pull):
                steps = await pushes.steps_of(parts, self.project, pull)
                await parts.lander.step_for_pull(self.id, steps.follow_merge, Terms())
            if await in_thread(works.has_changes, self._registry.layout, self.id):
                await self.stored.change(
                    fault="the session has changes that were not merged; "
                    f"`longwatch land {self.id} --pr` opens another for them"
                )
            await parts.free_worktree(self.id)
        await self._note_tidied()

    async def _close_what_is_left_open(self) -> None:
        """If our request to merge is cut off, Gitea may stop at any of its steps."""
        pull, forge = self.pull, self.forge
        if pull.is_left_open:
            await self._post_once(pull.number, texts.LEFT_OPEN_MARK, texts.left_open(pull))
        async with self._passing_over_a_refusal():
            if pull.is_left_open:
                await forge.close(pull.number)
            is_due = pull.take and pull.route.base == (await forge.repository()).default_branch
            if pull.take and is_due and (await forge.issue(pull.take.issue)).is_open:
                await forge.close(pull.take.issue)

    async def _note_tidied(self) -> None:
        last = await in_thread(land_wishes.last_turn_id, self._registry.layout, self.id)
        await self.stored.change(is_tidied=True, settled_turn=last)

    async def _leave(self) -> None:
        """Its record is gone, so there is one try to say so on its issue."""
        if (take := self.pull.take) and self.pull.is_followed:
            with contextlib.suppress(LongwatchError):
                await claims.update(self.forge, take, self.pull.status_id, texts.REMOVED)
        self.retire()

    async def _meet(self, error: LongwatchError, action: Do) -> None:
        """What would only fail again is left to a person. Anything else is raised, and retried."""
        self._registry.check_open()
        if isinstance(error, ForgeRefusedError):
            await self.forge.check_access()
        may_pass = self._patience.waits_out(error)
        work, self._work = await works.look(self._registry, self.id, self.pull), None
        if work.state == "busy" and isinstance(error, ConflictError) and action is not Do.SEND:
            return  # A message has come, and the table says what follows from that.
        if may_pass or work.state == "busy":
            raise error
        self._patience.renew()
        if action is Do.TIDY:
            log.warning("worktree not tidied", session=self.id, error=str(error))
            await self._note_tidied()
        elif action in (Do.SEND, Do.PUSH):
            text = str(error).replace("nothing was landed", "nothing was pushed")
            await self.stored.change(refused=work.key, refusal=text)
        else:
            raise error
