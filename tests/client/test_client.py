"""`longwatch.client`, as a user's program sees it."""

import errno
import json
import re
import socket
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from longwatch import client as api
from longwatch.client import Answer, Approval, Check, Client, Message, Text, Until
from longwatch.supervisor.client.transport import Transport
from tests.support.checks import THIRD_TIME
from tests.support.site import PATIENCE, Session

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def client(site):
    """It may start no daemon, since that would get the environment of the tests."""
    return Client(site.start().config, start_daemon=False)


def run_python(site, program):
    process = site.spawn("-c", program, command=[sys.executable])
    out, err = (data.decode() for data in process.communicate(timeout=PATIENCE))
    assert process.returncode == 0, err
    return out


def test_the_example_in_the_manual_runs_and_starts_its_daemon(site):
    page = (DOCS / "python-api.md").read_text()
    example = next(re.finditer(r"```python\n(.*?)```", page, re.DOTALL))[1]
    (make := site.bin / "make").write_text("#!/bin/sh\ntest -e once || { touch once; false; }\n")
    make.chmod(0o755)
    out = run_python(site, example)
    assert "check 1: failed" in out and "check 2: passed" in out and out.endswith("answered\n")


def test_neither_the_client_nor_a_command_loads_the_daemon(site):
    program = "import sys, longwatch.{}; print(*sys.modules)"
    for module, unwanted in (("client", "click"), ("supervisor.cli", "longwatch.client")):
        loaded = run_python(site, program.format(module)).split()
        assert {"trio", "msgspec", "longwatch.store", unwanted}.isdisjoint(loaded)


