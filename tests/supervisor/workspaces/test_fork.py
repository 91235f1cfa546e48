"""What a fork inherits, and what it does not. test_fork_files.py has its worktree."""

import errno
import json

import pytest

from longwatch.store import ConversationTurn, Layout, catalog, disk, fork_copies, history
from longwatch.store.records import CheckResult, Until, utc_now
from tests.supervisor.workspaces.daemon_kit import fork
from tests.support.as_an_agent import as_its_agent, statuses
from tests.support.site import Session, eventually


def texts(session):
    return [turn["text"] for turn in session.turns() if not turn.get("notice")]


def recalled(session):
    """What the model was sent before the prompt."""
    return json.loads(session.ask("recall")["text"])


def journal(site):
    lines = (line for path in (site.state / "events").iterdir() for line in path.open())
    return [event["session"] for event in map(json.loads, lines) if "session" in event]


@pytest.mark.slow
def test_it_stands_alone_and_nothing_is_counted_or_told_twice(site):
    site.start()
    original = site.session(id="first", settings={"model": "large", "env": {"COLOUR": "red"}})
    upload = site.http.post(f"{original.path}/uploads?name=notes.txt", content=b"kept").json()
    original.ask("hello", attachments=[upload["stored_name"]], id="greeting")
    original.send("prose 1", until={"command": "true"})
    site.cli("wait", "first")
    spent, told, before = site.get("/usage")["rows"], journal(site), texts(original)

    assert "both work on the same files" in site.cli("fork", "first", "second").stderr
    copy = Session(site, "second")
    assert (copy.get()["forked_from"], copy.get()["usage"]) == ("first", None)
    assert copy.get()["settings"] == original.get()["settings"]
    assert site.get("/usage")["rows"] == spent != []
    site.cli("rm", "first")
    assert site.get("/usage")["rows"] == spent
    assert texts(copy) == before
    (attachment,) = copy.turns()[0]["attachments"]
    assert site.http.get(attachment["url"].removeprefix("/v1")).content == b"kept"
    assert copy.status("greeting") == "answered"
    assert [hit["session"] for hit in site.get("/search", q="hello")["hits"]][:1] == ["second"]

    # A boot looks again at the last outcome of a session that had work.
    (copy.directory / "unfinished").touch()
    site.crash_and_start()
    assert copy.ask("env COLOUR")["text"] == "red"
    assert journal(site) == [*told, "second"]
    assert [repair for repair in site.repairs() if "inbox" in repair] == []
    site.cli("fsck")


@pytest.mark.slow
def test_a_busy_session_gives_its_finished_turns_and_no_queue_or_grant(site):
    site.start()
    original = site.session(id="first")
    asked = original.send('use Bash {"command": "make"}')
    original.decide(original.approval(), "allow_session")
    original.answer(asked)
    original.send(f"gate {site.root}/gate")
    original.until_text("before")
    original.send("queued")

    assert "only its finished turns" in site.cli("fork", "first", "second").stderr
    copy = Session(site, "second")
    assert texts(copy) == texts(original)[:2]
    assert (copy.get()["state"], copy.get()["queue"]) == ("idle", [])
    copy.send('use Bash {"command": "make"}')
    assert copy.approval()["tool_name"] == "Bash"
    assert fork(original, "empty", at=0).turns() == []

    for arguments, problem in {
        ("first", "second"): "session second already exists",
        ("first", "first"): "session first already exists",
        ("first", "a/b"): "not a valid session id",
        ("missing", "new"): "there is no session missing",
        ("first", "new", "--at", "2"): "has 1 finished turn, and so no turn 2",
        ("first", "new", "--provider", "nobody"): "nobody",
        ("first", "new", "--permission-mode", "wild"): "no permission mode 'wild'",
    }.items():
        assert problem in site.cli("fork", *arguments, ok=False).stderr
    assert disk.list_names(site.state / "sessions") == ["empty", "first", "second"]


@pytest.mark.slow
def test_an_agent_cannot_fork_its_way_to_more_freedom(site):
    site.provider("free", type="claude", command=["true"], approvals="allow").start()
    own, free = site.session(id="own"), site.session("free")
    own.ask("hello")
    answers = as_its_agent(
        own,
        ("POST", f"{own.path}/fork", {"settings": {"approvals": "allow"}}),
        ("POST", f"{own.path}/fork", {"settings": {"env": {"A": "b"}}}),
        ("POST", f"{own.path}/fork", {"provider": "free"}),
        ("POST", f"{free.path}/fork", {}),
        ("POST", f"{own.path}/fork", {"id": "child"}),
    )
    assert statuses(answers) == [403, 403, 403, 403, 201]
    assert Session(site, "child").get()["parent"] == "own"


@pytest.mark.slow
def test_the_clis_own_copy_ends_at_the_fork(site, cli):
    site.provider(cli, approvals="allow").start()
    original = site.session(cli)
    first = original.ask("say one")
    original.ask("run echo two")
    early, late = fork(original, "early", at=1), fork(original, "late")
    original.ask("say three")
    running = original.send("count 1000 50")
    original.until_text("1")

    seen = recalled(early)
    assert seen[:2] == ["user: say one", "assistant: one"]
    assert [row["key"] for row in site.get("/usage", by="session", session="late")["rows"]] == []
    (told,) = seen[2:]
    assert "forked from" in told and "say one" not in told and "echo two" not in told
    answer = early.turns("assistant")[-1]
    assert answer["usage"] == answer["session_usage"] == first["usage"]
    assert answer["cli_session_id"] != first["cli_session_id"]

    # This one has not started, so its fork must come from the original's conversation too.
    seen = recalled(fork(late, "later"))
    assert [entry.partition(":")[0] for entry in seen[2:6]] == [
        *("user", "call", "result", "assistant")
    ]
    assert "three" not in str(seen)

    original.post("interrupt")
    original.answer(running)
    *native, rest = recalled(fork(original, "stopped"))
    assert native[-1] == "assistant: three" and "count 1000" in rest and "cut off here" in rest
    assert "recall" not in str(recalled(original))
    early.kill_agent()
    seen = recalled(early)
    assert seen[:4] == ["user: say one", "assistant: one", told, "user: recall"] and len(seen) == 5
    assert recalled(fork(early, "again", at=2))[:4] == seen[:4]


