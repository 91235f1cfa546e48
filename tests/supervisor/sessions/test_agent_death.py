"""Agents that die, cannot start, or misbehave."""

import json
import os
import shutil
import signal

import psutil
import pytest

from tests.support.site import eventually, is_alive

# One child in a session of its own whose parent is gone, and one that the tool waits for.
LEAVE_CHILDREN = "run (setsid nohup sleep 901 >/dev/null 2>&1 &); sleep 902"


def sleepers(site):
    return [pid for pid, argv in site.commands().items() if argv[:1] == ["sleep"]]


def test_the_partial_turn_is_kept_with_the_exit_status_and_stderr(site):
    session = site.start().session()
    turn = session.ask("die 7")
    assert (turn["text"], turn["status"], turn["truncated"]) == ("last words", "interrupted", True)
    assert turn["error"] == "the agent exited with status 7: out of cheese"
    assert session.ask("next")["status"] == "answered"
    assert site.prompts_run(session) == ["die 7", "next"]


@pytest.mark.slow
def test_the_next_message_resumes_and_says_once_what_was_cut_off(site, cli, model_server_log):
    session = site.start().session(cli)
    session.ask("say first")
    message = session.send("count 1000 30")
    session.until_text("1 2 3 4")
    session.kill_agent()
    assert "SIGKILL" in session.answer(message)["error"]

    session.ask("say second")
    recalled = json.loads(session.ask("recall")["text"])
    assert recalled[:2] == ["user: say first", "assistant: first"]
    told = json.dumps(model_server_log()[-1])
    assert told.count("> 1 2 3 4") == 1 and "cut off here" in told and "> say first" not in told


@pytest.mark.slow
def test_a_conversation_that_the_cli_lost_is_seeded_from_our_transcript(
    site, cli, model_server_log
):
    session = site.start().session(cli)
    session.ask("say the code is 4711")
    site.shut_down()
    shutil.rmtree(site.home / (".claude/projects" if cli == "claude" else ".codex/sessions"))
    for database in site.home.glob(".codex/*.sqlite*"):
        database.unlink()
    site.start()
    assert session.ask("say on we go")["text"] == "on we go"
    assert "> the code is 4711" in json.dumps(model_server_log()[-1])
    (notice,) = session.turns("system")
    assert "no longer has conversation" in notice["text"]
    assert any("no longer has" in repair for repair in site.repairs())


@pytest.mark.slow
def test_failing_starts_back_off_and_end_in_a_visible_error(site, cli):
    site.provider(cli, extra_args=["--no-such-flag"]).start()
    broken, healthy = site.session(cli), site.session()
    turn = broken.ask("say hi")
    assert turn["status"] == "failed" and "--no-such-flag" in turn["error"]
    assert (turn["agent"], turn["provider"]) == (cli, f"{cli}/{cli}")
    assert len(site.logs("agent started")) == 3 and broken.get()["state"] == "idle"
    assert healthy.ask("hi")["status"] == "answered"


@pytest.mark.slow
def test_an_agent_that_never_responds_is_given_up_on(site):
    site.provider("quick", command=["sh", "-c", "sleep 600"], start_timeout="100ms").start()
    assert "did not respond within 0.1s" in site.session().ask("hi")["error"]
    assert not sleepers(site)


def test_a_missing_binary_or_directory_is_named(site):
    site.provider("claude", command=["no-such-cli"]).start()
    assert "no-such-cli is not found" in site.session("claude").ask("hi")["error"]
    (gone := site.work / "gone").mkdir()
    session = site.session(cwd=str(gone))
    gone.rmdir()
    assert f"{gone} does not exist" in session.ask("hi")["error"]
    assert [turn["text"] for turn in session.turns("user")] == ["hi"]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["killed", "killed with no daemon", "removed", "shutdown"])
def test_an_ended_agent_leaves_no_descendants(site, cli, ending):
    session = site.provider(cli, approvals="allow").start().session(cli)
    session.send(LEAVE_CHILDREN)
    eventually(lambda: len(sleepers(site)) == 2)
    pid = session.get()["pid"]
    if ending == "killed":
        session.kill_agent()
        session.until(lambda snapshot: snapshot["state"] == "idle")
    elif ending == "killed with no daemon":
        site.kill()
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not is_alive(pid))
        assert sleepers(site)
        site.start()
    elif ending == "removed":
        site.cli("rm", session.id)
        assert not session.directory.exists()
    else:
        site.shut_down()
    assert {process.pid for process in site.processes()} <= {site.daemon.pid}


@pytest.mark.slow
def test_banners_unknown_types_and_bad_bytes_are_skipped_and_mirrored(site):
    noise = b'Welcome!\n{"type":"novel"}\n\xff\xfe\n[1]\n'
    session = site.configure(record_raw=True).start().session()
    assert session.ask(f"raw {noise.hex()}")["text"] == "ok"
    site.crash_and_start()
    session.ask("more")
    raw = [json.loads(line) for line in (session.directory / "raw.jsonl").read_text().splitlines()]
    lines = [record["line"] for record in raw[1:]]
    assert [lines.count(line) for line in ("Welcome!", '{"type":"novel"}', r"\xff\xfe")] == [1] * 3


def test_a_huge_line_passes_and_one_over_the_cap_fails_only_its_turn(site):
    session = site.start().session()
    assert session.ask("huge 20")["status"] == "answered"
    turn = session.ask("huge 65")
    assert (turn["status"], turn["text"]) == ("failed", "start") and "67,108,864" in turn["error"]
    assert session.ask("next")["text"] == "You said: next"
    assert len(session.turns("assistant")) == 3


def test_a_request_that_we_do_not_know_gets_a_refusal(site):
    assert site.start().session().ask("unknown")["text"] == "error"


@pytest.mark.slow
def test_a_message_that_the_cli_refuses_fails_and_a_replay_stores_nothing_twice(site):
    session = site.start().session("codex")
    session.ask("say one")
    refused = session.ask("x" * 2**20, role="system")
    assert refused["status"] == "failed" and "maximum length" in refused["error"]
    site.crash_and_start()
    session.ask("say two")
    assert [turn["text"] for turn in session.turns("assistant")] == ["one", "", "two"]


def test_running_out_of_descriptors_passes(site):
    session, daemon = site.start().session(), psutil.Process(site.daemon.pid)
    session.send(f"gate {site.work}/go")
    message = session.send("x" * 50_000)  # its blob needs a descriptor
    session.until_text("before")
    limits = daemon.rlimit(psutil.RLIMIT_NOFILE)
    daemon.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
    (site.work / "go").touch()
    assert "Too many open files" in eventually(lambda: site.logs("session failed"))[0]["error"]
    daemon.rlimit(psutil.RLIMIT_NOFILE, limits)
    assert session.answer(message)["status"] == "answered" and len(session.turns()) == 4


def test_a_turn_that_ends_with_nobody_watching_is_still_announced(site):
    session = site.start().session()
    session.send(f"gate {site.work}/never")
    os.kill(session.until_text("before")["pid"], signal.SIGKILL)
    assert eventually(lambda: site.logs("turn stored"))[0]["status"] == "interrupted"


def test_an_agent_that_hangs_in_its_start_goes_when_its_message_is_cancelled(site):
    site.provider("codex", command=["sh", "-c", "sleep 600"]).configure(pool={"max_agents": 1})
    hung = site.start().session("codex")
    message = hung.send("hi")
    hung.until(lambda snapshot: snapshot["pid"])
    assert hung.post("interrupt")["cancelled"] == [message]
    assert site.session().ask("hi")["status"] == "answered" and not sleepers(site)
