"""The daemon with a scripted ACP agent: starting, resuming, settings and commands."""

import json
import os

import pytest

from tests.parsers.acp import schema
from tests.support.needs import need
from tests.support.site import SCRIPTED_ACP

PNG = b"\x89PNG\r\n\x1a\n" + bytes(32)


def state(session, **more):
    turn = session.ask("state", **more)
    assert turn["status"] == "answered", turn
    return json.loads(turn["text"])


def choices(session):
    known = state(session)
    return known["model"], known["mode"]


def change(session, **settings):
    response = session.site.http.patch(session.path, json={"settings": settings})
    assert response.is_success, response.text


@pytest.mark.slow
def test_a_new_process_resumes_loads_or_is_seeded(site):
    site.scripted_acp("no-load", name="resumes").scripted_acp("no-resume", name="loads")
    site.scripted_acp("no-load", "no-resume", name="forgets").scripted_acp(name="loses").start()
    for name in ("resumes", "loads", "forgets", "loses"):
        session = site.session(name)
        session.ask("remember")
        session.kill_agent()
        for path in site.home.glob("*.session") if name == "loses" else ():
            path.unlink()
        known, is_seeded = state(session), name in ("forgets", "loses")
        assert known["prompts"] == ([] if is_seeded else ["remember"])
        assert ("> You said: remember" in known["prompt"]) == is_seeded
        assert state(session)["prompt"] == "state"
        assert "replayed" not in json.dumps(session.turns())
        notices = [turn["notice"] for turn in session.turns("system")]
        assert notices == ["conversation_lost"] * (name == "loses")


@pytest.mark.slow
@pytest.mark.parametrize("switches", [(), ("config-options", "keeps-choices", "no-resume")])
def test_the_model_and_the_mode_are_set_changed_and_restored(site, switches):
    site.scripted_acp(*switches).start()
    session = site.session("acp", settings={"model": "large", "permission_mode": "plan"})
    assert choices(session) == ("large", "plan")
    assert session.turns()[-1]["model"] == "large"
    session.kill_agent()
    assert choices(session) == ("large", "plan")

    pid = session.get()["pid"]
    change(session, model=None, permission_mode="yolo")
    assert choices(session) == ("small", "yolo")
    session.ask("switch odd")
    assert session.get()["settings"]["permission_mode"] == "odd"
    assert choices(session) == ("small", "odd") and session.get()["pid"] == pid

    session.kill_agent()
    change(session, permission_mode=None)
    assert choices(session) == ("small", "default")

    listed = {provider["name"]: provider for provider in site.get("/providers")["providers"]}["acp"]
    assert listed["version"] == "1.2.3"
    assert [model["id"] for model in listed["models"]] == ["small", "large"]


def test_no_model_decides_in_the_place_of_a_person_who_is_to_be_asked(site):
    site.scripted_acp("judged").scripted_acp("judged", name="free", approvals="allow")
    site.scripted_acp("judged", name="chosen", permission_mode="auto").start()
    modes = [state(site.session(name))["mode"] for name in ("acp", "free", "chosen")]
    assert modes == ["default", "auto", "auto"]


@pytest.mark.slow
def test_what_an_agent_lacks_or_refuses_fails_by_name(site):
    cases = {
        "version": (["version-2"], {}, "version 2 of ACP"),
        "model": ([], {"model": "huge"}, "no model 'huge'; it offers small, large"),
        "mode": (["no-choices"], {"permission_mode": "plan"}, "no permission mode 'plan'"),
        "locked": ([], {"permission_mode": "locked"}, "'locked': this folder is not trusted"),
        "system": ([], {"system_prompt": "Be brief."}, "takes no system_prompt"),
    }
    for name, (switches, settings, _) in cases.items():
        site.scripted_acp(*switches, name=name, **settings)
    site.scripted_acp("system-prompt", system_prompt="Be brief.").start()
    sessions = {name: site.session(name) for name in cases}
    messages = {name: session.send("count 1") for name, session in sessions.items()}
    for name, session in sessions.items():
        turn = session.answer(messages[name])
        assert turn["status"] == "failed" and cases[name][2] in turn["error"]
        assert site.prompts_run(session) == []

    session = site.session("acp")
    assert state(session)["system"]["content"] == [{"type": "text", "text": "Be brief."}]
    assert session.turns()[-1].get("usage") is None
    assert "no handoff" in session.try_post("handoff", pid=os.getpid()).json()["detail"]
    site.shut_down()
    assert "no sandbox" in site.scripted_acp(sandbox="strict").cli("serve", ok=False).stderr


def test_not_being_logged_in_fails_once_with_the_remedy(site):
    session = site.scripted_acp("needs-login").start().session("acp")
    turn = session.ask("count 1")
    assert (turn["status"], turn["error_kind"]) == ("failed", "login")
    assert "Run scripted login" in turn["error"]
    assert len(site.logs("agent started")) == 1 and len(session.turns()) == 2
    (site.home / "logged-in").touch()
    assert session.ask("count 1")["text"] == "1"


def test_a_command_is_carried_out_or_refused_by_name(site):
    site.scripted_acp().scripted_acp("late-commands", name="late").start()
    session = site.session("acp")
    assert session.ask("/compact gently")["text"] == "/compress is done."
    assert "no command /nope; it offers compress, review" in session.ask("/nope")["error"]
    assert session.ask("/usr/bin is a path")["text"].endswith("/usr/bin is a path")
    assert site.prompts_run(session) == ["/compress gently", "/usr/bin is a path"]
    assert "no command /nope" in site.session("late").ask("/nope")["error"]
    assert site.session("late").ask("/review")["status"] == "answered"


def test_an_image_goes_only_to_an_agent_that_takes_them(site):
    site.scripted_acp().scripted_acp("no-images", name="blind").start()
    for name, has_image in (("acp", True), ("blind", False)):
        session = site.session(name)
        upload = site.http.post(f"{session.path}/uploads", params={"name": "a.png"}, content=PNG)
        known = state(session, attachments=[upload.json()])
        assert ("image" in known["blocks"]) == has_image and "a.png" in known["prompt"]


def test_a_known_agent_on_the_path_needs_no_config(site):
    logs = f"QUICK_LOG={site.root}/quick.log ACP_LOG={site.root}/acp.log"
    (program := site.bin / "qwen").write_text(
        f'#!/bin/sh\n{logs} exec {" ".join(SCRIPTED_ACP)} "$@"'
    )
    program.chmod(0o700)
    del site.settings["providers"], site.settings["default_provider"]
    site.configure().start()
    assert site.cli("ask", "--provider", "qwen", "count 3").stdout == "1 2 3\n"


def test_the_schema_check_notices_a_wrong_line():
    need(schema.SCHEMA.exists(), "node, and the schema that `make test` then installs")
    request = {"jsonrpc": "2.0", "id": "x", "method": "session/new"}
    schema.check(request | {"params": {"cwd": "/", "mcpServers": []}})
    with pytest.raises(Exception, match="mcpServers"):
        schema.check(request | {"params": {"cwd": "/"}})
