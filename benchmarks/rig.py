"""A daemon under test, and a client that is light enough not to be what is measured."""

import contextlib
import json
import os
import re
import select
import shutil
import socket
import statistics
import sys
import threading
import time
from pathlib import Path

import psutil

from longwatch.parsers import Done, TextDelta, Usage
from longwatch.store import Layout, Store
from tests.support import model_server
from tests.support.site import Site

PROJECT = Path(__file__).parent.parent


@contextlib.contextmanager
def new_site(**settings):
    with model_server.Server(("127.0.0.1", 0), model_server.Handler) as model:
        threading.Thread(target=model.serve_forever, args=(0.05,), daemon=True).start()
        # A forked daemon would flatter the time and the memory of a boot.
        site = Site(f"http://127.0.0.1:{model.server_port}", starts_cold=True)
        site.agent = site.root / "agent"
        site.agent.write_text(
            f'#!/bin/sh\nexec {sys.executable} -IS {PROJECT}/benchmarks/agent.py "$@"\n'
        )
        site.agent.chmod(0o700)
        loads = {
            f"load-{kind}": {"type": kind, "command": [str(site.agent)]}
            for kind in ("claude", "codex", "acp")
        }
        try:
            yield site.configure(providers=loads, pool={"max_agents": 1010}, **settings)
        finally:
            site.close()
            model.shutdown()


def report(what, ours, beside="", target="", met=None):
    verdict = {None: "", True: "met", False: "**missed**"}[met]
    print(f"| {what} | {ours} | {beside} | {target} | {verdict} |", flush=True)


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def median_time(action, times):
    return statistics.median(timed(action) for _ in range(times))


def cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def megabytes(site):
    return psutil.Process(site.get("/status")["pid"]).memory_info().rss / 1e6


def connect(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    return connection


def request(site, method, path, body=None):
    data = json.dumps(body).encode() if body else b""
    head = f"{method} /v1{path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(data)}\r\n\r\n"
    connection = connect(site.state / "daemon.sock")
    connection.sendall(head.encode() + data)
    return connection


def call(site, method, path, body=None):
    with request(site, method, path, body) as connection:
        head, _, body = connection.recv(1 << 20).partition(b"\r\n\r\n")
        assert head[9:10] == b"2", (head, body)
        # Hanging up before the body would time the daemon's handling of a broken pipe.
        length = re.search(rb"content-length: (\d+)", head)
        if length and (left := int(length[1]) - len(body)):
            connection.recv(left, socket.MSG_WAITALL)


def send(session, text):
    call(session.site, "POST", f"{session.path}/messages", {"text": text})


def peer(site, *arguments):
    command = [sys.executable, "-m", "benchmarks.peers"]
    return site.spawn(*arguments, command=command, cwd=PROJECT, stderr=None)


def subscribe(session):
    connection = request(session.site, "GET", f"{session.path}/events")
    received = b""
    while b":\n\n" not in received:
        received += connection.recv(4096)
    return connection


def read_until(connections, mark=b'"type":"turn"', meanwhile=None):
    """What each connection received and when, up to the mark. Parsing is left for afterwards."""
    poller, waiting = (
        select.epoll(),
        {connection.fileno(): connection for connection in connections},
    )
    received = {fd: [] for fd in waiting}
    for fd in waiting:
        poller.register(fd, select.EPOLLIN)
    if meanwhile:
        threading.Thread(target=meanwhile).start()
    while waiting:
        ready = poller.poll(120)
        assert ready, "the stream has stalled"
        for fd, _ in ready:
            data, pieces = waiting[fd].recv(1 << 18), received[fd]
            assert data, "the stream has ended"
            if mark in (pieces[-1][1][-20:] + data if pieces else data):
                poller.unregister(waiting.pop(fd))
            pieces.append((time.monotonic_ns(), data))
    poller.close()
    return list(received.values())


def delays(streams, skip=0):
    """In milliseconds: the 50th and the 99th percentile, and the longest."""
    found = []
    for pieces in streams:
        own = [
            (at - int(stamp)) / 1e6
            for at, data in pieces
            for line in data.split(b"\n")
            if line.startswith(b'data: {"type":"text_delta"')
            for stamp in json.loads(line[6:])["text"].split()
        ]
        found += own[skip : len(own) - skip]
    cuts = statistics.quantiles(found, n=100)
    return cuts[49], cuts[98], max(found)


def write_history(site, sessions, turns, prefix="old"):
    """Finished sessions, copied from one that the store wrote."""
    site.start()
    model = site.session("load-claude", id="model")
    site.shut_down()
    with Store(
        Layout(site.state), "model", agent_name="load-claude", provider="claude/load-claude"
    ) as store:
        store.apply(TextDelta("first"))
        store.append_user_turn("user", "cli", "Why does test_NUMBER.py fail?")
        for event in (TextDelta("Because of a race in the cache. " * 12), Usage(100, 10), Done()):
            store.apply(event)
    files = {path.name: path.read_bytes() for path in model.directory.glob("*.json*")}
    header, *pair = files["conversation.jsonl"].splitlines(keepends=True)
    stamps = [json.loads(line)["ts"].encode() for line in pair]
    for number in range(sessions):
        lines = [header]
        for serial in range(number * turns, (number + 1) * turns):
            ts = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_700_000_000 + serial)).encode()
            lines.append(
                pair[serial % 2].replace(stamps[serial % 2], ts).replace(b"NUMBER", b"%d" % serial)
            )
        (directory := site.state / f"sessions/{prefix}{number}").mkdir()
        for name, content in (files | {"conversation.jsonl": b"".join(lines)}).items():
            (directory / name).write_bytes(content)
    shutil.rmtree(model.directory)
    os.sync()
