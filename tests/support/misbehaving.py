"""One agent or client misbehaves while a bystander works. Tests and benchmarks both run these."""

import contextlib
import socket
import threading
import time
from dataclasses import dataclass, field

import psutil

from tests.support.site import eventually


@dataclass
class Cost:
    """What the bystander and the daemon paid, in seconds and megabytes."""

    delays: list = field(default_factory=list)  # of each of the bystander's whole turns
    peak_growth: float = 0.0
    before: float = 0.0


def megabytes(site):
    return psutil.Process(site.daemon.pid).memory_info().rss / 1e6


def cpu_seconds(site):
    return sum(psutil.Process(site.daemon.pid).cpu_times()[:2])


@contextlib.contextmanager
def bystander(site):
    """Another session takes one short turn after another meanwhile."""
    session, cost, done = site.session(), Cost(), threading.Event()
    session.ask("warm")
    cost.before, failures = megabytes(site), []

    def take_turns():
        try:
            while not cost.delays or not done.wait(0.05):
                started = time.monotonic()
                with session.events() as events:
                    session.send("hi")
                    turn = next(event["turn"] for _, event in events if event["type"] == "turn")
                cost.delays.append(time.monotonic() - started)
                assert turn["status"] == "answered"
        except BaseException as error:
            failures.append(error)

    def watch_memory():
        while not done.wait(0.01):
            cost.peak_growth = max(cost.peak_growth, megabytes(site) - cost.before)

    threads = [threading.Thread(target=work) for work in (take_turns, watch_memory)]
    for thread in threads:
        thread.start()
    try:
        yield cost
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert not failures, failures


def run_to_its_end(session, prompt):
    """The session's snapshot afterwards. The turn itself may be too large to fetch."""
    message = session.send(prompt)
    eventually(lambda: session.status(message) not in ("queued", "running"))
    return session.get()


def timed_stop(session):
    started = time.monotonic()
    assert session.post("interrupt")["stopped"]
    return time.monotonic() - started


@contextlib.contextmanager
def stalled_readers(session, route, count):
    """Clients that ask, and read nothing."""
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(count)]
        for reader in readers:
            reader.connect(str(session.site.state / "daemon.sock"))
            reader.sendall(f"GET /v1{session.path}{route} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        yield readers


def wait_until_stalled(readers):
    for reader in readers:
        eventually(lambda reader=reader: len(reader.recv(50_000, socket.MSG_PEEK)) > 4000)
