"""What parsers say of tool calls and approvals, and what they keep between turns."""

import json
import shutil
import subprocess
import tarfile

import msgspec
import pytest
from msgspec.structs import replace

from longwatch.parsers import (
    ApprovalRequest,
    Checkpoint,
    ClaudeParser,
    CodexParser,
    Description,
    Done,
    ToolUse,
)
from longwatch.parsers.codex.approvals import MAY_LEAVE_SANDBOX
from longwatch.parsers.descriptions import OUTSIDE_SANDBOX
from longwatch.store import Layout, Store, TurnEvent, load_inflight, load_turns
from longwatch.store.described import MAX_DESCRIPTION_CHARS
from longwatch.store.runs import RunDirectory
from tests.releases import recorded
from tests.support.needs import need
from tests.support.recordings import events_of, lines

EDIT = {"file_path": "a", "old_string": "one\ntwo\nthree", "new_string": "one\n2\nthree"}
CHANGES = [
    {"path": "new", "kind": {"type": "add"}, "diff": "hello\nno newline"},
    {"path": "gone", "kind": {"type": "delete"}, "diff": "bye\n"},
    {"path": "kept", "kind": {"type": "update"}, "diff": "@@ -1,2 +1,2 @@\n x\n-y\n+z\n"},
]


def claude_asks(tool, fields):
    request = {"subtype": "can_use_tool", "tool_name": tool, "input": fields}
    line = {"type": "control_request", "request_id": "r", "request": request}
    return ClaudeParser().feed(lines(line))[0]


def codex_asks(what, **params):
    item = {"type": "fileChange", "id": "i", "changes": CHANGES}
    started = {"method": "item/started", "params": {"item": item}}
    asks = {"id": 0, "method": f"item/{what}/requestApproval", "params": {"itemId": "i", **params}}
    return CodexParser().feed(lines(started, asks))[-1]


def test_recorded_calls_and_approvals_leave_the_parser_described():
    for kind in (ToolUse, ApprovalRequest):
        (claude,), (codex,) = (
            events_of(f"{cli}/permission-allowed", kind) for cli in ("claude", "codex-app-server")
        )
        assert (claude.description.kind, claude.description.subject) == ("run", "touch made.txt")
        assert codex.description == Description(
            kind="run",
            label="Shell",
            subject="/bin/bash -lc 'touch made.txt'",
            directory="/home/user/project",
        )
    for cli in ("claude", "codex-app-server"):
        (asked,) = events_of(f"{cli}/question", ApprovalRequest)
        assert (asked.description.kind, asked.description.subject) == ("question", "Which colour?")


def test_risks_are_named():
    unsandboxed = claude_asks("Bash", {"command": "x", "dangerouslyDisableSandbox": True})
    assert unsandboxed.description.risks == (OUTSIDE_SANDBOX,)
    online = codex_asks("commandExecution", command="x", networkApprovalContext={"host": "h.test"})
    assert online.description.risks == ("It connects to h.test.",)
    assert codex_asks("fileChange").description.risks == ("It deletes gone.",)


def test_the_diffs_can_be_applied(tmp_path):
    need(git := shutil.which("git"), "git on PATH")
    for name, text in {"a": "one\ntwo\nthree\n", "gone": "bye\n", "kept": "x\ny\n"}.items():
        (tmp_path / name).write_text(text)
    diff = claude_asks("Edit", EDIT).description.diff + codex_asks("fileChange").description.diff
    assert " one\n-two\n+2\n three\n" in diff
    subprocess.run([git, "apply", "-p0"], input=diff.encode(), cwd=tmp_path, env={}, check=True)
    after = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert after == {"a": "one\n2\nthree\n", "kept": "x\nz\n", "new": "hello\nno newline"}


