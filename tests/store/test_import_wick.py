import json

import pytest

from tests.support.site import Session, eventually

UNSET = "0001-01-01T00:00:00Z"
HEADER = {"_meta": {"version": 1, "format": "wick-conv-v1", "session": "s"}}
CALL = {
    "type": "tool_use",
    "tool_name": "Bash",
    "tool_input": '{"command":"ls"}',
    "tool_use_id": "t",
}
RESULT = {"type": "tool_result", "tool_use_id": "t", "text": '"a\\nb"'}


def at(second):
    return f"2030-01-01T00:00:{second:02}.123456789Z"


def line(record):
    return json.dumps(record, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


def user(second, text, **more):
    return line({"ts": at(second), "role": "user", "source": "ui", "text": text, **more})


def answer(second, text, **more):
    stamps = {"agent": "main", "provider": "claude/theirs"}
    return line({"ts": at(second), "role": "assistant", **stamps, "text": text, **more})


def make(site, name, *lines, conversation_id="", files=(), **meta):
    folder = site.root / "wick/sessions" / name
    agent = {"name": "main", "provider": "claude/theirs", "cli_session_id": conversation_id}
    contents = {
        "meta.json": line({"origin": "ui", "active_agent": "main", "created_at": at(0), **meta}),
        "agents.json": line([agent]),
        "conversation.jsonl": line(HEADER) + b"".join(lines),
    }
    for path, content in (contents | dict(files)).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def run(site, *options, ok=True):
    result = site.cli("import-wick", site.root / "wick", "--json", *options, ok=ok)
    return {outcome["session"]: outcome for outcome in json.loads(result.stdout)}


def turns(site, name):
    return json.loads(site.cli("show", name, "--json").stdout)["turns"]


def tree(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("daemon", [True, False])
def test_both_formats_with_traces_and_attachments(site, daemon):
    events = [CALL | {"at": at(2), "end_at": UNSET}, RESULT | {"at": at(3), "end_at": UNSET}]
    attached = [
        {"name": "a.csv", "stored_name": "1.csv", "abs_path": "/elsewhere/1.csv", "size": 3}
    ]
    prompt, uploads = user(1, "look", attachments=attached), {"uploads/1.csv": b"a,b"}
    make(site, "old", prompt, answer(4, "é" * 20_000, events=events), files=uploads, label="Named")
    index = [
        events[0] | {"event_id": "e0"},
        events[1] | {"event_id": "e1", "text": "", "large": True},
    ]
    trace = {"thinking/7/index.json": line({"events": index}), "thinking/7/e1.json": line(RESULT)}
    error = line({"ts": at(7), "role": "system", "text": "529", "is_error": True})
    later = (
        answer(4, "é" * 20_000, turn_id="7", has_trace=True),
        user(5, "more"),
        answer(6, "ha"),
        error,
    )
    make(site, "new", prompt, *later, files=uploads | trace)
    make(site, "new/subagents/b", user(1, "nested"))
    if daemon:
        site.start().get("/search", q="anything")
    source = tree(site.root / "wick")

    assert {o["result"] for o in run(site, "--dry-run").values()} == {"would import"}
    assert not (site.state / "sessions").exists()
    assert list(run(site)) == ["new", "new--sub-b", "old"]
    imported = tree(site.state / "sessions")
    assert {o["result"] for o in run(site).values()} == {"already imported"}
    assert tree(site.state / "sessions") == imported and tree(site.root / "wick") == source

    for name in ("old", "new"):
        asked, answered = turns(site, name)[:2]
        call, result = answered["events"]
        assert answered["text"] == "é" * 20_000 and answered["provider"] == "claude/theirs"
        assert result["text"] == "a\nb" and call["end_at"] == result["at"]
        assert asked["attachments"][0]["abs_path"] == f"{site.state}/sessions/{name}/uploads/1.csv"
    assert [turn.get("status") for turn in turns(site, "new")[3:]] == ["failed", None]
    assert "Named" in site.cli("ls").stdout and "sub-b" in site.cli("search", "nested").stdout
    site.cli("fsck")
    if daemon:
        assert site.http.get("/sessions/old/uploads/1.csv").content == b"a,b"


@pytest.mark.slow
def test_what_a_crash_left_is_mended_and_reported(site):
    def inflight(*texts):
        deltas = (line({"type": "text_delta", "text": text, "at": at(9)}) for text in texts)
        return {"inflight.jsonl": line(HEADER) + b"".join(deltas) + b'{"type":"text_de'}

    half = answer(2, "lost é")[:-4]
    make(site, "glued", user(1, "one"), half, user(3, "two"), answer(4, "fine"), half)
    make(site, "twice", user(1, "one"), answer(2, "once"), answer(3, "once", truncated=True))
    make(
        site,
        "alike",
        user(1, "one"),
        answer(2, "ok"),
        user(3, "one"),
        answer(4, "ok", truncated=True),
    )
    make(site, "open", user(1, "one"), files=inflight("half ", "said"))
    make(site, "stale", user(1, "one"), answer(2, "all said"), files=inflight("all ", "said"))
    make(
        site,
        "windows",
        files={"conversation.jsonl": b"\xef\xbb\xbf" + user(1, "one").replace(b"\n", b"\r\n")},
    )
    outcomes = run(site)
    assert {name: [turn["text"] for turn in turns(site, name)] for name in outcomes} == {
        "glued": ["one", "two", "fine"],
        "twice": ["one", "once"],
        "alike": ["one", "ok", "one", "ok"],
        "open": ["one", "half said"],
        "stale": ["one", "all said"],
        "windows": ["one"],
    }
    assert [name for name in outcomes if not outcomes[name]["notes"]] == ["alike", "windows"]
    assert [turns(site, name)[1]["status"] for name in ("twice", "open")] == [
        "answered",
        "interrupted",
    ]
    assert (site.state / "sessions/glued/removed/from-wick").read_bytes().count(half) == 2


def test_a_taken_id_or_a_broken_folder_is_reported_and_stops_no_other(site):
    site.start().session(id="taken").ask("mine")
    (site.root / "private").write_text("secret")
    escape = [{"name": "x", "stored_name": "../../../../private"}]
    make(site, "taken", user(1, "theirs"))
    make(site, "broken", files={"meta.json": b"{"})
    make(
        site,
        "fine",
        user(1, "hi", attachments=escape),
        answer(2, "x", turn_id="..", has_trace=True),
    )
    outcomes = run(site, ok=False)
    assert [outcome["result"] for outcome in outcomes.values()] == [
        "failed",
        "imported",
        "id taken",
    ]
    assert len(outcomes["fine"]["notes"]) == 2 and turns(site, "taken")[0]["text"] == "mine"
    assert not any(b"secret" in content for content in tree(site.state / "sessions").values())


def test_an_unset_time_becomes_that_of_the_turn_before(site):
    make(site, "old", user(1, "first"), user(2, "second", ts="0001-01-01T00:00:00+07:00"))
    run(site)
    assert len({turn["ts"] for turn in turns(site, "old")}) == 1
    assert "second" in site.cli("export", "old").stdout + site.cli("search", "second").stdout


def test_the_next_import_clears_up_after_one_that_was_killed(site):
    make(site, "old", *(user(1, f"turn {number}") for number in range(30_000)))
    importer = site.spawn("import-wick", site.root / "wick")
    eventually(lambda: list(site.state.glob("importing/.*")))
    importer.kill()
    assert importer.wait() < 0 and run(site)["old"]["turns"] == 30_000
    assert not list(site.state.glob("importing/.*"))


@pytest.mark.slow
def test_the_conversation_resumes_and_queued_input_is_not_run(site):
    first = site.start().session("claude")
    first.ask("say remembered")
    conversation = first.get()["agents"][0]["cli_session_id"]
    site.cli("rm", first.id)
    lines = user(1, "say remembered"), answer(2, "remembered")
    make(site, "s", *lines, conversation_id=conversation, pending_input=["run touch x"])
    run(site)
    site.crash_and_start()
    session = Session(site, "s")
    assert (session.turns()[-1]["text"], session.get()["state"]) == ("run touch x", "idle")
    assert json.loads(session.ask("recall")["text"]) == [
        "user: say remembered",
        "assistant: remembered",
    ]


def test_local_times_are_stored_in_utc(site):
    local = "2030-01-01T05:30:07+05:30"
    make(site, "s", user(0, "hi", ts=local), created_at=local)
    run(site)
    assert [turn["ts"] for turn in turns(site, "s")] == ["2030-01-01T00:00:07Z"]
    for name in ("meta.json", "agents.json"):
        assert '"2030-01-01T00:00:07Z"' in (site.state / "sessions/s" / name).read_text()
