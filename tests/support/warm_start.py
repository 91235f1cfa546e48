"""Starts daemons by forking a process that has imported them already.

Importing is most of the cost of a short test. What is forked is a real daemon with a process, an
environment and an exit status of its own, so it can be killed and restarted as any other.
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

LANG = "C.UTF-8"
ROOM_BYTES = 64 * 1024
PRELOADED = ("daemon.lifecycle",)
FOR_FEATURES = {
    "slack": "slack.connector",
    "notify": "automation.notifications.notifier",
}


def is_possible(env):
    """Python and the loader read some variables before any of our code runs."""
    is_read_early = any(name.startswith(("PYTHON", "LD_", "LC_", "MALLOC_")) for name in env)
    return sys.platform == "linux" and env.get("LANG") == LANG and not is_read_early


class ForkedDaemon:
    """It offers what the tests use of `subprocess.Popen`."""

    def __init__(self, config, env, cwd, log):
        self._reports, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        modules = (*PRELOADED, *(FOR_FEATURES[key] for key in FOR_FEATURES if config.get(key)))
        with theirs:
            order = json.dumps([env, str(cwd)], default=str).encode()
            socket.send_fds(_template(modules), [order], [theirs.fileno(), log.fileno()])
        self.pid, self.returncode = int(self._reports.recv(20)), None

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._reports, select.POLLIN)
            if not poller.poll(timeout and 1000 * timeout):
                raise subprocess.TimeoutExpired("longwatch serve", timeout)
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
            file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
        )
    return ours


def _await_order():
    """This returns only in a new daemon's process. Its parent stays to report its exit status."""
    orders = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while (received := socket.recv_fds(orders, 1 << 20, 2))[0]:
        order, (reports, log), *_ = received
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            orders.close()
            if not (pid := os.fork()):
                os.close(reports)
                return *json.loads(order), log
            with contextlib.suppress(BrokenPipeError):
                os.write(reports, b"%d" % pid)
                os.write(reports, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
        os.close(reports), os.close(log)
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
    env, cwd, log = _await_order()
    os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    os.dup2(log, 1), os.dup2(log, 2), os.close(log)
    _take_environment(env)
    os.chdir(cwd)
    main(["serve"], prog_name="longwatch")
