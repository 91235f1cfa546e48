"""One module and one line of registration are enough for a new agent."""

import sys

import pytest

from tests.support import morse
from tests.support.site import trace
from tests.support.with_morse import WITH_MORSE

pytestmark = pytest.mark.slow

DESCRIPTION = {
    "kind": "edit",
    "subject": "lessons.txt",
    "directory": "/school",
    "diff": "--- /dev/null\n+++ lessons.txt\n@@ -0,0 +1,1 @@\n+zebra\n",
    "risks": ["Dust."],
}


def test_its_turn_is_described_stored_found_and_exported(site):
    site.env["MORSE_NESTED"] = "1"
    site.provider("morse", command=[sys.executable, morse.__file__]).start(WITH_MORSE)
    session = site.session("morse")
    message = session.send("Write it down")
    assert session.approval()["description"] == DESCRIPTION
    site.kill()
    site.start(WITH_MORSE)
    assert [call["description"] for call in trace(session.get(), "tool_use")] == [DESCRIPTION]
    session.decide(session.approval())

    turn = session.answer(message)
    assert (turn["status"], turn["text"]) == ("answered", "Before.\n\nAfter.")
    described = trace(turn, "tool_use", "approval_request")
    assert [event["description"] for event in described] == [DESCRIPTION, DESCRIPTION]
    assert turn["parts"] == [[0, 7], *range(len(turn["events"])), [7, 15]]
    assert trace(turn, "tool_result")[0]["text"] == "nested: False"
    assert session.turns("assistant") == [turn]
    assert [hit["turn_id"] for hit in site.get("/search", q="lessons.txt")["hits"]] == [turn["id"]]
    assert site.get("/search", q="zebra")["hits"] == []

    exported = site.cli("export", session.id).stdout  # This client has never heard of the agent.
    assert exported.index("Before.") < exported.index("**scribble lessons.txt**")
    assert exported.index("**scribble lessons.txt**") < exported.index("After.")
    site.shut_down()
    assert "• scribble lessons.txt\n" in site.cli("show", session.id, command=WITH_MORSE).stdout


def test_what_it_lacks_is_made_up_for_or_refused_by_name(site):
    site.provider("morse", command=[sys.executable, morse.__file__]).start(WITH_MORSE)
    session = site.session("morse")
    assert [session.ask("echo")["text"].strip() for _ in range(2)] == ["echo", "echo"]
    session.kill_agent()
    assert (
        "> echo" in session.ask("echo")["text"]
    )  # It cannot resume, so it is told what it missed.
    refusal = session.try_post("handoff", pid=site.daemon.pid)
    assert refusal.status_code == 400 and "no screen" in refusal.json()["detail"]
