"""Each option can be chosen, each warning is shown, and a failure is given its own cause."""

import pytest

from longwatch.parsers import AgentWarning
from longwatch.parsers.api_errors import in_words
from tests.parsers.acp import recorded as acp
from tests.parsers.edits import tool
from tests.support.site import trace


def test_each_of_an_acp_agents_options_can_be_chosen(site):
    session = site.scripted_acp().start().session("acp")
    prompt = "ask allow_once:Red allow_once:Blue allow_always:Ever reject_once:No"
    message, asked = session.send(prompt), session.approval()
    (question,) = asked["questions"]
    assert question["options"] == ["Red", "Blue", "Ever"] and question["descriptions"][2]
    assert asked["sections"][0] == {"kind": "code", "text": "make"}
    path = f"approvals/{asked['id']}"
    assert session.try_post(path, decision="allow").status_code == 400
    other = session.try_post(path, decision="allow", answers={question["text"]: "Green"})
    assert other.status_code == 400 and "only one of" in other.text
    site.cli("approve", session.id, "--answer", "2")
    assert session.answer(message)["text"] == "id-Blue"

    message = session.send(prompt)
    session.decide(session.approval(), "deny")
    assert session.answer(message)["text"] == "id-No"


def test_an_acp_notice_between_turns_waits_for_the_next():
    parser = acp.started()
    assert parser.feed(acp.lines(acp.update("notice", title="Low on credit"))) == []
    parser = type(parser)(parser.options, checkpoint=parser.checkpoint())
    assert AgentWarning("Low on credit") in parser.feed(acp.lines(*acp.begin()))


def test_codexs_warning_at_its_start_is_shown_once_and_blamed_for_nothing(site):
    """The site's PATH has no bubblewrap, and codex says so on stderr too."""
    del site.settings["providers"]["codex"]["sandbox"]
    session = site.configure().start().session("codex")
    said = site.cli("ask", "-s", session.id, "say hi").stderr
    assert said.count("could not find bubblewrap") == 1 and "in the meantime." in said
    refused = session.ask("fail 400")
    assert refused["error"].endswith("request: scripted failure 400 (invalid request error)")
    assert "bubblewrap" not in str(trace(refused, "warning"))

    for is_seen in (True, False):
        message, _ = session.send("count 999 100"), session.until_text("1")
        if is_seen:
            session.kill_agent()
        else:
            site.kill(), site.end_processes(), site.start()
        error = session.answer(message)["error"]
        assert error.startswith("the agent") and ":" not in error


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ('status 403: {"detail": "No access"}, url: u', "status 403: No access, url: u"),
        ('400 {"error": {"message": "Too long", "code": "too_big"}}', "400 Too long (too big)"),
        ("502: <html><title>Bad &amp; gone</title>...</html>", "502: Bad & gone"),
        ('no {JSON} here, nor {"any": "words"}', 'no {JSON} here, nor {"any": "words"}'),
    ],
)
def test_a_responses_body_is_put_into_words(given, words):
    assert in_words(given) == words


@pytest.mark.torture
def test_geminis_plan_is_shown_and_its_error_is_in_words(site):
    session = (
        site.real_acp("gemini").start().session("gemini", settings={"permission_mode": "plan"})
    )
    session.ask(tool("write_file", file_path="plan.md", content="# Steps\n"))
    message = session.send(tool("exit_plan_mode", plan_filename="plan.md"))
    assert session.approval()["sections"][0] == {"kind": "markdown", "text": "# Steps\n"}
    session.decide(session.approval(), "deny"), session.answer(message)
    assert "request: scripted failure 400" in session.ask("fail 400")["error"]


@pytest.mark.torture
@pytest.mark.timeout(400)
@pytest.mark.parametrize("approvals", ["ask", "allow"])
def test_opencodes_sub_agent_never_waits_for_a_request_that_nobody_gets(
    site, approvals, monkeypatch
):
    monkeypatch.setattr("tests.support.site.PATIENCE", 120)
    session = site.real_acp("opencode", approvals=approvals).start().session("opencode")
    for path in (site.work / "plain", site.root / "outside", site.work / ".env"):
        path.write_text("zebra")
        prompt = tool("read", filePath=str(path))
        turn = session.ask(tool("task", description="Look", prompt=prompt, subagent_type="explore"))
        assert ("zebra" in turn["text"]) == (approvals == "allow" or path.name == "plain")
