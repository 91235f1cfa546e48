"""Starts daemons and commands by forking a process that has imported them already.

Importing is most of the cost of a short test. What is forked has a process, an environment and an
exit status of its own, so a daemon can be killed and restarted as any other.
"""

import contextlib
import ctypes
import functools
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

LANG = "C.UTF-8"
ROOM_BYTES = 64 * 1024
FOR_A_DAEMON = ("daemon.lifecycle",)
FOR_A_COMMAND = (
    *(f"cli.commands.{name}" for name in ("ask", "diff", "land", "sessions", "show", "turns")),
    *("cli.doctor.checks", "cli.offline.stored_sessions", "daemon.state_files"),
    "fleet.admin.directory",
)
FOR_FEATURES = {
    "slack": "slack.connector",
    "notify": "automation.notifications.notifier",
}


def is_possible(env):
    """Python and the loader read some variables before any of our code runs."""
    is_read_early = any(name.startswith(("PYTHON", "LD_", "LC_", "MALLOC_")) for name in env)
    return sys.platform == "linux" and env.get("LANG") == LANG and not is_read_early


def daemon(config, env, cwd, log):
    modules = (*FOR_A_DAEMON, *(FOR_FEATURES[key] for key in FOR_FEATURES if config.get(key)))
    with open(os.devnull, "rb") as nothing:
        return Forked(modules, ["serve"], env, cwd, (nothing, log, log))


def run(arguments, env, cwd, input, timeout):
    """A command's exit status, its stdout and its stderr. All three of its streams are pipes."""
    with contextlib.ExitStack() as files, ThreadPoolExecutor(3) as threads:
        (stdin, feed), (out, stdout), (err, stderr) = (
            (files.enter_context(open(r, "rb", 0)), files.enter_context(open(w, "wb")))
            for r, w in (os.pipe(), os.pipe(), os.pipe())
        )
        if not input:  # A command warns of a pipe whose writer is still there.
            feed.close()
        with stdin, stdout, stderr:
            process = Forked(FOR_A_COMMAND, arguments, env, cwd, (stdin, stdout, stderr))
        try:
            if input:
                threads.submit(_write_and_close, feed, input)
            outputs = [threads.submit(pipe.readall) for pipe in (out, err)]
            return process.wait(timeout), *(output.result(timeout) for output in outputs)
        finally:
            process.kill()


def _write_and_close(pipe, data):
    with contextlib.suppress(BrokenPipeError), pipe:
        pipe.write(data)


class Forked:
    """It offers what the tests use of `subprocess.Popen`."""

    def __init__(self, modules, arguments, env, cwd, streams):
        self._reports, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            order = json.dumps([arguments, env, cwd], default=str).encode()
            descriptors = [each.fileno() for each in (theirs, *streams)]
            socket.send_fds(_template(modules), [order], descriptors)
        self.pid, self.returncode = int(self._reports.recv(20)), None

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._reports, select.POLLIN)
            if not poller.poll(timeout and 1000 * timeout):
                raise subprocess.TimeoutExpired("longwatch", timeout)
            with self._reports:
                self.returncode = int(self._reports.recv(20))
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _template(modules):
    """The socket of a process that has imported these. It ends when the socket is closed."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-P", __file__, *modules]
        os.posix_spawn(
            command[0],
            command,
            {"LANG": LANG, "ROOM": ROOM_BYTES * " "},
            file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), stream) for stream in (0, 1)],
        )
    return ours


def _await_order():
    """This returns only in a new process. Its parent stays to report its exit status."""
    orders = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while (received := socket.recv_fds(orders, 1 << 20, 4))[0]:
        order, (reports, *streams), *_ = received
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            orders.detach()
            if not (pid := os.fork()):
                os.close(reports)
                return *json.loads(order), streams
            for stream in streams:
                os.close(stream)
            with contextlib.suppress(BrokenPipeError):
                os.write(reports, b"%d" % pid)
                os.write(reports, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
        for descriptor in (reports, *streams):
            os.close(descriptor)
    os._exit(0)


def _take_environment(env):
    """Other processes read the memory that it started with, so that is written over too."""
    os.environ.clear(), os.environ.update(env), time.tzset()
    with open("/proc/self/stat") as status:
        start, end = map(int, status.read().rpartition(")")[2].split()[47:49])
    block = b"".join(b"%b=%b\0" % pair for pair in os.environb.items())
    assert len(block) < end - start
    ctypes.memmove(start, block.ljust(end - start, b"\0"), end - start)


if __name__ == "__main__":
    from longwatch.supervisor.cli import main
    from longwatch.supervisor.cli.commands.daemon import quick_imports

    with quick_imports():
        for name in sys.argv[1:]:
            importlib.import_module(f"longwatch.supervisor.{name}")
        if state_files := sys.modules.get("longwatch.supervisor.daemon.state_files"):
            state_files.kind_of("")  # This imports every kind of record.
    arguments, env, cwd, streams = _await_order()
    for number, stream in enumerate(streams):
        os.dup2(stream, number), os.close(stream)
    _take_environment(env)
    os.chdir(cwd)
    sys.argv[1:] = arguments
    try:
        main(prog_name="longwatch")
    except SystemExit as ending:  # Taking all those imports apart costs more than a command.
        sys.stdout.flush(), sys.stderr.flush()
        os._exit(ending.code or 0)
