"""What the scripted model cannot make codex do, on lines that follow its schema."""

import json
import subprocess

import pytest

from longwatch.parsers import AgentWarning, Prompt, TextDelta, ToolUse
from longwatch.parsers.codex import fates
from longwatch.parsers.codex.approvals import COMMAND_APPROVAL
from longwatch.parsers.descriptions import OUTSIDE_SANDBOX
from tests.parsers.codex.lines import BEGIN, notice, set_up
from tests.support.recordings import lines
from tests.support.site import CODEX


def in_a_turn(*messages):
    return set_up().feed(lines(BEGIN, *messages))[1:]


def test_every_name_in_the_schema_has_a_fate(tmp_path):
    command = [CODEX, "app-server", "generate-json-schema", "--experimental", "--out", tmp_path]
    subprocess.run(command, env={"HOME": str(tmp_path)}, check=True, capture_output=True)
    requests, notifications = (
        json.loads((tmp_path / f"Server{name}.json").read_text())
        for name in ("Request", "Notification")
    )
    for union, field, known in (
        (requests, "method", fates.REQUESTS),
        (notifications, "method", fates.NOTIFICATIONS),
        (notifications["definitions"]["ThreadItem"], "type", fates.ITEMS),
    ):
        names = {variant["properties"][field]["enum"][0] for variant in union["oneOf"]}
        assert len(names) > 10 and names - known.keys() == set()


def test_only_a_resumed_thread_of_a_model_with_scripts_may_work_unseen():
    def is_blind(model, *more):
        parser = set_up(resume="T")
        parser.feed(lines(notice("thread/settings/updated", threadSettings={"model": model})))
        assert not parser.may_be_working_unseen
        parser.feed(lines(BEGIN, *more))
        return parser.may_be_working_unseen

    raw = notice("rawResponseItem/completed", turnId="1", item={"type": "message"})
    assert is_blind("usual") and not is_blind("usual", raw) and not is_blind("made up")


def test_an_old_codex_is_refused_by_name():
    old = set_up(version="0.136.0")
    assert not old.ready and "codex 0.136.0 is too old" in old.fatal.message
    assert set_up(version="0.144.4").ready


@pytest.mark.parametrize(
    ("config", "requirements", "options", "sandbox"),
    [
        ({}, None, {}, "workspaceWrite"),
        ({}, None, {"sandbox": "read-only", "resume": "T"}, None),
        ({"sandbox_mode": "read-only"}, None, {}, None),
        ({"sandbox_mode": "read-only"}, None, {"resume": "T"}, "readOnly"),
        ({"profile": "p", "profiles": {"p": {"sandbox_mode": "read-only"}}}, None, {}, None),
        ({"default_permissions": "mine"}, None, {"resume": "T"}, "mine"),
        ({}, {"allowedSandboxModes": ["read-only"]}, {}, "readOnly"),
    ],
)
def test_our_sandbox_gives_way_to_any_choice(config, requirements, options, sandbox):
    params = json.loads(set_up(config, requirements, **options).prompt(Prompt("m", "hi")))["params"]
    assert (params.get("permissions") or params.get("sandboxPolicy", {}).get("type")) == sandbox


def test_a_wider_request_shows_it_and_has_another_scope():
    wider = {
        "": {},
        "It runs in /etc.": {"cwd": "/etc"},
        OUTSIDE_SANDBOX: {"reason": "why"},
        "/secrets": {"additionalPermissions": {"fileSystem": {"read": ["/secrets"]}}},
        "h.test": {"networkApprovalContext": {"host": "h.test"}},
        "already running": {"kind": "writeStdin"},
    }
    scopes = set()
    for shown, params in wider.items():
        asks = notice(COMMAND_APPROVAL, **{"command": "x", "cwd": "/work"} | params)
        (request,) = in_a_turn(asks | {"id": 0})
        assert shown in request.detail
        scopes.add(request.scope)
    assert len(scopes) == len(wider)


def test_a_link_to_open_is_declined_visibly():
    parser = set_up()
    asks = notice("mcpServer/elicitation/request", mode="url", url="https://a.invalid")
    assert "https://a.invalid" in parser.feed(lines(BEGIN, asks | {"id": 3}))[-1].message
    assert json.loads(parser.data_to_send())["result"]["action"] == "decline"


def test_notes_leave_a_trace_once():
    near = notice("account/rateLimits/updated", rateLimits={"primary": {"usedPercent": 91}})
    events = in_a_turn(
        near,
        near,
        notice("model/rerouted", fromModel="a", toModel="b", reason="why"),
        notice("item/completed", item={"type": "novel"}),
        notice("turn/plan/updated", plan=[{"step": "Look", "status": "completed"}]),
        notice("item/started", item={"type": "sleep", "id": "s", "durationMs": 1500}),
        notice("item/completed", item={"type": "imageGeneration", "revisedPrompt": "a cat"}),
    )
    limit, reroute, novel = (e.message for e in events if isinstance(e, AgentWarning))
    assert "91%" in limit and "b answers in place of a" in reroute and "novel" in novel
    subjects = [event.description.subject for event in events if isinstance(event, ToolUse)]
    assert subjects == ["- [x] Look", "1.5 s", "a cat"]


def test_a_warning_between_turns_waits_for_the_next():
    failed = notice("mcpServer/startupStatus/updated", name="notes", status="failed", error="gone")
    events = set_up().feed(lines(failed, BEGIN))
    assert events[1:] == [AgentWarning("The MCP server notes did not start: gone")]


def test_a_plan_follows_the_message_that_introduces_it():
    events = in_a_turn(
        notice("item/started", item={"type": "agentMessage"}),
        notice("item/agentMessage/delta", delta="Here:"),
        notice("item/completed", item={"type": "plan", "text": "# Plan"}),
        notice("item/completed", item={"type": "agentMessage", "text": "Here:"}),
    )
    assert events == [TextDelta("Here:"), TextDelta("\n\n# Plan")]


def test_a_command_that_never_ran_is_no_work():
    parser = set_up()
    started = notice("item/started", item={"type": "commandExecution", "id": "c", "command": "x"})
    parser.feed(lines(BEGIN, started, notice("turn/completed", turn={"status": "completed"})))
    assert [work.subject for work in parser.work.values()] == ["x"]
    parser.feed(lines({"id": json.loads(parser.data_to_send())["id"], "result": {"data": []}}))
    assert not parser.work
