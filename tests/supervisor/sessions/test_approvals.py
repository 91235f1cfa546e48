import json

import pytest

from tests.support.needs import chiefly
from tests.support.site import LONGWATCH, trace

TOUCH = "run touch made.txt"


def decisions(turn):
    return [(event["decision"], event["by"]) for event in trace(turn, "approval_decision")]


@pytest.mark.slow
def test_a_request_waits_survives_a_crash_and_the_first_decision_wins(site, cli):
    session = site.start().session(cli)
    message, approval = session.send(TOUCH), session.approval()
    assert "touch made.txt" in approval["detail"] and session.get()["state"] == "waiting"

    site.crash_and_start()
    assert session.get()["approvals"] == [approval] and not (site.work / "made.txt").exists()
    session.decide(approval, by="first")
    late = session.try_post(f"approvals/{approval['id']}", decision="deny")
    assert late.status_code == 409 and "first has already decided" in late.text
    assert decisions(session.answer(message)) == [("allow", "first")]
    assert (site.work / "made.txt").exists()
    assert session.try_post(f"approvals/{approval['id']}", decision="deny").status_code == 409
    assert session.try_post("approvals/unheard-of", decision="deny").status_code == 404


def test_a_denial_gives_the_agent_the_reason(site, cli, model_server_log):
    session = site.start().session(cli)
    message, _ = session.send(TOUCH), session.approval()
    site.cli("deny", session.id[:6], "--reason", "Not on a Friday")
    turn = session.answer(message)
    assert turn["status"] == "answered" and not (site.work / "made.txt").exists()
    assert trace(turn, "approval_decision")[0]["text"] == "Not on a Friday"
    assert "Not on a Friday" in json.dumps(model_server_log()[-1])


@pytest.mark.slow
def test_allowing_for_the_session_covers_that_command_only_and_outlasts_the_agent(site, cli):
    session = site.start().session(cli)
    message, _ = session.send(TOUCH), session.approval()
    site.cli("approve", session.id, "--always")
    session.answer(message)
    site.shut_down()
    site.start()
    assert decisions(session.ask(TOUCH)) == [("allow", "session grant")]
    session.send("run touch other.txt")
    assert "other.txt" in session.approval()["detail"]
    other = site.session(cli)
    other.send(TOUCH)
    assert other.approval()


@pytest.mark.parametrize(
    ("settings", "by"), [({"approvals": "deny"}, "config"), ({"approval_timeout": 0.2}, "timeout")]
)
def test_the_config_or_a_timeout_denies(site, cli, settings, by):
    turn = site.provider(cli, **settings).start().session(cli).ask(TOUCH)
    assert decisions(turn) == [("deny", by)] and not (site.work / "made.txt").exists()


def test_a_change_to_a_file_is_shown_as_its_diff(site, cli):
    session, path = site.start().session(cli), site.work / "a.txt"
    if cli == "claude":
        edit = "tool Write " + json.dumps({"file_path": str(path), "content": "hello\n"})
    else:
        patch = (
            "apply_patch <<'END'\n*** Begin Patch\n*** Add File: a.txt\n+hello\n*** End Patch\nEND"
        )
        edit = "tool exec_command " + json.dumps({"cmd": patch})
    message, approval = session.send(edit), session.approval()
    assert str(path) in approval["detail"] and "hello" in approval["detail"]
    session.decide(approval)
    session.answer(message)
    assert path.read_text() == "hello\n"


def test_a_question_is_answered(site, cli):
    session = site.provider("codex", permission_mode="plan").start().session(cli)
    message, approval = session.send("ask"), session.approval()
    (question,) = approval["questions"]
    assert (question["text"], question["options"]) == ("Which colour?", ["Red", "Blue"])
    assert question["descriptions"] == ["Use red", "Use blue"]
    unanswered = session.try_post(f"approvals/{approval['id']}", decision="allow")
    assert unanswered.status_code == 400 and "Which colour?" in unanswered.text
    site.cli("approve", session.id, "--answer", "2")
    assert "Blue" in session.answer(message)["text"]


@pytest.mark.slow
@chiefly("claude")
def test_an_agents_own_process_cannot_decide(site, cli):
    waiting = site.provider(cli, approvals="ask").start().session(cli)
    waiting.send(TOUCH)
    approval = waiting.approval()
    sly = site.session(cli)
    message = sly.send(f"run env -u LONGWATCH_RUN {LONGWATCH} approve {waiting.id}")
    sly.decide(sly.approval())
    assert "an agent's own process cannot" in sly.answer(message)["text"]
    assert waiting.get()["approvals"] == [approval]


@pytest.mark.slow
@chiefly("codex")
def test_in_a_pipe_ask_prints_only_the_answer_and_says_how_to_approve(site, cli):
    asking = site.start().spawn("ask", "-s", "piped", "--provider", cli, TOUCH)
    advice = next(line for line in asking.stderr if b"longwatch approve" in line).decode()
    site.cli(*advice.split("`")[1].split()[1:])
    out = asking.communicate()[0].decode()
    (turn,) = json.loads(site.cli("show", "piped", "--json", "-n", "1").stdout)["turns"]
    assert asking.returncode == 0 and out.rstrip("\n") == turn["text"].rstrip("\n")
