"""A usage limit pauses its provider, and the work goes on by itself."""

import json
import time
from datetime import datetime

import pytest

from longwatch.client import Client
from tests.supervisor.recovery.helpers import CARRY_ON, HOUR, causes, keep_notices, paused
from tests.support.site import eventually


def test_a_limit_pauses_every_session_of_the_provider_and_is_told_once(site):
    notices = keep_notices(site)
    first, second, other = site.start().session(), site.session(), site.session("other")
    reset = site.trouble(HOUR)
    first.send("count 1"), first.send("count 2")
    paused(first), second.send("count 3")

    for snapshot in map(paused, (first, second)):
        assert (snapshot["state"], snapshot["last_status"], snapshot["held"]) == ("queued", None, 0)
        assert datetime.fromisoformat(snapshot["paused"]["until"]).timestamp() == reset
    assert second.turns() == [] and causes(first) == ["usage_limit"]
    assert site.get("/status")["counts"]["failed"] == 0
    reason = first.get()["paused"]["reason"]
    assert reason.startswith("quick is at its usage limit until ")
    for command in ("ls", "status", "providers quick"):
        assert reason in " ".join(site.cli(*command.split()).stdout.split())
    assert "100% of 5 hours" in site.cli("providers", "quick").stdout
    assert site.cli("ls", "--failed").stdout.count(first.id) == 0
    assert Client(config=site.config).get(first.id).paused == reason
    assert other.ask("count 1")["status"] == "answered"

    site.crash_and_start()
    assert paused(second)["paused"]["is_reset"]
    site.trouble(0)
    assert "for 2 sessions" in site.cli("resume").stderr
    assert [s.finished()["last_status"] for s in (first, second)] == ["answered"] * 2
    assert site.prompts_run(first) == ["count 1", "count 2"]
    told = notices(5)
    assert sorted(notice["outcome"] for notice in told) == ["answered"] * 4 + ["paused"]
    assert not site.health("pauses")


def test_at_the_reset_the_oldest_work_tries_alone_and_the_rest_follow(site):
    sessions = [site.start().session(), site.session(), site.session()]
    site.trouble(HOUR)
    for session in sessions:
        session.send("count 1"), paused(session)

    site.post("/resume")  # The limit still holds.
    eventually(lambda: len(causes(sessions[0])) == 2)
    reset = site.trouble(1)
    site.post("/resume")
    for session in sessions:
        assert session.finished()["last_status"] == "answered"
    assert [causes(session) for session in sessions[1:]] == [[None], [None]]
    began = datetime.fromisoformat(sessions[0].turns()[-1]["started_at"]).timestamp()
    assert reset <= began


def test_a_turn_that_had_begun_is_asked_to_carry_on_as_the_same_work(site):
    notices, gate = keep_notices(site), site.work / "gate"
    session = site.start().session()
    asking = site.spawn("ask", "-s", session.id, "--until", "true", "--json", f"gate {gate}")
    session.until_text("before")
    site.trouble(HOUR), gate.touch(), paused(session)
    message = session.turns()[0]["message_ids"][0]
    assert site.get(f"{session.path}/progress", message=message)["status"] == "running"
    assert session.get()["message_id"] == message
    assert "is still running" in site.cli("retry", session.id, ok=False).stderr

    site.trouble(0), site.cli("resume", session.id)
    out, err = (data.decode() for data in asking.communicate())
    assert asking.returncode == 0 and "waiting, because quick is at its usage limit until" in err
    assert json.loads(out)["check"]["outcome"] == "passed"
    prompts = site.prompts_run(session)
    assert len(prompts) == 2 and prompts[1].startswith(CARRY_ON + "a usage limit")
    assert json.loads(out)["text"] == "nothing"  # It has its conversation, and needs no recap.
    assert site.get(f"{session.path}/progress", message=message)["status"] == "answered"
    assert [notice["type"] for notice in notices(2)] == ["paused", "check_ended"]
    replayed = site.cli("ask", "-s", session.id, "--id", message, f"gate {gate}")
    assert replayed.stdout == "nothing\n"
    assert "The agent was asked to carry on (try 2)." in site.cli("show", session.id).stdout


def test_a_message_that_never_ran_is_sent_again_whole(site):
    session, file = site.start().session(), site.work / "notes.txt"
    file.write_text("notes")
    site.trouble(HOUR)
    site.cli("ask", "-s", session.id, "--detach", "--attach", file, "context"), paused(session)
    site.trouble(0), session.post("resume"), session.finished()
    context = session.turns()[-1]["text"]
    assert context.count("notes.txt") >= 1 and "You missed" not in context
    assert site.prompts_run(session) == ["context"]


