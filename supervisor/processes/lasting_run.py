"""One run of a check, or of a project's setup. Like an agent, its process outlives the daemon."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from longwatch.parsers import Options
from longwatch.store import Layout
from longwatch.store.records import CheckResult, utc_now
from longwatch.store.runs import RunDirectory, RunRecord

from ..config.quantities import Duration, Size
from .activation import Activation
from .confinement.network import hints
from .confinement.walls import Folder
from .launch import SHELL, Launch
from .process import AgentProcess, new_record, new_run, start, tail_of

MAX_OUTPUT = Size(256 * 1024 * 1024)
TAIL_BYTES = 8000
# A shell, make or Python says one of these of a missing program or package.
_MISSING = re.compile(r"not found|No such file or directory|No module named")
NO_ACTIVATION = (
    "longwatch does not pass on the activated environment of the shell that started it, since that "
    "belongs to one checkout. Name the program in this directory's own, as in .venv/bin/pytest. "
    "A project's `setup` can make one in each worktree."
)
# Only a parent learns an exit status, so this small one writes it down for any daemon to read.
_WRAPPER = 'f=$1; shift; "$@" </dev/null 2>&1; echo $? 1<>"$f"'


# It is given a process and what to call on its output and its exit, and returns how to stop that.
Watch = Callable[[AgentProcess, Callable[[], None], Callable[[], None]], Callable[[], None]]


class LastingRun:
    """Owns the command's process and its directory. Its methods block."""

    def __init__(self, process: AgentProcess) -> None:
        self.process = process
        self._has_exited = not process.alive
        self._size: int | None = None  # It is known once all the output has been written.
        self._unwatch: Callable[[], None] = lambda: None

    @classmethod
    def start(
        cls, runs: Path, launch: Launch, agent: str, provider: str, checked_turn: str
    ) -> Self:
        """It gets a directory under `runs`. The rest is recorded there for whoever finds it."""
        run = new_run(runs)
        run.status.write_bytes(b"    ")  # It takes its block now, in case the disk fills.
        record = new_record(run, agent, provider, Options(cwd=str(launch.cwd)))
        argv = [SHELL, "-c", _WRAPPER, "check", str(run.status), *launch.argv]
        return cls(
            start(run, replace(record, checked_turn=checked_turn), launch._replace(argv=argv))
        )

    @classmethod
    def found(cls, directory: RunDirectory, record: RunRecord) -> Self | None:
        """It is None if the run was cut off before it had a result."""
        run = cls(AgentProcess(directory, record))
        if not run._has_exited or run.exit_code is not None:
            return run
        run.process.close()
        return None

    def watch(self, watch: Watch, wake: Callable[[], None]) -> None:
        """Call `wake` once it is over, unless it is closed first."""

        def on_output() -> None:
            if self.is_over:
                wake()

        def on_exit() -> None:
            self._has_exited = True
            wake()

        if not self._has_exited:
            self._unwatch = watch(self.process, on_output, on_exit)

    def close(self) -> None:
        """Let go of the process, which lives on."""
        self._unwatch()
        self.process.close()

    @property
    def exit_code(self) -> int | None:
        with contextlib.suppress(OSError, ValueError):
            return int(self.process.run.status.read_bytes())
        return None

    @property
    def has_flooded(self) -> bool:
        return (self.process.spool_size if self._size is None else self._size) > MAX_OUTPUT

    @property
    def is_over(self) -> bool:
        return self._has_exited or self.has_flooded

    def finish(self, timeout: float, stop_reason: str = "") -> tuple[CheckResult, str]:
        """End all its processes. It returns the result, and how it ended with its last output."""
        process, code, had_exited = self.process, self.exit_code, not self.process.alive
        output = _last_output(process.run)  # What a shell says as we end it is not the check's.
        process.end()
        how = process.reap()
        process.cut_spool()
        self._size = process.spool_size
        seconds = round(max(0.0, (utc_now() - process.record.started_at).total_seconds()), 3)
        result = CheckResult(outcome="failed", exit_code=code, seconds=seconds)
        if stop_reason:
            result, ending = replace(result, outcome="stopped"), f"was ended: {stop_reason}"
        elif code == 0:
            result, ending = replace(result, outcome="passed"), "passed"
        elif code is not None:
            ending = f"failed with exit status {code}"
            if _MISSING.search(output) and Activation(os.environ).is_on_path:
                output = f"{output}\n\n{NO_ACTIVATION}"
        elif self.has_flooded:
            ending = f"was ended, since it wrote more than {MAX_OUTPUT}"
        elif had_exited:
            ending = how
        else:
            result = replace(result, outcome="timed_out")
            ending = f"was ended after its time limit of {Duration(timeout)}"
        if process.record.gate and result.outcome != "passed":
            session = process.run.path.parents[1]
            folder = Folder(Layout(session.parents[1]).confined(session.name))
            since_ns = int(process.record.started_at.timestamp() * 1e9)
            output = "\n\n".join([output, *hints(folder, session.name, since_ns, output)]).strip()
        return result, f"{ending}.\n\n{output}".strip()


def _last_output(run: RunDirectory) -> str:
    with contextlib.suppress(OSError), run.stdout.open("rb") as output:
        is_cut = output.seek(0, os.SEEK_END) > TAIL_BYTES
        return "[…] " * is_cut + tail_of(output, TAIL_BYTES).replace("\0", "")
    return ""
