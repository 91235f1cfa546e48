"""An agent's process tree: which processes are in it, and how to end them all.

Tools leave the agent's process group and may outlive their parents, so the tree is found by a
marker in the environment, plus every descendant of a process that has it. macOS hides the
environment of its own programs, such as /bin/sh. An orphan among those is found only while the
leader of its process session is in the tree.
"""

import contextlib
import functools
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import psutil

from longwatch.store.catalog import ProcessId

from . import platform

MARKER = "LONGWATCH_RUN"
AGENT_GRACE_SECONDS = 1.0
STRAY_GRACE_SECONDS = 0.3
KILL_SECONDS = 2.0  # only a process that is stuck in the kernel takes longer
POLL_SECONDS = 0.005
WRAPPERS = 3  # A shell and two of bwrap stand before a confined command.


def identify(pid: int) -> ProcessId | None:
    started = platform.start_time(pid)
    return None if started is None else ProcessId(pid, started, platform.boot_id())


def is_alive(process: ProcessId | None) -> bool:
    return process is not None and identify(process.pid) == process


def send_signal(process: ProcessId | None, number: int, *, group: bool = False) -> None:
    if process and is_alive(process):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            (os.killpg if group else os.kill)(process.pid, number)


def members_of(agents: dict[str, ProcessId | None]) -> dict[str, list[ProcessId]]:
    """The live processes of each run, from one pass over the process table."""
    children: defaultdict[int, list[int]] = defaultdict(list)
    identities: dict[int, ProcessId] = {}
    roots = {run: [agent.pid] for run, agent in agents.items() if agent and is_alive(agent)}
    for pid in psutil.pids():
        # A daemon that an agent started is not that agent's, and nor are the daemon's children.
        with contextlib.suppress(psutil.Error, PermissionError, ProcessLookupError):
            if pid != os.getpid() and (identity := identify(pid)):
                process = psutil.Process(pid)
                children[process.ppid()].append(pid)
                identities[pid] = identity
                # A session cannot be joined, so all that are in one descend from its leader.
                if (leader := os.getsid(pid)) != os.getsid(0):
                    children[leader].append(pid)
                if (run := process.environ().get(MARKER)) in agents:
                    roots.setdefault(run, []).append(pid)
    found: dict[str, list[ProcessId]] = {}
    for run in agents:
        pending, members = roots.get(run, []), set()
        while pending:
            if (pid := pending.pop()) not in members:
                members.add(pid)
                pending += children[pid]
        found[run] = [identities[pid] for pid in members if pid in identities]
    return found


def end_tree(run: str, agent: ProcessId | None, *, is_confined: bool = False) -> int:
    """Ask, wait, then kill. It blocks, and returns how many besides the agent there were."""
    seen = set(members_of({run: agent})[run])  # now, while the tree still hangs together
    # bwrap passes no signal on, so the agent itself is asked first.
    own = _firstborn(agent, WRAPPERS if is_confined else 0) if agent else []
    _ask_to_end(own[-1:], AGENT_GRACE_SECONDS)
    _ask_to_end([member for member in seen if member not in own[-1:]], STRAY_GRACE_SECONDS)
    deadline, empty_passes = time.monotonic() + KILL_SECONDS, 0
    # Two passes, since a process in the middle of `exec` shows no environment.
    while empty_passes < 2 and time.monotonic() < deadline:
        seen.update(members_of({run: agent})[run])
        living = [member for member in seen if is_alive(member)]
        for member in living:
            send_signal(member, signal.SIGKILL)
        empty_passes = 0 if living else empty_passes + 1
        time.sleep(POLL_SECONDS)
    return len(seen - {*own})


def _firstborn(process: ProcessId, generations: int) -> list[ProcessId]:
    """The process, its oldest child, and so on."""
    line = [process]
    with contextlib.suppress(psutil.Error):
        while len(line) <= generations and is_alive(line[-1]):
            children = (identify(child.pid) for child in psutil.Process(line[-1].pid).children())
            if not (living := [*filter(None, children)]):
                break
            line.append(min(living, key=lambda child: (child.started, child.pid)))
    return line


def is_writing_to(run: str, spool: Path) -> bool:
    """For a run that has lost its record. The agent of a copy's original has another spool."""
    for member in members_of({run: None})[run]:
        with contextlib.suppress(psutil.Error, OSError):
            if any(spool.samefile(file.path) for file in psutil.Process(member.pid).open_files()):
                return True
    return False


def runs_behind(pid: int) -> frozenset[str] | None:
    """The markers that the process and its ancestors have. If it has gone, nobody can tell."""
    process = identify(pid)
    return _markers_of(process) if process else None


@functools.lru_cache(maxsize=256)
def _markers_of(process: ProcessId) -> frozenset[str] | None:
    """Every request asks for this, and a process cannot gain an ancestor."""
    markers = set()
    with contextlib.suppress(psutil.Error):
        for member in (itself := psutil.Process(process.pid), *itself.parents()):
            with contextlib.suppress(psutil.Error, OSError):
                markers.add(member.environ().get(MARKER, ""))
        if is_alive(process):
            return frozenset(markers - {""})
    return frozenset(markers - {""}) or None


def _ask_to_end(processes: Iterable[ProcessId], grace: float) -> None:
    processes = list(processes)
    for process in processes:
        send_signal(process, signal.SIGTERM)
        send_signal(process, signal.SIGCONT)
    deadline = time.monotonic() + grace
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