def test_with_no_known_reset_it_backs_off(site):
    session = site.start().session()
    site.trouble(HOUR, tells=False)
    session.send("count 1")
    waits = []
    for tries in (1, 2, 3):
        eventually(lambda tries=tries: len(causes(session)) == tries)
        pause = paused(session)["paused"]
        waits.append(datetime.fromisoformat(pause["until"]).timestamp() - time.time())
        assert not pause["is_reset"] and "the next try is at" in pause["reason"]
        session.post("resume")
    assert waits[0] <= 5 and waits[1] <= 10 < waits[2] <= 20


def test_paused_work_holds_no_slot_and_counts_against_the_line(site):
    site.configure(pool={"max_agents": 1, "max_waiting": 2}).start().trouble(HOUR)
    first, second, other = site.session(), site.session(), site.session("other")
    first.send("count 1"), paused(first)
    assert other.ask("count 1")["status"] == "answered"
    second.send("count 1"), paused(second)
    assert "pool.max_waiting" in site.session().try_post("messages", text="x").text


def test_a_timeout_or_a_stop_ends_paused_work_for_good(site):
    session = site.start().session()
    site.trouble(HOUR)
    session.send("count 1"), paused(session)
    late = site.cli("ask", "-s", session.id, "--timeout", "1", "count 2", ok=False)
    assert late.returncode == 124 and "usage limit until" in late.stderr
    waited = site.cli("wait", session.id, "--timeout", "0.1", ok=False)
    assert waited.stderr.count("usage limit until") == 1 and "is paused" in waited.stderr

    assert session.post("interrupt")["stopped"]
    assert (session.finished()["last_status"], session.get()["paused"]) == ("interrupted", None)
    site.trouble(0), site.crash_and_start(), site.post("/resume")
    assert session.get()["state"] == "idle" and site.prompts_run(session) == []
    assert site.cli("retry", session.id).stdout == "1\n"


def test_with_no_recovery_the_turn_fails_and_new_work_still_waits(site):
    session = site.start().session(settings={"recover": "none"})
    site.trouble(HOUR)
    failed = site.cli("ask", "-s", session.id, "count 1", ok=False)
    assert "failed: claude has reached a usage limit" in failed.stderr
    assert session.turns()[-1]["resets_at"] and "next_try" not in session.turns()[-1]
    assert session.ask("/model small")["status"] == "answered"
    session.send("count 2")
    assert paused(session) and causes(session) == ["usage_limit", None]


@pytest.mark.parametrize("content", [None, "{"])
def test_a_pause_is_found_again_if_its_file_is_lost(site, content):
    session = site.start().session()
    site.trouble(HOUR)
    session.send("count 1"), paused(session)
    eventually((file := site.state / "pauses.json").exists)
    site.kill()
    file.write_text(content) if content else file.unlink()
    site.start()
    assert paused(session)["paused"]["is_reset"] and causes(session) == ["usage_limit"]


def test_a_fork_of_paused_work_promises_no_try(site):
    session = site.start().session()
    site.trouble(HOUR)
    session.send("count 1"), paused(session)
    fork = session.post("fork", id="copy")
    assert (fork["state"], fork["last_status"]) == ("idle", "failed")
    assert site.cli("fsck").returncode == 0


def test_a_session_that_is_being_checked_does_not_hold_the_trial(site):
    checked, other = site.start().session(), site.session()
    checked.send("count 1", until={"command": "sleep 600"}), checked.send("count 2")
    checked.until(lambda now: now["checking"]), site.trouble(HOUR)
    other.send("count 1"), paused(other)
    assert not checked.get()["paused"]
    site.trouble(0), site.post("/resume")
    assert other.finished()["last_status"] == "answered"


def test_paused_work_is_cancelled_by_the_id_that_its_sender_knows(site):
    session = site.start().session()
    site.trouble(HOUR)
    message = session.send("count 1")
    paused(session)
    assert site.http.delete(f"{session.path}/messages/{message}").json()["status"] == "cancelled"
    assert site.get(f"{session.path}/progress", message=message)["status"] == "interrupted"


def test_a_reset_that_has_moved_is_told_again(site):
    notices, session = keep_notices(site), site.start().session()
    site.trouble(HOUR), session.send("count 1"), notices(1)
    later = site.trouble(5 * HOUR)
    site.post("/resume")
    assert datetime.fromisoformat(notices(2)[1]["until"]).timestamp() == later
    session.post("interrupt")
    assert notices(3)[2]["type"] == "turn_ended" and "excerpt" not in notices(3)[2]