def test_help_loads_neither_the_daemon_nor_an_http_client(site):
    program = (
        "import sys; from longwatch.supervisor.cli import main;"
        "main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    printed = set(run_python(site, program).split())
    assert {"fsck", "click"} <= printed and printed.isdisjoint({"trio", "msgspec", "http.client"})


@pytest.mark.slow
def test_a_stream_is_whole_through_a_kill_and_afterwards(site, client):
    session = client.create("s", cwd=site.work, model="small", env={"OWN": "mine"})
    assert (session.provider, site.get("/sessions/s")["settings"]["model"]) == ("quick", "small")
    assert client.result(client.send(session, "env OWN")).text == "mine"
    assert next(client.stream(client.send("s", "tools 1"))).kind == "read"
    message = client.send("s", "gate go", id="m", until=Until(THIRD_TIME, rounds=3))
    client.send("s", "not ours")
    stream = client.stream(message, timeout=PATIENCE)
    assert next(stream) == Text("before")
    site.crash_and_start()
    (site.work / "go").touch()
    for events in ([Text("before"), *stream], [*client.stream(Message("s", "m"))]):
        answers = [event.text for event in events if isinstance(event, Answer)]
        assert len(answers) == 3 and answers[0] == "before after"
        assert "".join(e.text for e in events if isinstance(e, Text)) == "".join(answers)
        assert [(e.round, e.outcome, e.output) for e in events if isinstance(e, Check)] == [
            (1, "failed", "run 1"),
            (2, "failed", "run 2"),
            (3, "passed", "run 3"),
        ]
    other = client.send("s", "other", id="m")
    assert other == Message("s", "m", replayed=True, text_differs=True)
    assert "another text" in client.result(other).error and not client.result(other).ok
    assert client.result(message).ok
    failed = client.result(client.send("s", "x", until=Until("exit 4", rounds=1)))
    assert (failed.ok, failed.answer.status, failed.check.exit_code) == (False, "answered", 4)


@pytest.mark.slow
def test_requests_are_decided_and_all_sessions_are_followed(site, client):
    name, events = client.create(cwd=site.work).id, client.events(timeout=PATIENCE)
    message = client.send(name, 'use Bash {"command": "make"}')
    for wait in (
        lambda: client.result(message, no_input=True),
        lambda: client.wait(name, no_input=True),
    ):
        with pytest.raises(api.PersonNeededError):
            wait()
    (approval,) = client.approvals(name)
    assert (approval.kind, approval.subject) == ("run", "make")
    site.crash_and_start()
    client.deny(approval, "not today")
    assert client.result(message).text == '"deny"'
    waiting, ended = next(events), next(events)
    assert (waiting.approval_id, ended.status, ended.final) == (approval.id, "answered", True)
    assert next(client.events(waiting.id)) == ended

    question = {"question": "Which?", "options": [{"label": "Red"}, {"label": "Blue"}]}
    asked = f"use AskUserQuestion {json.dumps({'questions': [question]})}"
    for text, expected in ((asked, {"Which?": "Blue"}), ('use Bash {"command": "ls"}', "allow")):
        for event in client.stream(client.send(name, text), timeout=PATIENCE):
            if isinstance(event, Approval):
                client.answer(event, "Blue") if event.questions else client.approve(event)
        assert json.loads(event.text) == expected


def test_time_limits_stop_nothing_and_cancel_takes_only_its_own(site, client):
    busy, idle = (client.create(cwd=site.work).id for _ in range(2))
    running, queued, last = (client.send(busy, "gate never") for _ in range(3))
    with pytest.raises(api.TimedOutError):
        client.result(running, timeout=0.3)
    with pytest.raises(api.TimedOutError, match="the time limit"):
        client.wait(busy, idle, timeout=0)
    assert [session.id for session in client.wait(busy, idle, any=True)] == [idle]
    Session(site, busy).until_text("before")
    assert client.cancel(queued) and not client.cancel(queued)
    assert (client.result(queued).status, client.get(busy).state) == ("cancelled", "running")
    assert client.stop(busy, all=True)
    assert [client.result(m).status for m in (running, last)] == ["interrupted", "cancelled"]


def test_a_request_whose_answer_is_lost_has_its_effect_once(site, client, monkeypatch):
    post, seen = Transport.post, set()

    def losing_the_first_answer(self, path, **fields):
        answer = post(self, path, **fields)
        if path not in seen:
            seen.add(path)
            raise api.DisconnectedError("lost")
        return answer

    monkeypatch.setattr(Transport, "post", losing_the_first_answer)
    name = client.create(cwd=site.work).id
    message = client.send(name, 'use Bash {"command": "make"}')
    client.approve(next(e for e in client.stream(message) if isinstance(e, Approval)))
    assert client.wait(name)[0].last_status == "answered" and not message.replayed
    assert len(seen) == 4 and len(site.get("/sessions")["sessions"]) == 1
    assert len(site.prompts_run(Session(site, name))) == 1


def test_errors_say_what_is_wrong(site, monkeypatch):
    client = Client(site.config, start_daemon=False)
    with pytest.raises(api.DisconnectedError, match="no daemon is running"):
        client.get("s")
    site.start()
    assert client.create("s", cwd=site.work) == client.create("s", exist_ok=True)
    for call, code in ((client.create, "conflict"), (lambda _: client.get("t"), "not_found")):
        with pytest.raises(api.ApiError) as raised:
            call("s")
        assert raised.value.code == code
    with pytest.raises(TypeError, match="a Session or its id"):
        client.get(Message("s", "m"))
    for number, cause in ((errno.EPERM, "a sandbox"), (errno.EACCES, "another user")):
        with monkeypatch.context() as patch, pytest.raises(api.LongwatchError, match=cause):
            patch.setattr(socket.socket, "connect", Mock(side_effect=OSError(number, "refused")))
            client.get("s")


def test_a_sessions_variable_never_reaches_a_daemon_that_the_client_starts_later(site):
    program = f"""
import os, psutil
from longwatch.client import Client
client = Client()
client.create("first", cwd={str(site.work)!r})
os.environ["OWN"] = "mine"
client.create("second", cwd={str(site.work)!r}, env={{"OWN": "mine"}})
(daemon,) = psutil.Process().children()
daemon.kill(), daemon.wait()
client.result(client.send("first", "hello"))
(daemon,) = psutil.Process().children()
print("OWN" in daemon.environ())
"""
    assert run_python(site, program) == "False\n"
