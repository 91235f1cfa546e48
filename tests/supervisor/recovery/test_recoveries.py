"""What is recovered from, what is not, and when longwatch gives up."""

import json

import pytest

from longwatch.store import ConversationTurn, recoveries
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.records import utc_now
from tests.supervisor.recovery.helpers import CARRY_ON, HOUR, causes, paused
from tests.support.site import eventually

ALL = {"recover": "all"}


def test_an_outage_is_waited_out_and_holds_up_no_other_session(site):
    session = site.start().session()
    site.trouble(HOUR, "server_error")
    session.send("count 1"), session.send("count 2")
    assert paused(session)["paused"]["cause"] == "outage"
    site.trouble(0)
    assert site.session().ask("count 1")["status"] == "answered"
    assert session.finished()["last_status"] == "answered"
    assert site.prompts_run(session) == ["count 1", "count 2"]


def test_a_death_is_recovered_from_only_on_request(site):
    session = site.start().session()
    session.ask("die 1")
    assert (session.finished()["last_status"], causes(session)) == ("interrupted", ["death"])

    site.cli("set", session.id, "--recover", "all")
    answer = site.cli("ask", "-s", session.id, "--json", "die 2")
    assert "> die 2" in json.loads(answer.stdout)["text"]  # The CLI may have lost it.
    assert site.prompts_run(session)[-1].startswith(CARRY_ON + "the end of the agent's process")
    assert site.prompts_run(session).count("die 2") == 1


def test_a_stall_is_recovered_from(site):
    session = site.provider("quick", stall_timeout="0.5s").start().session(settings=ALL)
    session.send("gate never"), session.finished()
    assert causes(session) == ["stall", None]


@pytest.mark.parametrize("end", ["shutdown", "power cut"])
def test_work_goes_on_after_a_reboot(site, end):
    session = site.start().session(settings=ALL)
    session.send("gate never", until={"command": "true"}), session.send("count 2")
    session.until_text("before")
    site.shut_down() if end == "shutdown" else site.end_processes()
    site.start()
    assert session.finished()["last_status"] == "answered"
    assert causes(session) == ["death", None, None]
    assert [turn["check"]["outcome"] for turn in session.turns() if "check" in turn] == ["passed"]


def test_a_stop_a_failure_and_a_budget_are_never_recovered_from(site):
    session = site.configure(limits={"turn_time": "1s"}).start().session(settings=ALL)
    stopped = session.send("gate never")
    session.until_text("before"), session.post("interrupt")
    for turn in (session.answer(stopped), session.ask("fail"), session.ask("gate never")):
        assert turn["error_cause"] == "other" and "next_try" not in turn


def test_a_persons_stop_overrules_the_watchdogs(site):
    session = site.provider("quick", stall_timeout="0.3s").start().session(settings=ALL)
    session.send("deaf")
    session.until(lambda now: any(event["type"] == "stop" for event in now["events"]))
    session.post("interrupt")
    assert session.finished()["last_error"] == "stopped by api"
    assert site.prompts_run(session) == ["deaf"]


def tries_until_it_gives_up(cause, text):
    message, waits = Message(id="m", at=utc_now(), agent="a", text="go"), []
    while True:
        turn = ConversationTurn(
            id=str(len(waits)),
            ts=utc_now(),
            role="assistant",
            text=text,
            error="no",
            error_cause=cause,
        )
        recoveries.plan(turn, [message], recoveries.COVERED["all"])
        if not (planned := turn.next_try):
            return waits, turn.error
        assert planned.of == ("m",)
        waits.append(planned.not_before and (planned.not_before - turn.ts).total_seconds())
        message = Message(id=planned.message_id, at=turn.ts, agent="a", text="", recovery=planned)


@pytest.mark.parametrize(
    ("cause", "text", "tries", "why"),
    [
        ("outage", "", 59, "60 tries in a row got nothing from the model"),
        ("usage_limit", "", 59, "60 tries in a row got nothing from the model"),
        ("death", "", 4, "5 tries in a row got nothing from the model"),
        ("stall", "some", 20, "the agent has died or stalled 21 times in this work"),
        ("outage", "some", 200, "this work was cut off 201 times"),
    ],
)
def test_every_loop_gives_up_and_says_why(cause, text, tries, why):
    waits, error = tries_until_it_gives_up(cause, text)
    assert (len(waits), error) == (tries, f"longwatch gave up, since {why}: no")
    if (cause, text) == ("outage", ""):
        assert waits[:3] == [2, 4, 8] and max(waits) == 300


def test_retry_failed_takes_the_oldest_first_and_leaves_what_a_person_stopped(site):
    late, early, stopped, fine = [
        site.start().session(id="a"),
        *(site.session(id=k) for k in "bcd"),
    ]
    early.ask("die 1"), late.ask("fail"), fine.ask("count 1")
    stopped.send("gate never"), stopped.until_text("before"), stopped.post("interrupt")

    trial = site.cli("retry", "--failed", "--dry-run")
    assert trial.stdout == "b\na\n" and "session c is left out" in trial.stderr
    assert len(site.prompts_run(early)) == 1
    assert site.cli("retry", "--failed").stdout == "b\na\n"
    eventually(lambda: site.prompts_run(late) == ["fail"] * 2)
    assert "give a SESSION" in site.cli("retry", ok=False).stderr


def test_an_outage_that_a_stopped_agent_reports_as_it_ends_is_not_recovered_from(site):
    session = site.start().session()
    site.trouble(HOUR, "server_error"), session.send("linger")
    eventually((site.work / "lingering").exists)
    assert session.post("interrupt")["stopped"]
    assert (session.get()["state"], causes(session)) == ("idle", ["outage"])


def test_undo_takes_back_all_the_tries_of_a_message(site, git):
    session = site.start().session(worktree=True, settings=ALL)
    session.send("task 4 100"), session.until_text("step 3"), session.kill_agent()
    assert session.finished()["last_status"] == "answered"
    assert "before turn 1" in session.post("undo")["summary"]
    assert session.get()["changes"]["files"] == 0
