import errno
import json
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from structlog.testing import capture_logs

from longwatch.parsers import (
    AgentError,
    AgentWarning,
    Done,
    SessionStart,
    TextDelta,
    Thinking,
    ToolResult,
    ToolUse,
    Unknown,
    Usage,
)
from longwatch.store import (
    MAX_ASSISTANT_TURN_BYTES,
    Attachment,
    Layout,
    Store,
    jsonl,
    load_inflight,
    load_turns,
    recover_inflight,
)
from longwatch.store.disk import is_gone
from tests.support.watched_disk import WatchedDisk

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path)


@pytest.fixture
def store(layout):
    seconds = count()
    with Store(
        layout,
        "s",
        agent_name="main",
        provider="claude/work",
        now=lambda: EPOCH + timedelta(seconds=next(seconds)),
    ) as store:
        yield store


def stored(path):
    return [json.loads(line) for line in path.read_text().splitlines()[1:]]


def test_user_and_system_turns_with_source_and_attachments(layout, store):
    file = Attachment("a.png", "1.png", "/u/1.png", "/x/1.png", "image/png", 3)
    store.append_user_turn("user", "slack", "look", [file])
    store.append_user_turn("system", "api", "be brief")
    user, system = stored(layout.conversation("s"))
    assert (user["role"], user["source"], user["text"]) == ("user", "slack", "look")
    assert user["ts"].startswith("2030-01-01T") and system["role"] == "system"
    assert list(user["attachments"][0]) == [
        "name",
        "stored_name",
        "url",
        "abs_path",
        "mime",
        "size",
    ]
    with pytest.raises(ValueError, match="role"):
        store.append_user_turn("assistant", "api", "forged")


def test_a_turn_with_its_trace(layout, store):
    events = [
        SessionStart("cli-id"),
        Thinking("hm"),
        TextDelta("Let me "),
        TextDelta("look."),
        ToolUse("t1", "Bash", '{"command":"ls"}'),
        ToolResult("t1", "no", is_error=True),
        TextDelta(" Nothing."),
        Usage(1, 2),
    ]
    assert not any(map(store.apply, events))
    assert store.partial_text() == "Let me look. Nothing."
    store.in_flight_events()[0].text = "changing a copy changes nothing"
    assert [entry.type for entry in load_inflight(layout, "s")][:2] == ["thinking", "text_delta"]

    assert store.apply(Done())
    (turn,) = load_turns(layout, "s")
    assert (turn.agent, turn.provider, turn.status) == ("main", "claude/work", "answered")
    assert (turn.text, turn.truncated, turn.usage) == ("Let me look. Nothing.", False, Usage(1, 2))
    thought, call, result = turn.events
    assert (thought.text, thought.text_offset, call.text_offset) == ("hm", 0, len("Let me look."))
    assert call.at < call.end_at == result.at and result.is_error
    assert (store.partial_text(), store.in_flight_events(), load_inflight(layout, "s")) == (
        "",
        [],
        [],
    )
    assert json.loads(layout.agents("s").read_text())[0]["cli_session_id"] == "cli-id"


def test_nothing_is_stored_for_a_turn_that_never_opened(layout, store):
    assert not any(map(store.apply, [AgentWarning("x"), Usage(1), Unknown("x"), Done()]))
    assert not store.flush() and not list(load_turns(layout, "s")) and not layout.raw("s").exists()


def test_an_error_keeps_its_message_and_flush_marks_the_turn_truncated(layout, store):
    assert store.apply(AgentError("overloaded"))
    store.apply(TextDelta("half"))
    assert store.flush("gave up")
    summary = [(t.status, t.error, t.text, t.truncated) for t in load_turns(layout, "s")]
    assert summary == [
        ("failed", "overloaded", "", False),
        ("interrupted", "gave up", "half", True),
    ]


@pytest.mark.parametrize("padding", range(4))
def test_a_long_text_is_cut_on_a_character_and_kept_whole(layout, store, padding):
    text, payload = "x" * padding + "😀" * 10_000, "y" * 50_000
    for event in (
        ToolUse("t", "Write", payload),
        ToolResult("t", payload),
        TextDelta(text),
        Done(),
    ):
        store.apply(event)
    (line,) = stored(layout.conversation("s"))
    head, _, note = line["text"].partition("\n")
    assert line["truncated"] and len(line["text"].encode()) <= MAX_ASSISTANT_TURN_BYTES
    assert text.startswith(head) and line["text_blob"] in note
    assert len(line["events"][1]["text"]) <= MAX_ASSISTANT_TURN_BYTES
    (turn,) = load_turns(layout, "s")
    assert (turn.text, turn.events[0].tool_input, turn.events[1].text) == (text, payload, payload)


def test_a_text_of_exactly_the_limit_is_not_cut(layout, store):
    store.apply(TextDelta("x" * MAX_ASSISTANT_TURN_BYTES))
    store.apply(Done())
    assert "truncated" not in stored(layout.conversation("s"))[0]


def test_the_raw_mirror(layout):
    with Store(layout, "s", record_raw=True) as store:
        store.apply(Unknown("banner"))
    assert [record["line"] for record in stored(layout.raw("s"))] == ["banner"]


def test_recovery_stores_one_truncated_turn_and_reports_it(layout, store):
    assert not recover_inflight(layout, "nobody") and load_inflight(layout, "nobody") == []
    store.apply(ToolUse("t", "Bash", "{}"))
    store.apply(TextDelta("half"))
    with pytest.raises(jsonl.LockedError):
        recover_inflight(layout, "s")
    store.close()
    with capture_logs() as logs:
        assert recover_inflight(layout, "s", "other", "codex/other", lambda: EPOCH)
    (turn,) = load_turns(layout, "s")
    assert (turn.text, turn.truncated, turn.ts, len(turn.events)) == ("half", True, EPOCH, 1)
    assert turn.provider == "claude/work"
    assert [log["session"] for log in logs] == ["s"] and turn.id in logs[0]["action"]


def test_recovery_passes_disk_errors_on_and_can_be_repeated(layout):
    for step in range(1000):
        with Store(layout, name := f"s{step}") as store:
            store.apply(TextDelta("half"))
        with WatchedDisk(layout.session(name), fail_step=step, error=errno.EIO) as disk:
            try:
                recover_inflight(layout, name, "main", "claude/work")
                if step == len(disk.steps):
                    break
                assert disk.steps[step] == "mkdir"  # of a directory that is there
            except OSError:
                assert layout.inflight(name).exists()
        recover_inflight(layout, name, "main", "claude/work")
        assert [(t.text, t.agent) for t in load_turns(layout, name)] == [("half", "main")]
    assert 3 < step < 999


def test_a_new_store_does_not_glue_its_text_to_a_leftover_turn(layout, store):
    store.apply(TextDelta("old"))
    store.close()
    with Store(layout, "s") as successor:
        successor.apply(TextDelta("new"))
        successor.apply(Done())
    assert [(t.text, t.truncated) for t in load_turns(layout, "s")] == [
        ("old", True),
        ("new", False),
    ]


def test_a_path_that_cannot_be_looked_at_is_not_taken_for_gone(tmp_path):
    (loop := tmp_path / "loop").symlink_to(loop)
    assert [*map(is_gone, (tmp_path, loop, tmp_path / "missing"))] == [False, False, True]
