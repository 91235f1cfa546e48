"""What goes wrong in the middle of an operation.

For that time the daemon's `git` is a gate, which reports each call and waits to be let through.
So trouble can strike between any two calls, with no knowledge of the daemon's code.
"""

import contextlib
import errno
import os
import select
from concurrent.futures import ThreadPoolExecutor

import httpx2

from tests.support.site import eventually, is_alive

GATE = """#!/bin/sh
printf '%s\\0' "$$ $*" >{calls}
read answer <{answers}
[ "$answer" = go ] || {{ echo "fatal: Cannot allocate memory" >&2; exit 128; }}
exec {git} "$@"
"""
KINDS = ("kill", "full state disk", "full repository disk", "failing git", "user")
# A call with one of these words changes a ref or a checkout, so trouble prefers its neighbourhood.
WRITING = {"merge", "-u", "update-ref", "commit", "commit-tree", "checkout", "checkout-index"}
WRITING |= {"reset", "push", "branch", "bundle", "add", "remove"}
PAGE = 4096


class Gate:
    def __init__(self, world):
        self._world, root = world, world.site.root
        pipes = {name: root / f"gate-{name}" for name in ("calls", "answers")}
        for pipe in pipes.values():
            pipe.unlink(missing_ok=True), os.mkfifo(pipe)
        self._calls, self._answers = (os.open(pipe, os.O_RDWR) for pipe in pipes.values())
        (root / "gate").write_text(GATE.format(git=world.real_git, **pipes))
        (root / "gate").chmod(0o755)
        world.give_the_daemon(root / "gate")

    def calls(self, until):
        """Yields the process id and the words of each call. Each must be answered."""
        pending = b""
        while not until():
            if select.select([self._calls], [], [], 0.01)[0]:
                *whole, pending = (pending + os.read(self._calls, 65536)).split(b"\0")
                for call in whole:
                    pid, *words = call.decode(errors="replace").split()
                    yield int(pid), words

    def answer(self, word="go"):
        os.write(self._answers, f"{word}\n".encode())

    def open(self):
        self._world.give_the_daemon(self._world.real_git)
        self.answer("\n".join(["go"] * 20))  # Some calls may have found the gate just before.

    def close(self):
        os.close(self._calls), os.close(self._answers)


def _fill(point, pages_left):
    with (point / "filler").open("wb") as file:
        while True:
            facts = os.statvfs(point)
            size = facts.f_bavail * facts.f_frsize - pages_left * PAGE
            try:
                return os.posix_fallocate(file.fileno(), 0, size)
            except OSError as error:  # The daemon may have taken some of the room meanwhile.
                if error.errno != errno.ENOSPC:
                    raise


def run(world, action, kind, random, interfere):
    """Runs `action` and strikes once. It returns the result, and whether the trouble came.

    Afterwards the disks have room, git works and a daemon runs.
    """
    gate, has_struck, was_writing, result = Gate(world), False, False, None
    hazard = random.choice([0.1, 0.2, 0.4])
    with ThreadPoolExecutor(1) as thread, contextlib.closing(gate):
        running = thread.submit(action)
        try:
            for pid, words in gate.calls(until=running.done):
                is_writing = bool(WRITING.intersection(words))
                chance = hazard if is_writing or was_writing else 0.005
                if kind == "failing git" and (has_struck or random.random() < 0.2):
                    if not has_struck:
                        world.note(kind, _shown(words))
                    has_struck = True
                    gate.answer("fail")
                    continue
                was_writing = is_writing
                if has_struck or kind == "failing git" or random.random() > chance:
                    gate.answer()
                    continue
                has_struck = True
                world.note(kind if kind != "user" else "pause", f"before git {_shown(words)}")
                if kind == "user":
                    interfere()
                elif kind == "kill":
                    world.site.kill()
                else:
                    _fill(world.disks[kind.split()[1]], random.choice([0, 0, 1, 3, 8, 20]))
                gate.open()
                if kind == "kill":
                    eventually(lambda pid=pid: not is_alive(pid), "the orphaned git")
        finally:
            gate.open()
        with contextlib.suppress(httpx2.TransportError):
            result = running.result()
    for point in world.disks.values():
        (point / "filler").unlink(missing_ok=True)
    if world.site.daemon.poll() is not None:
        world.require(kind == "kill", f"the daemon died of a {kind}")
        if interfere and random.random() < 0.5:
            interfere()
        world.start()
    return result, has_struck


def _shown(words):
    while words and words[0] in ("-C", "-c"):
        words = words[2:]
    return " ".join(word[:24] for word in words[:5])
