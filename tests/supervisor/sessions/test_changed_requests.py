"""A request whose files have changed is shown again before it is allowed."""

import json

import pytest

from longwatch.store import Layout
from longwatch.store.ledger import Ledger
from longwatch.supervisor.sessions.approvals import Verdict, record
from tests.parsers.edits import tool
from tests.support.site import trace


def writing(site):
    session, path = site.start().session("claude"), site.work / "notes"
    message = session.send(tool("Write", file_path=str(path), content="agent's\n"))
    return session, path, message, session.approval()


def test_it_is_asked_anew_as_often_as_they_change_and_after_a_crash(site):
    session, path, message, first = writing(site)
    path.write_text("mine\n")
    refusal = site.cli("approve", session.id, "--always", ok=False).stderr
    second = session.approval()
    assert "files have changed" in refusal and second["id"] in refusal
    assert "-mine\n+agent's" in second["detail"] and "changed" in second["sections"][-1]["text"]
    site.cli("approve", session.id, first["id"], ok=False)

    site.crash_and_start()
    assert session.get()["approvals"] == [second]
    path.unlink()
    assert session.try_post(f"approvals/{second['id']}", decision="allow").status_code == 409
    session.decide(third := session.approval())
    turn = session.answer(message)
    assert path.read_text() == "agent's\n" and not session.get()["approvals"]
    assert [made["approval_id"] for made in trace(turn, "approval_decision")] == [third["id"]]
    assert len(trace(turn, "approval_closed")) == len(trace(turn, "approval_request")) == 3
    assert not json.loads((session.directory / "meta.json").read_text()).get("grants")


@pytest.mark.slow
def test_a_yes_that_a_crash_kept_from_the_agent_does_not_cover_later_changes(site):
    session, path, message, asked = writing(site)
    site.kill()
    with Ledger(Layout(site.state), session.id, record_raw=False, on_repair=print) as ledger:
        ledger.open()
        record(ledger, asked["id"], Verdict("allow", "someone"))
    path.write_text("mine\n")
    site.start()
    turn = session.answer(message)
    assert path.read_text() == "mine\n" and "while no daemon ran" in turn["text"]
    assert "was denied" in trace(turn, "warning")[-1]["text"]
