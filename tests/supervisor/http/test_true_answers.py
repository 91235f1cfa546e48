"""What the API says of failures, repeats and refusals is what really happened."""

import json
import shutil

import pytest

from tests.support.site import QUICK, Session


def test_a_summary_says_how_the_last_turn_ended(site):
    fine, killed, new = site.start().session(), site.session(), site.session()
    fine.ask("die 3")
    fine.ask("hi")
    killed.ask("die 3")
    (gone := site.root / "gone").mkdir()
    lost = site.session(cwd=str(gone))
    gone.rmdir()
    lost.ask("hi")

    listed = {row["id"]: row for row in site.get("/sessions")["sessions"]}
    endings = [listed[session.id]["last_status"] for session in (fine, killed, lost, new)]
    assert endings == ["answered", "interrupted", "failed", None]
    assert listed[fine.id]["last_error"] is None and "cheese" in listed[killed.id]["last_error"]
    assert "does not exist" in lost.get()["last_error"]
    failed = site.get("/sessions", failed="true")["sessions"]
    assert {row["id"] for row in failed} == {killed.id, lost.id}


@pytest.mark.slow
@pytest.mark.parametrize("later", [0, 300])
def test_a_repeated_id_is_called_a_replay_and_another_text_is_named(site, later):
    session = site.start().session()

    def send(text):
        receipt = session.post("messages?compare=true", id="job", text=text)
        return receipt["replayed"], receipt["text_differs"]

    text = f"gate {site.work}/go"
    assert [send(text), send(text), send("other")] == [(False, False), (True, False), (True, True)]
    (site.work / "go").touch()
    session.answer("job")
    # So many cancelled messages move the first one's outcome to settled.jsonl.
    if later:
        session.send(f"gate {site.work}/never")
        for _ in range(later):
            site.http.delete(f"{session.path}/messages/{session.send('filler')}")
        assert b'"job"' in (session.directory / "settled.jsonl").read_bytes()
    site.crash_and_start()
    assert [send(text), send("other")] == [(True, False), (True, True)]


def test_nobody_is_in_line_behind_an_idle_agent(site):
    site.provider(
        "quick", command=["sh", "-c", 'trap "" TERM; "$@"; sleep 9', "slow to end", *QUICK]
    )
    idle = site.configure(pool={"max_agents": 1}).start().session()
    idle.ask("hi")
    session = site.session()
    session.send("hi")
    seen = []
    session.until(lambda now: seen.append((now["state"], now["place"])) or now["last_status"])
    assert ("queued", None) in seen and {place for _, place in seen} == {None}


def test_a_provider_that_is_new_in_the_config_asks_for_a_restart(site):
    def refusal(kind):
        return site.http.post("/sessions", json={kind: "new"}).json()["detail"]

    site.start()
    assert "restart" not in refusal("provider") + refusal("project")
    project = {"cwd": str(site.work), "provider": "new"}
    site.configure(projects={"new": project}, providers={"new": {"type": "codex"}})
    assert "longwatch restart" in refusal("provider") and "longwatch status" in refusal("project")
    assert "longwatch restart" in "".join(site.health("config"))


def test_a_directory_that_cannot_be_used_is_refused_with_the_cause(site):
    site.start()
    causes = {
        "~\0": "NUL",
        "/\0": "NUL",
        str(site.config): "Not a dir",
        "/" + "x" * 300: "too long",
    }
    for cwd, cause in causes.items():
        refusal = site.http.post("/sessions", json={"cwd": cwd})
        assert refusal.status_code == 400 and cause in refusal.json()["detail"]
    shutil.rmtree(site.work)
    refusal = site.http.post("/sessions", json={})
    assert refusal.status_code == 400 and "has been deleted" in refusal.json()["detail"]
    assert site.session(cwd=str(site.home)).ask("hi")["status"] == "answered"
    assert site.get("/status")["counts"]["sessions"] == 1


def test_a_run_of_a_newer_format_is_refused_and_its_agent_left_alone(site):
    session = site.start().session()
    session.ask("hi")
    pid = session.get()["pid"]
    site.kill()
    path = next(session.directory.glob("runs/*/run.json"))
    record = json.loads(path.read_text())
    assert record["version"] == 1
    path.write_text(json.dumps(record | {"version": 9}))
    assert "version 9" in site.cli("fsck", "--repair", ok=False).stdout
    assert "version 9" in Session(site.start(), session.id).try_post("messages", text="hi").text
    assert pid in site.commands()


def test_a_session_that_got_a_message_is_not_removed_as_unused(site):
    used, unused = site.start().session(), site.session()
    message = used.send(f"gate {site.work}/go")
    statuses = [site.http.delete(f"{s.path}?if_unused=true").status_code for s in (used, unused)]
    (site.work / "go").touch()
    assert statuses == [409, 204] and used.answer(message)["status"] == "answered"
    assert "1 session, 0 faults" in site.cli("fsck").stderr


def test_a_restart_goes_back_to_the_defaults_once_the_default_config_is_deleted(site):
    del site.env["LONGWATCH_CONFIG"]
    (default := site.home / ".config/longwatch/config.toml").parent.mkdir(parents=True)
    default.write_text("[pool]\nmax_agents = 1\n")
    site.configure(state_dir=str(site.home / ".local/state/longwatch")).start()
    default.unlink()
    site.cli("restart")
    assert site.get("/status")["config"] is None


@pytest.mark.slow
def test_commands_say_that_the_config_has_changed_until_it_is_loaded(site):
    site.start()
    site.config.write_text(site.config.read_text() + "# only a comment\n")
    assert "restart" not in site.cli("ask", "hi").stderr
    site.provider("quick", approvals="deny")
    assert all(
        "longwatch restart" in site.cli(*words).stderr for words in (["ask", "hi"], ["status"])
    )
    assert "older config" in site.spawn("doctor").communicate()[0].decode()
    site.cli("restart")
    assert "restart" not in site.cli("ask", "hi").stderr