@pytest.mark.slow
def test_a_point_that_the_cli_has_lost_gives_way_to_the_transcript(site, cli):
    site.start()
    original = site.session(cli)
    original.ask("say one")
    copy = fork(original, "copy")
    original.ask("say two")
    (agent,) = json.loads((path := copy.directory / "agents.json").read_text())
    agent["fork"]["fork_point"] = "00000000-0000-4000-8000-000000000000"
    path.write_text(json.dumps([agent]))

    (told,) = recalled(copy)
    assert "> say one" in told and "two" not in told
    assert "could not copy" in copy.turns("system")[-1]["text"]


@pytest.mark.slow
def test_another_agent_and_one_that_was_reset_get_only_the_transcript(site):
    site.configure(limits={"session_cost_usd": 100}).start()
    original = site.session("claude", id="first")
    original.ask("say one")
    site.cli("fork", "first", "other", "--provider", "codex")
    (told,) = recalled(Session(site, "other"))
    assert "Agent claude:\n> one" in told
    forgetful = fork(original, "forgetful")
    forgetful.post("reset")
    assert recalled(forgetful) == []
    # The copied answer has no cost, which must not be taken for a CLI that reports none.
    assert [turn["notice"] for turn in forgetful.turns("system")] == ["forked", "reset"]


def test_an_acp_agent_forks_only_while_the_original_stands_still(site):
    site.scripted_acp("forks").start()
    original = site.session("acp")
    original.ask("one")
    native, overtaken, stale = (fork(original, name) for name in ("native", "overtaken", "stale"))

    def earlier_prompts(session):
        return json.loads(session.ask("state")["text"])["prompts"]

    assert earlier_prompts(native)[0] == "one"
    (site.home / "forking").unlink()
    (site.home / "hold-fork").touch()
    waiting = overtaken.send("state")
    eventually((site.home / "forking").exists)
    original.ask("two")
    (site.home / "hold-fork").unlink()
    for prompts in (
        json.loads(overtaken.answer(waiting)["text"])["prompts"],
        earlier_prompts(stale),
    ):
        assert "one" not in prompts and "two" not in str(prompts)
    sent = [line for line in (site.root / "acp.log").open() if "forked from" in line]
    assert ["> one" in line for line in sent] == [False, True, True]


@pytest.mark.torture
@pytest.mark.timeout(400)
def test_opencode_forks_by_itself(site, monkeypatch):
    monkeypatch.setattr("tests.support.site.PATIENCE", 120)
    site.real_acp("opencode").start()
    original = site.session("opencode")
    original.ask("say one")
    copy = fork(original, "copy")
    assert recalled(copy)[:2] == ["user: say one", "assistant: one"]
    assert recalled(original) == ["user: say one", "assistant: one"]


@pytest.fixture
def checked(tmp_path):
    """A session whose message has had two rounds, and is owed the second check."""
    layout, now = Layout(tmp_path), utc_now()
    catalog.create_session(layout, "first", catalog.new_meta(now), [])

    def turn(role, number, **fields):
        until = Until(
            command="false", rounds=5, timeout=1, first_message_id="m1", since=now, round=number
        )
        return ConversationTurn(
            id=f"{role}{number}", ts=now, role=role, text="", until=until, **fields
        )

    turns = [
        turn("user", 1, message_ids=["m1"]),
        turn("assistant", 1, message_ids=["m1"], status="answered"),
        turn("system", 1, check=CheckResult(outcome="failed", next_message_id="m2")),
        turn("user", 2, message_ids=["m2"]),
        turn("assistant", 2, message_ids=["m2"], status="answered"),
    ]
    with fork_copies._writer(layout.conversation("first"), "first") as writer:
        writer.create()
        writer.append(*turns)
    return layout


def copy_of(layout, name, at):
    cut = fork_copies.find_cut(layout, "first", layout.conversation("first").stat().st_size, at)
    fork_copies.create_fork(layout, name, catalog.new_meta(utc_now()), [], cut, "Forked.")
    return list(history.load_turns(layout, name))[:-1]


def test_it_promises_no_check_and_no_round(checked):
    *_, check = copy_of(checked, "early", 1)
    assert (check.id, check.check.next_message_id) == ("system1", "")
    _, _, check, _, answer = copy_of(checked, "late", None)
    assert (check.check.next_message_id, answer.until) == ("m2", None)


def test_a_full_disk_at_any_write_leaves_no_part_of_it(checked, monkeypatch):
    write_all, room = disk.write_all, 0

    def write_if_there_is_room(fd, data):
        nonlocal left
        if (left := left - 1) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_all(fd, data)

    monkeypatch.setattr(disk, "write_all", write_if_there_is_room)
    while True:
        left = room = room + 1
        try:
            assert len(copy_of(checked, "copy", None)) == 5 < room
            return
        except OSError:
            assert disk.list_names(checked.sessions) == ["first"]