@pytest.mark.parametrize(
    ("provider", "asked"),
    [
        ("claude/a", claude_asks("Bash", {"command": '{"a": 1}'})),
        ("claude/a", claude_asks("Bash", {"command": "x", "dangerouslyDisableSandbox": True})),
        ("claude/a", claude_asks("Edit", EDIT | {"replace_all": True})),
        ("claude/a", claude_asks("Write", {"file_path": "a", "content": "-x\n\n+y\n"})),
        ("claude/a", claude_asks("WebFetch", {"url": "u"})),
        ("codex/a", codex_asks("commandExecution", command="cd in x", cwd="/a in b")),
        ("codex/a", codex_asks("fileChange")),
        ("", codex_asks("fileChange")),
    ],
)
def test_an_approval_that_was_stored_with_no_description_gets_the_same(tmp_path, provider, asked):
    # What the agent's process knew of its sandbox was never stored.
    risks = tuple(risk for risk in asked.description.risks if risk != MAY_LEAVE_SANDBOX)
    known = replace(asked.description, risks=risks, leaves_sandbox=False)
    layout = Layout(tmp_path)
    with Store(layout, "s", agent_name="main", provider=provider) as store:
        store.apply(replace(asked, description=None))
        assert load_inflight(layout, "s")[0].description == known
        assert store.in_flight_events()[0].description == known
        store.apply(Done())
    assert next(load_turns(layout, "s")).events[0].description == known


def test_a_released_state_directory_is_described(tmp_path):
    with tarfile.open(recorded("0df752e") / "state.tar.gz") as archive:
        archive.extractall(tmp_path, filter="fully_trusted")
    for cli in ("claude", "codex"):
        events = [event for turn in load_turns(Layout(tmp_path), cli) for event in turn.events]
        runs = [e for e in events if e.description and e.description.kind == "run"]
        assert {event.type for event in runs} == {"tool_use", "approval_request"}
        assert any("made.txt" in event.description.subject for event in runs)


def test_a_huge_diff_is_not_repeated(tmp_path):
    fields = {"file_path": "a", "content": "line\n" * MAX_DESCRIPTION_CHARS}
    with Store(Layout(tmp_path), "s", agent_name="main", provider="claude/a") as store:
        for event in (ToolUse("t", "Write", json.dumps(fields)), claude_asks("Write", fields)):
            store.apply(event)
        store.apply(Done())
    described = [event.description for event in next(load_turns(Layout(tmp_path), "s")).events]
    assert [(d.subject, d.diff, d.is_cut) for d in described] == [("a", "", True)] * 2


def test_a_description_is_no_part_of_an_events_identity():
    said = {"content": [{"type": "tool_use", "id": "id", "name": "Bash", "input": {}}]}
    (call,) = ClaudeParser().feed(lines({"type": "assistant", "message": said}))
    plain = ToolUse("id", "Bash", "{}")
    assert call.description and call == plain and len({call, plain}) == 1
    assert (call != plain, call != ToolUse("id", "Read", "{}")) == (False, True)
    assert TurnEvent(type="tool_use", description=call.description) == TurnEvent(type="tool_use")


def test_a_checkpoint_with_a_parsers_state_among_its_fields_is_adopted(tmp_path):
    written = {"offset": 9, "conversation_id": "T", "tokens_counted": 110, "model": "m"}
    record = {"agent": "a", "provider": "codex/a", "options": {}, "settings": "", "boot": ""}
    record |= {"started_at": "2030-01-01T00:00:00Z", "place": "", "checkpoint": written}
    run = RunDirectory(tmp_path)
    run.record.write_text(json.dumps(record))
    checkpoint = CodexParser(checkpoint=run.read().checkpoint).checkpoint()
    assert checkpoint == Checkpoint(9, "T", 0, {"tokens_counted": 110, "model": "m"})
    assert (checkpoint.state["tokens_counted"], checkpoint.state["model"]) == (110, "m")
    assert {checkpoint}
    assert msgspec.json.decode(msgspec.json.encode(checkpoint), type=Checkpoint) == checkpoint
    run.write(run.read())
    assert run.read().checkpoint == checkpoint
