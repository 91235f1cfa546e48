"""Damaged sessions at boot, and `longwatch fsck`."""

import json
import shutil

import pytest

from longwatch.parsers import TextDelta
from longwatch.store import Layout, Store


def damage_line(path, number, data=b'{"spoilt\x00\n'):
    lines = path.read_bytes().splitlines(keepends=True)
    lines[number - 1] = data
    path.write_bytes(b"".join(lines))


def append(path, data):
    path.write_bytes(path.read_bytes() + data)


def kept_bytes(session):
    return b"".join(path.read_bytes() for path in session.directory.glob("removed/*"))


FAULTS = {
    "torn": ("conversation.jsonl", lambda p: append(p, b'{"spoilt'), "line 22 is torn"),
    "middle": ("conversation.jsonl", lambda p: damage_line(p, 2), "line 2 is damaged"),
    "header": ("conversation.jsonl", lambda p: damage_line(p, 1), "not a header"),
    "twice": (
        "conversation.jsonl",
        lambda p: append(p, p.read_bytes().splitlines(True)[-1].replace(b"You", b"spoilt")),
        "stored twice",
    ),
    "lost outcome": (
        "inbox.jsonl",
        lambda p: [damage_line(p, number) for number in (3, 4, 5)],
        "line 5 is damaged",
    ),
    "lost message": ("inbox.jsonl", lambda p: damage_line(p, 2), "line 2 is damaged"),
    "meta": ("meta.json", lambda p: p.write_text("spoilt"), "meta.json is damaged"),
    "agents": ("agents.json", lambda p: p.write_text("[spoilt"), "agents.json is damaged"),
}


def place_and_agents(found):
    return found["cwd"], [(a["name"], a["provider"], a["cli_session_id"]) for a in found["agents"]]


@pytest.mark.slow
def test_fsck_names_a_fault_and_mends_it_keeping_the_bytes(site):
    """Each fault has a session and runs of fsck of its own. Only the daemons are shared."""
    site.start()
    sessions, before = {fault: site.session() for fault in FAULTS}, {}
    for fault, session in sessions.items():
        for number in range(10):
            session.ask(f"number {number}")
        before[fault] = session.get()
    site.cli("fsck")
    site.shut_down()

    for fault, session in sessions.items():
        name, spoil, description = FAULTS[fault]
        spoil(path := session.directory / name)
        spoilt = path.read_bytes()
        report = site.cli("fsck", ok=False).stdout
        assert session.id in report and description in report, fault
        assert path.read_bytes() == spoilt, fault
        (finding,) = json.loads(site.cli("fsck", "--repair", "--json").stdout)
        assert finding["repaired"] and b"spoilt" in kept_bytes(session), fault
    assert site.cli("fsck").stdout == ""

    site.start()
    for fault, session in sessions.items():
        assert session.ask("again")["text"] == "You said: again", fault
        statuses = {session.status(turn["message_ids"][0]) for turn in session.turns()}
        assert statuses == {"answered"}, fault
        assert len(site.prompts_run(session)) == len(session.turns("assistant")) == 11, fault
        assert place_and_agents(session.get()) == place_and_agents(before[fault]), fault


def test_fsck_names_what_it_cannot_mend(site):
    session = site.start().session()
    session.ask("x" * 50_000)
    site.shut_down()
    next(session.directory.glob("blobs/*")).unlink()
    assert "cannot be repaired" in site.cli("fsck", "--repair", ok=False).stdout
    site.start()
    assert len(session.turns()) == 2


def test_one_damaged_session_stops_neither_the_boot_nor_the_others(site):
    damaged, healthy = site.start().session(), site.session()
    messages = [session.send(f"gate {site.work}/go") for session in (damaged, healthy)]
    pids = [session.until_text("before")["pid"] for session in (damaged, healthy)]
    site.kill()
    append(damaged.directory / "inbox.jsonl", b"rubbish\n")
    site.start()
    (site.work / "go").touch()
    assert healthy.answer(messages[1])["text"] == "before after"
    refusal = damaged.try_post("messages", text="hi").json()
    assert refusal["code"] == "damaged" and "inbox.jsonl, line 5" in refusal["detail"]
    assert "inbox.jsonl" in site.cli("status").stdout and "faulty" in site.cli("ls").stdout

    site.cli("fsck", "--repair")
    assert damaged.answer(messages[0])["text"] == "before after"
    assert damaged.get()["pid"] == pids[0]


@pytest.mark.parametrize("agent_is_there", [True, False])
def test_a_turn_is_kept_though_its_inflight_header_is_damaged(site, agent_is_there):
    session = site.start().session()
    message = session.send(f"gate {site.work}/go")
    session.until_text("before")
    site.kill()
    if not agent_is_there:
        site.end_processes()
        shutil.rmtree(session.directory / "runs")
    damage_line(session.directory / "inflight.jsonl", 1)
    site.cli("fsck", "--repair")
    site.start()
    (site.work / "go").touch()
    assert session.answer(message)["text"] == "before" + " after" * agent_is_there
    assert len(session.turns()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("file", ["meta.json", "runs/*/run.json"])
@pytest.mark.parametrize("ending", ["rm", "shutdown", "fsck"])
def test_a_damaged_sessions_agent_is_still_ended(site, ending, file):
    session = site.start().session()
    session.ask("hi")
    site.kill()
    next(session.directory.glob(file)).write_text("rubbish")
    if ending == "fsck":
        site.cli("fsck", "--repair")
    site.start().cli(*(["rm", session.id] if ending == "rm" else ["shutdown"]))
    assert {process.pid for process in site.processes()} <= {site.daemon.pid}


def test_a_session_of_a_newer_format_is_refused_and_left_alone(site):
    session = site.start().session()
    session.ask("hi")
    site.shut_down()
    path = session.directory / "conversation.jsonl"
    path.write_bytes(future := path.read_bytes().replace(b'"version":1', b'"version":9') + b"torn")
    assert "version 9" in site.cli("fsck", "--repair", ok=False).stdout
    site.start()
    assert "version 9" in session.try_post("messages", text="hi").text
    assert path.read_bytes() == future


@pytest.mark.parametrize("by", ["boot", "fsck"])
def test_a_turn_that_a_library_user_left_open_is_recovered(site, by):
    with Store(Layout(site.state), "mine", agent_name="main") as store:
        store.apply(TextDelta("half"))
    if by == "fsck":
        assert "never finished" in site.cli("fsck", "--repair").stdout
    else:
        assert "recovered" in site.start().cli("status").stdout
    (turn,) = json.loads(site.cli("show", "mine", "--json").stdout)["turns"]
    assert (turn["text"], turn["truncated"]) == ("half", True)
