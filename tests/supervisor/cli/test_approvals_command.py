"""`approvals` gathers the requests of all sessions, and `approve` can keep a pattern."""

import json
from urllib.parse import unquote

import pytest
from click.testing import CliRunner

from longwatch.parsers import Description
from longwatch.store import TurnEvent
from longwatch.supervisor.cli import main
from longwatch.supervisor.cli.commands import approvals
from longwatch.supervisor.cli.connection import Client
from longwatch.supervisor.cli.conversation.decisions import Dialogue
from longwatch.supervisor.client.transport import ApiError
from longwatch.supervisor.errors import BadRequestError, MissingError
from longwatch.supervisor.service.history.turn_views import shown_approval
from tests.support.terminal import CTRL_D, Terminal


def request(command, at="2026-01-01T00:00:00Z", **about):
    description = {"kind": "run", "subject": command, **about}
    fields = {"id": "may", "at": at, "tool_name": "Bash", "detail": command, "questions": []}
    asked = TurnEvent(type="approval_request", description=Description(**description))
    return fields | {"description": description, "pattern": shown_approval(asked).pattern}


@pytest.fixture
def daemon(monkeypatch):
    """A stand-in for a control host. It gives `pages` of sessions, and each one's `snapshots`."""

    class Daemon:
        def __init__(self):
            self.pages, self.snapshots, self.posts = {}, {}, []

        def get(self, path, **query):
            if path == "/v1/sessions":
                assert (query["state"], query["all_hosts"]) == ("waiting", True)
                return self.pages[query["after"]]
            if isinstance(snapshot := self.snapshots[unquote(path.rpartition("/")[2])], ApiError):
                raise snapshot
            return {"approvals": snapshot}

    fake = Daemon()
    monkeypatch.setattr(approvals, "ensure_daemon", lambda _: None)
    monkeypatch.setattr(Client, "get", fake.get)
    monkeypatch.setattr(Client, "post", lambda _, path, **body: fake.posts.append(body))
    monkeypatch.setattr(Client, "resolve_at_work", lambda _, name: name)
    return fake


def run(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


def test_all_hosts_are_listed_oldest_first_and_the_silent_ones_are_named(daemon):
    first = [{"id": "here"}, {"id": "removed"}, {"id": "pi:lost"}]
    daemon.pages = {
        None: {"sessions": first, "next": "2", "silent": {"laptop": "it is offline"}},
        "2": {"sessions": [{"id": "box:there"}], "next": None},
    }
    daemon.snapshots = {
        "here": [request("make", at="2026-01-02T00:00:00Z")],
        "box:there": [request("pytest")],
        "removed": ApiError(404, {"code": MissingError.code}),
        "pi:lost": ApiError(502, {"detail": "pi went away"}),
    }
    listed = run("approvals", "--json")
    assert [one["session"] for one in json.loads(listed.stdout)] == ["box:there", "here"]
    assert listed.stderr.splitlines() == [
        "warning: nothing new is known of laptop: it is offline",
        "warning: nothing new is known of pi:lost: pi went away",
    ]
    assert "    pytest\nRun `longwatch approve box:there may`" in run("approvals").stdout
    daemon.pages = {None: {"sessions": [], "next": None}}
    assert (run("approvals").stderr, run("approvals", "--json").stdout) == (
        "nothing waits\n",
        "[]\n",
    )


def test_approve_sends_a_pattern_only_if_it_is_sound_and_for_a_command(daemon):
    daemon.snapshots = {"s": [request("pytest -q")], "edit": [request("a", kind="edit")]}
    for *words, problem in (
        ("s", "--keep", "a && b", "the words of one command"),
        ("s", "--keep", "", "a program's whole name"),
        ("s", "--keep", "pytest *", "--always", "give --always"),
        ("edit", "--keep", "pytest *", "--keep is for commands"),
    ):
        refused = run("approve", *words)
        assert refused.exit_code and problem in refused.stderr and not daemon.posts
    assert 'keeps allowing "pytest *"' in run("approve", "s", "--keep", "pytest *").stderr
    run("approve", "s")
    sent = [(body["decision"], body.get("pattern")) for body in daemon.posts]
    assert sent == [("allow", "pytest *"), ("allow", None)]


def test_the_key_keeps_only_the_pattern_that_the_prompt_shows():
    dialogue = Dialogue(request("/bin/bash -lc 'pytest -q'"))
    assert '[k]eep allowing "pytest *"' in dialogue.prompt
    assert dialogue.take("k\n") == {"decision": "allow", "pattern": "pytest *"}
    with pytest.raises(BadRequestError, match="not y, a, k or n"):
        dialogue.take("keep going")
    for other in (request("rm a"), request("ls", leaves_sandbox=True), request("a", kind="edit")):
        assert "[k]" not in Dialogue(other).prompt
        with pytest.raises(BadRequestError, match="not y, a or n"):
            Dialogue(other).take("k")


@pytest.mark.slow
def test_a_terminal_steps_through_them_and_passes_over_what_is_decided_elsewhere(site):
    def asking(name):
        session = site.session(id=name)
        message = session.send(f'use Bash {{"command": "make {name}"}}')
        return session, message, session.approval()

    site.start()
    allowed, elsewhere, skipped = map(asking, ("allowed", "elsewhere", "skipped"))
    terminal = Terminal(site, "approvals").sees("session allowed asked").sees("Allow?")
    elsewhere[0].decide(elsewhere[2], "deny")
    late = asking("late")
    terminal.type("y\r").sees("    make skipped").sees("Allow?", 2)
    terminal.type("\r").sees("    make late").sees("Allow?", 3)
    assert terminal.type(CTRL_D).sees("left waiting: 2 requests").exit_status() == 0
    assert "elsewhere" not in terminal.screen
    assert allowed[0].answer(allowed[1])["text"] == '"allow"'
    assert [session.get()["state"] for session, _, _ in (skipped, late)] == ["waiting"] * 2
