"""Accepted messages run once and in order, and clients ride through whatever happens."""

import contextlib
import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest

from tests.support.needs import chiefly
from tests.support.site import counted, eventually


@pytest.mark.slow
def test_a_repeated_id_returns_the_first_ones_status_for_ever(site):
    session, key = site.start().session(), 'T1/C2 "1.5"'
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda _: session.send("once", id=key), range(5)))
    turn = session.answer(key)
    session.answer([session.send("filler") for _ in range(300)][-1])
    session.ask("one more, which moves the settled ones out of the inbox")
    assert len((session.directory / "inbox.jsonl").read_text().splitlines()) < 300
    site.crash_and_start()
    receipt = session.post("messages", id=key, text="different")
    assert receipt == {"id": key, "status": "answered", "turn_id": turn["id"]}
    assert session.status(key) == "answered" and session.get()["state"] == "idle"
    assert site.prompts_run(session).count("once") == 1


def test_messages_that_were_queued_at_a_crash_each_get_a_turn_in_order(site, cli):
    session = site.start().session(cli)
    messages = [session.send(f"say {number}") for number in range(4)]
    site.crash_and_start()
    session.answer(messages[-1])
    assert [turn["text"] for turn in session.turns("assistant")] == ["0", "1", "2", "3"]


@pytest.mark.slow
@pytest.mark.parametrize("arrived", [True, False])
def test_a_message_that_was_being_sent_at_a_crash_runs_once(site, cli, arrived):
    session = site.start().session(cli)
    session.ask("say first")
    pid = session.get()["pid"]
    os.kill(pid, signal.SIGSTOP)  # so that there is no echo yet
    message = session.send("say second")
    (fifo,) = session.directory.glob("runs/*/stdin")
    pipe = os.open(fifo, os.O_RDWR)
    line = os.read(pipe, 4096)
    site.kill()
    if arrived:
        os.write(pipe, line)
    os.close(pipe)
    site.start()
    assert session.answer(message)["text"] == "second" and session.get()["pid"] == pid
    assert any("had not reached" in repair for repair in site.repairs()) != arrived
    assert session.ask("recall")["text"].count("say second") == 1


@pytest.mark.slow
def test_a_line_longer_than_the_pipe_arrives_whole_though_the_daemon_dies(site):
    session, text = site.start().session(), "\x01" * 1_000_000 + "\nlength"  # 6 MB of JSON
    session.ask("first")
    pid = session.get()["pid"]
    os.kill(pid, signal.SIGSTOP)
    message = session.send(text)
    eventually(
        lambda: any(
            process.name() == "cat" for process in psutil.Process(site.daemon.pid).children()
        )
    )
    site.crash_and_start()
    assert session.answer(message)["text"] == str(len(text)) and session.get()["pid"] == pid


@chiefly("claude")
def test_the_stream_resumes_from_any_id_with_no_gap_or_repeat(site, cli):
    session = site.provider(cli, approvals="allow").start().session(cli)
    seen = []
    with contextlib.suppress(httpx2.TransportError), session.events() as events:
        session.send("run echo hi")
        last = session.send("count 60 20")
        for position, event in events:
            seen.append((position, event))
            if " 9" in event.get("text", "") and event["type"] == "text_delta":
                site.kill()
    site.start()

    def rest(after):
        found = []
        with session.events(after) as events:
            for item in events:
                found.append(item)
                if item[1]["type"] == "turn" and item[1]["turn"]["message_ids"] == [last]:
                    return found

    def story(items):
        return "".join(
            e["text"] if e["type"] == "text_delta" else f"<{e['type']}>" for _, e in items
        )

    seen += rest(seen[-1][0])
    told = story(seen).replace("<warning>", "")  # codex does not know the scripted model.
    assert told.endswith(f"<message>{counted(60)}<turn>") and "<tool_result>" in told
    assert len({position for position, _ in seen}) == len(seen)
    for index, (position, _) in enumerate(seen[:-1]):
        assert story(rest(position)) == story(seen[index + 1 :])


def test_a_snapshots_cursor_joins_the_stream_exactly(site):
    session = site.start().session()
    session.send("count 3000 0.2")
    snapshots = [session.until_text("1")]
    while (snapshot := session.get())["partial_text"]:
        snapshots.append(snapshot)
    for snapshot in snapshots[:: len(snapshots) // 10 + 1]:
        text = snapshot["partial_text"]
        with session.events(snapshot["cursor"]) as events:
            while (event := next(events)[1])["type"] != "turn":
                text += event["text"]
        assert text == counted(3000)


@pytest.mark.slow
@chiefly("codex")
def test_ask_and_tail_print_every_character_once_through_crashes(site, cli):
    session = site.start().session(cli)
    tail = site.spawn("tail", session.id)
    tail.stderr.readline()
    asking = site.spawn("ask", "-s", session.id, "count 150 30")
    session.until_text(" 5 ")
    site.crash_and_start()
    site.cli("restart")
    assert asking.communicate()[0].decode() == counted(150) + "\n" and asking.returncode == 0
    assert [tail.stdout.readline().decode() for _ in range(2)] == [
        "> count 150 30\n",
        counted(150) + "\n",
    ]


@pytest.mark.slow
def test_a_client_that_stops_reading_costs_little_and_delays_nobody(site):
    session, daemon = site.start().session(), psutil.Process(site.daemon.pid)
    for _ in range(3):
        session.ask("x" * 1_000_000)
    before = daemon.memory_info().rss
    with contextlib.ExitStack() as stack:
        for _ in range(5):
            stalled = stack.enter_context(socket.socket(socket.AF_UNIX))
            stalled.connect(str(site.state / "daemon.sock"))
            stalled.sendall(f"GET /v1{session.path}/events HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        with session.events() as events:
            for _ in range(25):  # 75 MB of events for each client
                session.send("x" * 1_000_000)
                assert next(event for _, event in events if event["type"] == "turn")
        assert daemon.memory_info().rss - before < 80_000_000
        started = time.monotonic()
        site.shut_down()
        assert time.monotonic() - started < 5


def test_sessions_that_nobody_uses_hold_no_descriptors(site):
    daemon = psutil.Process(site.configure(pool={"idle_timeout": "1ms"}).start().daemon.pid)
    site.get("/usage")  # or else the index would be opened part of the way through
    before = daemon.num_fds()
    for _ in range(10):
        site.session().ask("hi")
    eventually(lambda: not list(site.state.glob("sessions/*/unfinished")))
    eventually(lambda: daemon.num_fds() <= before)
    assert json.loads(site.cli("status", "--json").stdout)["counts"]["agents"] == 0
