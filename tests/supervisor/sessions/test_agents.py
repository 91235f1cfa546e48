"""Named agents, reset, adoption of a conversation, and attachments."""

import json
import shutil
import subprocess

import pytest

from tests.support.sessions import PIXEL
from tests.support.site import CLAUDE, CODEX, Session


@pytest.mark.slow
def test_each_agent_is_given_only_what_it_missed(site, model_server_log):
    session = site.start().session("claude")
    session.ask("say apples")
    site.cli("agent", session.id, "codex")
    session.ask("say pears")
    assert "> apples" in json.dumps(model_server_log()[-1])
    site.cli("ask", "-s", session.id, "--provider", "claude", "say plums")
    told = json.dumps(model_server_log()[-1])
    assert "Agent codex:\\n> pears" in told and "> apples" not in told and "apples" in told

    stamps = [turn["provider"] for turn in session.turns("assistant")]
    assert stamps == ["claude/claude", "codex/codex", "claude/claude"]
    agents = json.loads((session.directory / "agents.json").read_text())
    assert [agent["name"] for agent in agents if agent["cli_session_id"]] == ["claude", "codex"]


def test_the_transcript_for_a_newcomer_has_a_limit_and_favours_recent_turns(site, model_server_log):
    session = site.start().session()
    for number in range(12):
        session.ask(f"turn{number}! " + "x" * 7000)
    session.post("agent", name="second", provider="claude")
    session.ask("say hi")
    told = json.dumps(model_server_log()[-1]["messages"])
    assert "turn11!" in told and "turn0!" not in told and "left out" in told
    assert told.count("x") < 50_000


def test_a_queued_message_goes_to_the_agent_that_it_was_meant_for(site):
    session = site.start().session()
    session.send(f"gate {site.work}/go")
    queued = session.send("for the first")
    session.post("agent", name="second", provider="quick")
    later = session.send("for the second")
    (site.work / "go").touch()
    assert [session.answer(message)["agent"] for message in (queued, later)] == ["quick", "second"]


def test_only_a_reset_forgets(site, cli, model_server_log):
    session = site.configure(pool={"idle_timeout": "100ms"}).start().session(cli)
    session.ask("say apples")
    session.until(lambda snapshot: snapshot["pid"] is None)
    assert "apples" in session.ask("recall")["text"]
    site.cli("reset", session.id)
    assert session.ask("recall")["text"] == "[]"
    assert "apples" not in json.dumps(model_server_log()[-1]) and len(session.turns()) == 7


def test_a_busy_session_is_not_reset_or_handed_off(site):
    session = site.start().session()
    session.send("gate /never")
    session.until_text("before")
    for command in ("reset", "handoff"):
        assert "is busy" in site.cli(command, session.id, ok=False).stderr


@pytest.mark.slow
def test_a_conversation_begun_in_the_cli_is_adopted(site, cli):
    argv = {
        "claude": [CLAUDE, "-p", "--output-format", "json", "say begun"],
        "codex": [CODEX, "exec", "--json", "--skip-git-repo-check", "say begun"],
    }[cli]
    environment = site.env | site.settings["providers"][cli]["env"]
    output = subprocess.check_output(argv, env=environment, cwd=site.work, input=b"")
    first = json.loads(output.splitlines()[0])
    conversation = first.get("session_id") or first["thread_id"]

    name = site.start().cli("adopt", conversation, "--provider", cli).stdout.strip()
    recalled = json.loads(Session(site, name).ask("recall")["text"])
    assert recalled == ["user: say begun", "assistant: begun"]
    assert name in site.cli("adopt", conversation, "--provider", cli, ok=False).stderr
    for wrong in ("15c97060-0000-4000-8000-000000000000", "nonsense"):
        refusal = site.cli("adopt", wrong, "--provider", cli, ok=False).stderr
        assert "cannot open that conversation" in refusal
    assert len(site.get("/sessions")["sessions"]) == 1


@pytest.mark.slow
def test_files_reach_the_agent_by_path_and_images_as_images(site, cli, model_server_log):
    (site.work / "notes été.txt").write_text("hello")
    (site.work / "pixel.png").write_bytes(PIXEL)
    (site.work / "false.png").write_text("not an image")
    files = [word for name in sorted(site.work.iterdir()) for word in ("--attach", name)]
    site.start().cli("ask", "-s", "s", "--provider", cli, *files, "say seen")

    false, notes, pixel = Session(site, "s").turns()[0]["attachments"]
    assert (notes["name"], notes["mime"], notes["size"]) == ("notes été.txt", "text/plain", 5)
    assert notes["abs_path"] == str(site.state / "sessions/s/uploads" / notes["stored_name"])
    assert site.http.get(pixel["url"].removeprefix("/v1")).content == PIXEL
    told = json.dumps(model_server_log()[-1])
    assert notes["abs_path"] in told and false["abs_path"] in told
    assert told.count('"type": "image"') + told.count('"type": "input_image"') == 1


def test_a_file_name_is_only_a_label_and_the_limit_holds_while_streaming(site):
    session = site.configure(limits={"upload_size": "1MiB"}).start().session()
    route = f"{session.path}/uploads"
    for name in ("../../meta.json", "a\r\nSet-Cookie: x.html", "..", "名" * 400):
        stored = site.http.post(route, params={"name": name}, content=b"<script>").json()
        download = site.http.get(f"{route}/{stored['stored_name']}")
        assert download.content == b"<script>" and "set-cookie" not in download.headers
        assert download.headers["content-disposition"].startswith("attachment")
        assert session.ask("", attachments=[stored])["status"] == "answered"
    kept = sorted(session.directory.glob("uploads/*"))

    (big := site.work / "big").write_bytes(bytes(8 << 20))
    assert "1 MiB" in site.cli("ask", "-s", session.id, "-a", big, "hi", ok=False).stderr
    assert sorted(session.directory.glob("uploads/*")) == kept
    assert session.try_post("messages", text="x", attachments=["../meta.json"]).status_code == 404


def test_a_message_still_runs_when_its_attachment_has_been_deleted(site):
    session = site.start().session()
    session.send(f"gate {site.work}/go")
    stored = site.http.post(f"{session.path}/uploads?name=a.png", content=PIXEL).json()
    message = session.send("look", attachments=[stored["stored_name"]])
    session.until_text("before")
    shutil.rmtree(session.directory / "uploads")
    (site.work / "go").touch()
    assert session.answer(message)["text"] == "You said: look"
