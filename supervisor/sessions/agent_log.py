"""Reads the stderr of a CLI that sits out a usage limit or an outage, and only logs it."""

import contextlib
import os

import trio

from longwatch.parsers import AgentError, Parser
from longwatch.store.ledger import Ledger
from longwatch.store.runs import RunDirectory

from .states import NEVER, NOW

MAX_READ_BYTES = 256 * 1024  # Of more than this, only the end is read.
# The CLI tries again by itself, and gets so long to succeed.
PATIENCE_SECONDS = {"usage_limit": 2.0, "outage": 30.0}


class AgentLog:
    """Owns how far one run's log has been read, and the trouble that was last found there."""

    def __init__(self, run: RunDirectory, parser: Parser, ledger: Ledger) -> None:
        self.trouble: AgentError | None = None
        self._run, self._parser, self._ledger = run, parser, ledger
        self._offset: int | None = None
        self._read_at, self._seen_at = NOW, NEVER
        self._progress: object = None  # The turn had come this far when the trouble was found.

    @property
    def read_at(self) -> float:
        return self._read_at if self._parser.reports_on_stderr else NEVER

    @property
    def gives_up_at(self) -> float:
        if not self.trouble or self._progress != self._progress_now():
            return NEVER
        return self._seen_at + PATIENCE_SECONDS.get(self.trouble.cause, NEVER)

    def begin_turn(self) -> None:
        if self._parser.reports_on_stderr:
            self.trouble, self._read_at = None, trio.current_time()
            with contextlib.suppress(OSError):
                self._offset = self._run.stderr.stat().st_size

    async def read(self) -> None:
        self._read_at = trio.current_time()
        found = self._parser.trouble_in(await trio.to_thread.run_sync(self._new_lines))
        turn = self._ledger.view.turn
        # While a tool runs, it is a sub-agent's trouble, which may be with another model.
        if found and not (turn and turn.running_tools):
            if self.gives_up_at == NEVER:
                self._seen_at, self._progress = self._read_at, self._progress_now()
            self.trouble = found

    def _progress_now(self) -> object:
        turn = self._ledger.view.turn
        return (turn.length, turn.steps) if turn and turn.has_output else None

    def _new_lines(self) -> str:
        with contextlib.suppress(OSError), self._run.stderr.open("rb") as file:
            status = os.fstat(file.fileno())
            if self._offset is None:  # The agent was adopted, and may have got over what it logged.
                is_last_word = status.st_mtime >= self._run.stdout.stat().st_mtime - 1
                self._offset = 0 if is_last_word else status.st_size
            start = file.seek(
                max(min(self._offset, status.st_size), status.st_size - MAX_READ_BYTES)
            )
            lines = b"".join(file.read(MAX_READ_BYTES).rpartition(b"\n")[:2])
            self._offset = start + len(lines)
            return lines.decode(errors="replace")
        return ""
