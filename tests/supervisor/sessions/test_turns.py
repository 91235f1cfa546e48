"""The main job, with both real CLIs."""

import json
import os
import signal

import pytest

from tests.support.site import counted, eventually, is_alive, trace


def test_text_thinking_and_tools_are_stored_in_order(site, cli):
    session = site.provider(cli, approvals="allow").start().session(cli)

    hello = session.ask("say Hello there", source="script")
    assert (hello["text"], hello["status"]) == ("Hello there", "answered")
    assert (hello["agent"], hello["provider"]) == (cli, f"{cli}/{cli}")
    assert not hello.get("truncated") and hello.get("events", []) == trace(hello, "warning")
    pid = session.get()["pid"]

    thought = session.ask("think")
    assert [event["text"] for event in trace(thought, "thinking")] == ["Let me think."]
    assert thought["text"] == "Thought done."

    call, result = trace(session.ask("run echo hi; exit 3"), "tool_use", "tool_result")
    assert "echo hi" in json.loads(call["tool_input"])["command"]
    assert call["tool_use_id"] == result["tool_use_id"] and call["at"] <= call["end_at"]
    assert "hi" in result["text"] and result["is_error"]

    assert session.get()["pid"] == pid
    assert [turn["role"] for turn in session.turns()] == ["user", "assistant"] * 3
    assert session.turns()[0]["source"] == "script"
    assert not (session.directory / "inflight.jsonl").exists()


@pytest.mark.slow
def test_the_conversation_and_the_queue_outlast_a_shutdown(site, cli):
    session = site.start().session(cli)
    session.ask("say one")
    slow, queued = session.send("count 1000 50"), session.send("recall")
    pid = session.until_text("1 2")["pid"]

    site.cli("shutdown")
    assert site.daemon.wait(5) == 0 and not is_alive(pid) and not site.processes()

    site.start()
    cut = session.answer(slow)
    assert (cut["status"], cut["truncated"]) == ("interrupted", True)
    assert cut["text"].startswith("1 2") and "shut down" in cut["error"]
    assert session.get()["held"] == 1
    session.post("resume")
    assert json.loads(session.answer(queued)["text"])[:2] == ["user: say one", "assistant: one"]


def test_api_errors_keep_their_message_and_the_session_goes_on(site, cli):
    session = site.start().session(cli)
    failed = session.ask("fail 400")
    assert (failed["status"], failed["text"]) == ("failed", "") and "400" in failed["error"]
    assert session.ask("say fine")["text"] == "fine"


def test_a_broken_stream_leaves_no_repeated_text(site, cli):
    turn = site.start().session(cli).ask("drop")
    assert turn["status"] == "failed" and trace(turn, "text_withdrawn")
    assert turn["text"].count("This gets") <= 1


def test_not_being_logged_in_is_its_own_error_with_the_remedy(site, cli):
    environment = site.settings["providers"][cli]["env"]
    del environment["ANTHROPIC_API_KEY" if cli == "claude" else "SCRIPTED_API_KEY"]
    site.configure().start()
    result = site.cli("ask", "-s", "s", "--provider", cli, "say hi", ok=False)
    assert result.stderr.count(f"{cli} is not logged in") == 1 and "login" in result.stderr
    assert len(site.logs("agent started")) == 1


@pytest.mark.slow
def test_after_daemon_and_agent_are_killed_the_partial_answer_is_one_truncated_turn(site, cli):
    session = site.start().session(cli)
    message = session.send("count 1000 30")
    seen = session.until_text("1 2 3")
    site.kill()
    os.kill(seen["pid"], signal.SIGKILL)
    eventually(lambda: not is_alive(seen["pid"]))

    site.start()
    (turn,) = session.turns("assistant")
    assert turn["truncated"] and turn["text"].startswith(seen["partial_text"])
    assert counted(1000).startswith(turn["text"])
    assert session.status(message) == "interrupted"
    (repair,) = [line for line in site.logs("repair") if "truncated" in line["action"]]
    assert repair["session"] == session.id and turn["id"] in repair["action"]

    site.crash_and_start()
    assert session.turns("assistant") == [turn] and not site.repairs()


def test_a_long_answer_is_capped_on_disk_and_whole_for_clients(site, cli):
    session = site.start().session(cli)
    turn = session.ask("big 300")
    assert len(turn["text"]) == 300 * 1024 and not turn.get("truncated")
    stored = json.loads((session.directory / "conversation.jsonl").read_text().splitlines()[-1])
    assert stored["truncated"] and len(stored["text"].encode()) <= 32 * 1024
    assert (session.directory / "blobs" / stored["text_blob"]).read_text() == turn["text"]


def test_a_turn_that_nobody_asked_for_is_stored_and_answers_do_not_lag(site):
    session = site.provider("claude", approvals="allow").start().session("claude")
    session.ask("background while [ ! -e go ]; do sleep 0.05; done")
    (site.work / "go").touch()
    unprompted = eventually(lambda: session.turns("assistant")[1:])[0]
    assert unprompted["text"] == "Noted." and "message_ids" not in unprompted
    assert session.ask("say next")["text"] == "next"


def test_a_sub_agents_words_stay_out_of_the_answer(site, cli):
    session = site.provider(cli, approvals="allow").start().session(cli)
    session.ask("agent count 3")
    session.ask("say end")
    assert not any(turn["text"] == "1 2 3" for turn in session.turns("assistant"))


@pytest.mark.parametrize("resumed_after", ["nothing", "shutdown", "kill"])
def test_usage_is_per_turn_and_adds_up(site, cli, resumed_after):
    session = site.start().session(cli)
    first = session.ask("say one")
    if resumed_after == "shutdown":
        site.shut_down()
        site.start()
    elif resumed_after == "kill":
        session.kill_agent()
    second = session.ask("say two")
    assert first["usage"] == second["usage"]
    assert (second["usage"]["input_tokens"], second["usage"]["output_tokens"]) == (100, 10)
    total = session.get()["usage"]
    assert (total["input_tokens"], total["output_tokens"]) == (200, 20)
    assert total["cost_usd"] == (pytest.approx(0.0012) if cli == "claude" else None)


def test_clear_holds_across_a_restart_of_the_agent_and_keeps_the_usage(site):
    session = site.start().session("claude")
    session.ask("say secret")
    assert session.ask("/clear")["status"] == "answered"
    session.kill_agent()
    assert "secret" not in session.ask("recall")["text"]
    assert "secret" not in session.ask("recall")["text"]
    assert session.get()["usage"]["cost_usd"] == pytest.approx(0.0018)


def test_a_providers_options_reach_the_model(site, cli, model_server_log):
    site.provider(cli, model="odd-model", system_prompt="--Speak like a pirate.")
    site.start().session(cli).ask("say hi")
    requests = model_server_log()
    assert any(r["model"] == "odd-model" and "like a pirate" in json.dumps(r) for r in requests)


def test_the_log_holds_no_prompt_answer_or_secret(site, cli):
    site.start().session(cli).ask("say swordfish")
    site.shut_down()
    log = site.log_file.read_text()
    assert site.logs("turn stored") and "swordfish" not in log and "not-a-real-key" not in log
