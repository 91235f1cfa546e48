"""`retry` sends a failed message again, once."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.as_an_agent import as_its_agent, statuses


def refusal(session, **body):
    response = session.try_post("retry", **body)
    assert response.status_code == 409, response.text
    return response.json()["detail"]


def asked(session):
    return session.turns("user")[-1]


@pytest.mark.slow
def test_a_message_that_never_began_goes_again_with_all_that_it_had(site):
    site.provider("broken", type="claude", command=["not-installed"]).start()
    session = site.session("broken", id="task")
    assert "no message of session task has failed" in refusal(session)
    upload = site.http.post(f"{session.path}/uploads?name=notes.txt", content=b"kept").json()
    text = "x" * 40_000 + "\ncount 3"  # This is too long to be stored in its turn's own line.
    given = {"author": "Ann", "context": "Background.", "attachments": [upload]}
    failed = session.ask(text, id="first", until={"command": "true", "rounds": 2}, **given)
    assert failed["status"] == "failed"
    assert "not-installed" in site.cli("retry", "task", ok=False).stderr

    site.cli("fork", "task", "copy", "--provider", "quick")
    assert site.cli("retry", "copy").stdout == "1 2 3\n"
    done = site.cli("retry", "task", "--provider", "quick", "--id", "again")
    assert done.stdout == "1 2 3\n" and "passed" in done.stderr
    again = asked(session)
    assert {key: again[key] for key in given} == given
    assert (again["text"], again["retry_of"], again["message_ids"]) == (text, "first", ["again"])
    assert (again["until"]["rounds"], again["until"]["first_message_id"]) == (2, "again")

    replay = json.loads(site.cli("retry", "task", "--id", "again", "--json").stdout)
    assert (replay["text"], replay["replayed"]) == ("1 2 3", True)
    twice = site.cli("retry", "task", "--model", "large", ok=False)
    assert "nothing to retry: the last message was answered" in twice.stderr
    assert session.get()["settings"]["model"] is None
    assert "already retried as again, which was answered" in refusal(session, message_id="first")
    assert "message again was answered" in refusal(session, message_id="again")
    assert session.try_post("retry", message_id="unknown").status_code == 404
    assert len(site.prompts_run(session)) == 1


def test_what_steered_a_turn_goes_with_it_and_many_requests_send_one_message(site):
    site.start()
    session, gate = site.session(), site.root / "gate"
    session.send(f"gate {gate}", id="task")
    session.until_text("before")
    session.post("interrupt")
    session.ask("/model large")

    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda _: session.try_post("retry"), range(4)))
    assert sorted(response.status_code for response in responses) == [202, 409, 409, 409]
    (receipt,) = (response.json() for response in responses if response.is_success)
    assert receipt["retried"] == "task"
    session.until_text("before")
    assert "the last message is still running" in refusal(session)
    session.post("interrupt")
    assert site.cli("retry", session.id, "--timeout", "1", ok=False).returncode == 124

    steered = site.session("claude", settings={"approvals": "allow"})
    steered.send(task := f"run until [ -e {gate} ]; do sleep 0.05; done", id="task")
    steered.until(lambda snapshot: snapshot["events"])
    steered.send("hang", mode="steer", id="aside")
    steered.until(lambda snapshot: snapshot["sent"])
    gate.touch()
    steered.until(lambda snapshot: not snapshot["sent"])
    steered.post("interrupt")
    steered.post("agent", name="quick")
    steered.answer(steered.post("retry")["id"])
    assert asked(steered)["text"] == f"{task}\n\nhang"


@pytest.mark.slow
def test_a_failed_setup_runs_again_and_a_fork_has_its_own(site, git):
    setup = f"test -e {site.root}/mended && echo $PWD > .env"
    site.configure(projects={"app": {"cwd": str(site.work), "worktree": True, "setup": setup}})
    site.start()
    site.cli("ask", "-s", "task", "-p", "app", "sh cat .env", ok=False)
    (site.root / "mended").touch()
    site.cli("fork", "task", "copy", "--at", "1")
    for name in ("task", "copy"):
        assert site.cli("retry", name).stdout.strip() == str(site.state / "worktrees" / name)


def test_an_earlier_failure_must_be_named(site):
    site.start()
    session = site.session()
    session.ask("die 1", id="old")
    session.ask("hello")
    assert "to send the earlier message old again, name it" in refusal(session)
    assert "last words" in site.cli("retry", session.id, "--message", "old", ok=False).stdout


def test_a_check_that_never_passed_starts_again_from_the_first_round(site):
    site.start()
    session, own = site.session(), site.session()
    session.send("hello", id="task", until={"command": "test -e fixed", "rounds": 2})
    site.cli("wait", session.id, ok=False)
    own.ask("hello")
    assert statuses(as_its_agent(own, ("POST", f"{session.path}/retry", {}))) == [403]
    (site.work / "fixed").touch()
    assert "Check 1 of 2, `test -e fixed`, passed" in site.cli("retry", session.id).stderr
    assert (asked(session)["text"], asked(session)["retry_of"]) == ("hello", "task")
    assert "the last message was answered" in refusal(session)
