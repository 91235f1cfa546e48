"""Runs a program to its end, within limits: a hook, a push, a notify command, a CLI's survey."""

import contextlib
import math
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import IO, NamedTuple

import trio

from ..config.quantities import Duration
from . import platform, tree
from .launch import Launch
from .process import tail_of

MAX_OUTPUT_BYTES = 64 * 1024 * 1024
TAIL_BYTES = 8000
POLL_SECONDS = 0.02
STRAY_SECONDS = 0.2  # What a program has left running gets this long to finish.
NO_LIMIT = Duration(math.inf)

# It is given each new piece of output, and returns what to send next, or None to end the run.
Reply = Callable[[bytes], bytes | None]


class Ended(NamedTuple):
    status: int  # It is negative for a signal.
    stdout: str  # These are the ends of what it wrote.
    stderr: str
    excess: str = ""  # It was ended at a limit. This finishes the sentence "It …".

    @property
    def output(self) -> str:
        return f"{self.stdout}\n{self.stderr}".strip()


def run(
    launch: Launch,
    input: bytes = b"",
    *,
    reply: Reply | None = None,
    time_limit: Duration = NO_LIMIT,
    check: Callable[[], None] = lambda: None,
    grace: float = 0,
    spares_strays: bool = False,
) -> Ended:
    """It blocks. If `check` raises, the program gets `grace` seconds to finish, and is then ended.

    What the program leaves running is ended with it, unless it `spares_strays` and exits by itself.
    """
    check()
    # With files and not pipes, nothing waits for a stray, and a daemon's death cuts nothing short.
    # A stray may write for as long as it lives, so that does not go to memory.
    output = tempfile.TemporaryFile if spares_strays else platform.scratch_file
    with _holding(input) as stdin, output() as stdout, output() as stderr:
        process = launch.spawn(subprocess.PIPE if reply else stdin, stdout, stderr)
        leader, deadline, excess = tree.identify(process.pid), time.monotonic() + time_limit, ""
        try:
            talk = reply and _Conversation(process, input, stdout, reply)
            while not (excess or (talk and talk.is_over()) or _exits_within(process, POLL_SECONDS)):
                if time.monotonic() > deadline:
                    excess = f"took more than {time_limit}"
                elif stdout.tell() + stderr.tell() > MAX_OUTPUT_BYTES:
                    excess = f"wrote more than {MAX_OUTPUT_BYTES:,} bytes"
                try:
                    check()
                except BaseException:
                    if not (grace and _exits_within(process, grace)):
                        raise
            if talk:
                talk.is_over()  # It may have said its last just before it exited.
            elif not (excess or spares_strays):
                end_leftovers(launch.mark, STRAY_SECONDS)
        finally:
            if process.poll() is None or not spares_strays:
                tree.end_tree(launch.mark, leader)
            if process.stdin:
                process.stdin.close()
            # One that is stuck in the kernel, or is another user's, may outlast any signal.
            has_exited = _exits_within(process, tree.KILL_SECONDS)
        status = process.returncode if has_exited else -signal.SIGKILL
        return Ended(status, tail_of(stdout, TAIL_BYTES), tail_of(stderr, TAIL_BYTES), excess)


async def run_in_a_thread(launch: Launch, input: bytes = b"", reply: Reply | None = None) -> Ended:
    """When this returns or is cancelled, all of the program's processes have ended."""
    work = partial(run, launch, input, reply=reply, check=trio.from_thread.check_cancelled)
    # A program that is stuck must not take one of the threads that sync.
    return await trio.to_thread.run_sync(work, limiter=trio.CapacityLimiter(1))


def end_leftovers(mark: str, grace: float = 0) -> None:
    """End what a program, or an earlier daemon, left running. It blocks."""
    deadline = time.monotonic() + grace
    while tree.members_of({mark: None})[mark]:
        if time.monotonic() >= deadline:
            tree.end_tree(mark, None)
            return
        time.sleep(POLL_SECONDS)


class _Conversation:
    """The program's input is a pipe, so it also ends if the daemon is killed."""

    def __init__(
        self, process: subprocess.Popen[bytes], first: bytes, output: IO[bytes], reply: Reply
    ) -> None:
        assert process.stdin
        self._input, self._output, self._reply = process.stdin.fileno(), output.fileno(), reply
        self._unsent: bytes | None = first
        self._offset = 0
        os.set_blocking(self._input, False)

    def is_over(self) -> bool:
        while self._unsent is not None and self._offset <= MAX_OUTPUT_BYTES:
            with contextlib.suppress(BlockingIOError, BrokenPipeError):  # Its stderr will say why.
                self._unsent = self._unsent[os.write(self._input, self._unsent) :]
            if not (said := os.pread(self._output, 256 * 1024, self._offset)):
                break
            self._offset += len(said)
            self._unsent = None if (answer := self._reply(said)) is None else self._unsent + answer
        return self._unsent is None


def _holding(data: bytes) -> IO[bytes]:
    """A pipe that has all of it already, as scripts expect one, or a file if it does not fit."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with open(writing, "wb", buffering=0) as pipe:
        if pipe.write(data) == len(data):
            return open(reading, "rb")
    os.close(reading)
    (file := platform.scratch_file()).write(data)
    file.seek(0)
    return file


def _exits_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None
