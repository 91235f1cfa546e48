"""Runs the check that a session's last answer is owed, and stores its result.

The conversation alone says what is owed: the next step of an answer's `until` that has no turn. A
failed step's turn names the next round's message, so that is accepted once, whatever is killed.
A review is a session of its own, so the service sees to that step and brings its result.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from msgspec.structs import replace
from trio import to_thread

from longwatch.parsers import Work
from longwatch.store import Repair, disk, history
from longwatch.store.journal import key_of
from longwatch.store.ledger import Ledger
from longwatch.store.records import CheckResult, Until
from longwatch.store.runs import RunDirectory, list_checks

from ..errors import CannotStartError
from ..processes.lasting_run import LastingRun
from ..processes.process import end_run, readable_record
from ..wording.work_facts import describe_work
from . import launch, schema_check
from .shared import Shared
from .states import CheckFacts

# Few checks would notice that half of a changelog is missing.
_MET_FULL_DISK = (
    "was not run, since a command of this turn met a full disk.\n\n"
    "A file that was written then may be cut short or empty. Look at each file that you changed, "
    "and write again what is missing."
)


class Checker:
    """Owns the run of one session's check. The caller holds the session's lock."""

    def __init__(self, shared: Shared, ledger: Ledger, wake: Callable[[], None]) -> None:
        self._config, self._agents, self._news = shared.config, shared.agents, shared.news
        self._ledger, self._wake = ledger, wake
        self._run: LastingRun | None = None
        self._review_after = ""  # The files were recorded after this turn, so its review may begin.

    @property
    def owed(self) -> Until | None:
        return answer.until if (answer := self._ledger.unchecked) else None

    @property
    def is_review_due(self) -> bool:
        return bool((before := self._ledger.unchecked) and before.id == self._review_after)

    def facts(self, monotonic: Callable[[datetime], float]) -> CheckFacts:
        if not (until := self.owed):
            return CheckFacts()
        if not (run := self._run):
            return CheckFacts(is_owed=True, has_run=self.is_review_due)
        deadline = monotonic(run.process.record.started_at) + until.timeout
        return CheckFacts(is_owed=True, has_run=True, is_over=run.is_over, deadline=deadline)

    async def recover(self) -> None:
        ledger = self._ledger
        await to_thread.run_sync(disk.sweep, ledger.layout.checks(ledger.session_id))
        for directory in list_checks(ledger.layout, ledger.session_id):
            if run := await to_thread.run_sync(self._take_up, directory):
                self._watch(run)
            else:
                self._agents.forget(directory.path)

    def _take_up(self, directory: RunDirectory) -> LastingRun | None:
        record = readable_record(directory)
        answer = self._ledger.unchecked if self._ledger.owed_step == "command" else None
        is_owed = record and answer and not self._run and record.checked_turn == self._renew()
        if record and is_owed and (run := LastingRun.found(directory, record)):
            return run
        had_processes = end_run(directory, record)
        directory.remove()
        if answer or had_processes:
            fault = "a check was cut off before it had a result"
            action = "running it again" if answer else "ended it"
            self._news.repaired(Repair(self._ledger.session_id, fault, action))
        return None

    def _renew(self) -> str:
        """The project's check is the one that it has now. This returns a label for its run."""
        ledger, project = self._ledger, self._config.projects.get(self._ledger.meta.project)
        assert ledger.unchecked and ledger.unchecked.until
        answer, until = ledger.unchecked, ledger.unchecked.until
        if not until.of_project:
            return answer.id
        command = (project and project.check) or until.command
        ledger.unchecked = replace(answer, until=replace(until, command=command))
        return f"{answer.id}-{key_of(command)}"

    async def start(self) -> None:
        ledger = self._ledger
        answer = ledger.unchecked
        assert answer and answer.until
        if reason := answer.until.stop_reason:
            return await self.finish(reason)
        if ledger.owed_step == "review":
            self._review_after = answer.id
            return self._news.changed(ledger.session_id)
        if ledger.owed_step == "command" and answer.met_full_disk:
            failed = CheckResult(outcome="failed")
            return await to_thread.run_sync(ledger.end_check, failed, _MET_FULL_DISK, True)
        try:
            if ledger.owed_step == "schema":
                return await to_thread.run_sync(self._hold_to_schema, answer.until)
            runs, label = ledger.layout.checks(ledger.session_id), self._renew()
            command = (self.owed or answer.until).command
            start = partial(
                launch.start_command, self._config, ledger, runs, command, answer, label=label
            )
            self._watch(await to_thread.run_sync(start))
        except CannotStartError as error:
            result = CheckResult(outcome="failed")
            await to_thread.run_sync(ledger.end_check, result, f"could not start: {error}", False)

    def _hold_to_schema(self, until: Until) -> None:
        where = self._ledger.layout, self._ledger.session_id
        turns = (line.record for line in history.backwards(*where))
        answer = next((turn for turn in turns if turn.role == "assistant" and turn.until), None)
        if not answer:
            raise CannotStartError("the answer is no longer in the conversation")
        value, problems = schema_check.judge(until.schema or {}, history.whole(*where, answer))
        result = CheckResult(outcome="failed" if problems else "passed")
        ending = f"does not fit the answer.\n\n{problems}" if problems else "fits the answer."
        self._ledger.end_check(result, ending, bool(problems), value=value)

    async def finish(self, stop_reason: str = "", background: Sequence[Work] = ()) -> None:
        until = self.owed
        assert until
        how = "was stopped" if self.is_review_due else "was not run"
        result, text = CheckResult(outcome="stopped"), f"{how}: {stop_reason}."
        if run := self._run:
            result, text = await to_thread.run_sync(run.finish, until.timeout, stop_reason)
        if named := describe_work([(work.kind, work.subject) for work in background]):
            ending, gap, output = text.partition("\n\n")
            text = f"{ending} Background work was still running ({named}).{gap}{output}"
        goes_on = result.outcome in ("failed", "timed_out")
        await to_thread.run_sync(self._ledger.end_check, result, text, goes_on)
        await self.discard()

    async def discard(self) -> None:
        """End the run with no result. A check that is still owed runs again later."""
        if run := self._run:
            await to_thread.run_sync(run.process.end)
            run.process.reap()
            self.close()
            await to_thread.run_sync(run.process.run.remove)
            self._agents.forget(run.process.run.path)

    def close(self) -> None:
        """Let go of the process, which lives on."""
        run, self._run = self._run, None
        if run:
            run.close()

    def _watch(self, run: LastingRun) -> None:
        run.watch(self._agents.watch, self._wake)
        self._run = run
