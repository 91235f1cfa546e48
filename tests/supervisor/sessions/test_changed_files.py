"""Other programs cut, replace and remove a session's files. Each case has one right result."""

import json
import os
import shutil
import signal
import socket
import subprocess

import psutil
import pytest

from longwatch.parsers import Done, TextDelta
from longwatch.store import Layout, Store, load_turns
from longwatch.store.jsonl import Storage
from tests.support.site import Session, counted, eventually, is_alive


def only(session, pattern):
    (path,) = session.directory.glob(pattern)
    return path


def replace(path, data):
    path.with_name("new").write_bytes(data)
    path.with_name("new").replace(path)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["inbox.jsonl", "runs/*/run.json"])
def test_a_time_with_no_zone_sets_only_its_session_aside_and_fsck_mends_it(site, file):
    damaged, healthy = site.start().session(), site.session()
    for session in (damaged, healthy):
        session.send(f"gate {site.work}/go")
        session.until_text("before")
    site.kill()
    path = only(damaged, file)
    path.write_bytes(path.read_bytes().replace(b'Z",\n', b'0",\n').replace(b'Z","a', b'0","a'))
    site.start()
    (site.work / "go").touch()
    assert healthy.ask("hi")["status"] == "answered"
    assert damaged.try_post("messages", text="hi").json()["code"] == "damaged"
    assert "timezone" in site.cli("fsck", "--repair").stdout
    assert damaged.ask("hi")["status"] == "answered" and len(site.prompts_run(damaged)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("has_seal", [True, False])
def test_an_inbox_that_is_cut_in_half_runs_nothing_again(site, has_seal):
    session, keys = site.start().session(), [f"m{number}" for number in range(12)]
    session.send(f"gate {site.work}/go")
    for key in keys:
        session.send(key, id=key)
    (site.work / "go").touch()
    session.answer(keys[-1])
    site.shut_down()
    path = session.directory / "inbox.jsonl"
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:9]))
    if has_seal:
        assert "records may be lost" in site.cli("fsck", ok=False).stdout
    else:
        (session.directory / "seal.json").unlink()
    site.start()
    assert {session.post("messages", id=key, text=key)["status"] for key in keys} == {"answered"}
    session.ask("new")
    assert site.prompts_run(session)[1:] == [*keys, "new"]
    assert any("the inbox did not know" in repair for repair in site.repairs())
    site.cli("fsck")


@pytest.mark.slow
def test_a_message_whose_start_the_inbox_lost_ends_interrupted(site):
    script = 'while read line; do case $line in *"do it once"*) echo "$line" >> got;; esac; done'
    session = site.provider("quick", command=["sh", "-c", script]).start().session()
    message = session.send("do it once")
    eventually(lambda: (site.work / "got").exists())
    site.kill()
    path = session.directory / "inbox.jsonl"
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    turn = Session(site.start(), session.id).answer(message)
    assert turn["status"] == "interrupted" and "inbox was damaged" in turn["error"]
    assert (site.work / "got").read_text().count("do it once") == 1


@pytest.mark.parametrize("daemon", ["up", "down"])
@pytest.mark.parametrize("keep", [0, -1])
def test_an_idle_agent_whose_spool_was_cut_is_replaced_before_the_next_message(site, daemon, keep):
    session = site.start().session()
    session.ask("one")
    old, spool = session.get()["pid"], only(session, "runs/*/stdout")
    if daemon == "down":
        site.kill()
    os.truncate(spool, keep and spool.stat().st_size + keep)
    if daemon == "down":
        site.start()
    assert session.ask("two")["text"] == "You said: two" and not is_alive(old)
    assert site.prompts_run(session) == ["one", "two"]
    assert any("was cut or replaced" in repair for repair in site.repairs())


@pytest.mark.parametrize("change", ["copy", "older copy", "edited copy", "deletion"])
def test_a_conversation_that_is_replaced_under_the_daemon_loses_no_turn(site, change):
    session = site.start().session()
    session.ask("a secret")
    older = (path := session.directory / "conversation.jsonl").read_bytes()
    session.ask("two")
    copies = {"copy": path.read_bytes(), "older copy": older}
    copies["edited copy"] = copies["copy"].replace(b"a secret", b"[redacted]")
    path.unlink() if change == "deletion" else replace(path, copies[change])
    session.ask("three")
    assert any("conversation.jsonl was" in repair for repair in site.repairs())
    site.crash_and_start()
    first = "[redacted]" if change == "edited copy" else "a secret"
    assert [turn["text"] for turn in session.turns("user")] == [first, "two", "three"]


def test_the_library_also_writes_to_the_file_that_has_the_name(tmp_path):
    repairs, layout = [], Layout(tmp_path)
    with Store(layout, "s", on_repair=repairs.append) as store:
        store.append_user_turn("user", "test", "one")
        store.apply(TextDelta("two"))
        subprocess.run(["sed", "-i", "s/one/uno/", layout.conversation("s")], check=True)
        layout.inflight("s").unlink()
        store.apply(Done())
    assert [turn.text for turn in load_turns(layout, "s")] == ["uno", "two"]
    with Storage(tmp_path, sync="flush", on_repair=repairs.append) as storage:
        storage.create("log")
        replace(storage.path("log"), storage.path("log").read_bytes())
        storage.append("log", 1, 2)
        storage.flush("log")
        assert storage.load("log").records == [1, 2]
    assert [repair.session for repair in repairs] == ["s", "log"]


@pytest.mark.slow
@pytest.mark.parametrize("file", ["inflight.jsonl", "inbox.jsonl", "runs/*/run.json"])
def test_what_is_ours_alone_is_written_again_and_the_turn_outlives_a_crash(site, file):
    session = site.start().session()
    message, queued = session.send(f"gate {site.work}/go"), session.send("queued")
    pid = session.until_text("before")["pid"]
    os.truncate(only(session, file), 30)
    eventually(lambda: any("again from memory" in repair for repair in site.repairs()))
    site.crash_and_start()
    (site.work / "go").touch()
    assert session.answer(message)["text"] == "before after" and session.get()["pid"] == pid
    assert session.answer(queued)["status"] == "answered"


@pytest.mark.slow
@pytest.mark.parametrize("daemon", ["up", "down"])
@pytest.mark.parametrize("what", ["", "runs"])
def test_an_agent_whose_directory_was_removed_is_ended(site, daemon, what):
    session = site.start().session()
    session.send("count 9000 20")
    pid = session.until_text("1 2")["pid"]
    if daemon == "down":
        site.kill()
    shutil.rmtree(session.directory / what)
    if daemon == "down":
        site.start()
    eventually(lambda: not is_alive(pid))
    eventually(lambda: any("ended the agent" in repair for repair in site.repairs()))
    assert session.directory.exists() == bool(what)


@pytest.mark.slow
def test_an_agent_that_was_moved_with_its_state_directory_is_left_for_the_daemon_there(site):
    session = site.start().session()
    session.ask("one")
    pid, old = session.get()["pid"], site.state
    site.kill()
    old.rename(site.root / "moved")
    site.start().shut_down()
    site.configure(state_dir=str(site.root / "moved")).start()
    assert session.get()["pid"] == pid


def test_a_daemon_whose_state_directory_is_removed_ends_with_its_agents(site):
    site.start().session().ask("one")
    site.state.rename(site.root / "doomed")
    shutil.rmtree(site.root / "doomed")
    assert site.daemon.wait(20) == 0 and site.logs("the state directory is gone")
    assert not site.processes()


@pytest.mark.slow
def test_an_unknown_provider_type_is_damage_and_leaks_nothing(site):
    session = site.start().session()
    session.ask("one")
    site.kill()
    path = only(session, "runs/*/run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"provider": "novel/quick"}))
    daemon = psutil.Process(site.start().daemon.pid)
    assert {site.http.get(session.path).json()["code"] for _ in range(20)} == {"damaged"}
    eventually(lambda: not [file for file in daemon.open_files() if session.id in file.path])
    site.cli("fsck", "--repair")
    assert session.ask("two")["status"] == "answered" and len(site.processes()) == 2


def test_a_kill_in_the_middle_of_an_upload_leaves_nothing(site):
    session = site.start().session()
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(site.state / "daemon.sock"))
        head = f"POST /v1{session.path}/uploads?name=a HTTP/1.1\r\nHost: x\r\n"
        client.sendall(f"{head}Content-Length: 9999\r\n\r\nhalf".encode())
        eventually(lambda: list(site.state.rglob("*.tmp")))
        site.crash_and_start()
    assert not list(site.state.rglob("*.tmp"))

    site.shut_down()
    (session.directory / "uploads/.0123456789abcdef.tmp").write_text("as an older daemon left it")
    assert "cut short" in site.cli("fsck", "--repair").stdout
    assert not list(site.state.rglob("*.tmp"))


def test_a_long_text_or_an_upload_that_was_cut_does_not_pass_for_whole(site):
    session = site.start().session()
    upload = site.http.post(f"{session.path}/uploads?name=a.txt", content=b"12345").json()
    session.ask("prose 1")
    for path in (only(session, "blobs/*"), only(session, "uploads/*.txt")):
        os.truncate(path, 3)
    assert session.turns()[-1]["truncated"] and "cut here" in session.turns()[-1]["text"]
    assert (
        "only 3 of its 5 bytes" in session.try_post("messages", text="", attachments=[upload]).text
    )
    assert len(json.loads(site.cli("fsck", "--json", ok=False).stdout)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("is_made_again", [False, True])
def test_those_who_wait_for_a_removed_session_are_told_and_it_is_forgotten(site, is_made_again):
    session = site.start().session(id="s")
    asking = site.spawn("ask", "-s", "s", "gate never")
    session.until_text("before")
    session.send("queued")
    session.directory.rename(site.root / "doomed")
    shutil.rmtree(site.root / "doomed")
    if is_made_again:
        assert site.session(id="s").ask("fresh")["text"] == "You said: fresh"
    assert asking.wait(20) != 0
    assert "its directory was removed; forgot it, with 1 queued message" in site.repairs()
    assert not site.get("/status")["faults"]
    eventually(lambda: len(site.processes()) == 1 + is_made_again)


@pytest.mark.slow
def test_a_daemon_leaves_a_new_state_directory_at_its_path_to_the_new_daemon(site):
    old = site.start().daemon
    site.session(id="s").ask("one")
    old.send_signal(signal.SIGSTOP)
    shutil.rmtree(site.state)
    session = site.start().session(id="s")
    message = session.send(f"gate {site.work}/go")
    session.until_text("before")
    old.terminate()
    old.send_signal(signal.SIGCONT)
    assert old.wait(20) == 0
    (site.work / "go").touch()
    assert session.answer(message)["text"] == "before after" and len(site.processes()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("also", ["meta.json", "a restart"])
def test_an_open_turn_that_is_cut_while_text_streams_never_stops_the_daemon(site, also):
    session = site.start().session()
    message = session.send("count 400 5")
    session.until_text("1 2")
    os.truncate(inflight := session.directory / "inflight.jsonl", 0)
    eventually(lambda: not inflight.exists() or inflight.stat().st_size)
    if also == "meta.json":
        os.truncate(session.directory / also, 0)
        eventually(lambda: site.get("/status")["faults"])
        site.cli("fsck", "--repair")
        assert not site.get("/status")["faults"]
    else:
        site.cli("restart")
    assert session.answer(message)["text"] == counted(400)


@pytest.mark.slow
def test_a_queue_survives_the_cutting_of_both_of_the_inboxs_files(site):
    session = site.start().session()
    session.send(f"gate {site.work}/go")
    for _ in range(5):  # So much text moves these outcomes to settled.jsonl.
        site.http.delete(f"{session.path}/messages/{session.send('x' * 2**20)}")
    queued = session.send("queued")
    site.daemon.send_signal(signal.SIGSTOP)
    for name in ("inbox.jsonl", "settled.jsonl"):
        os.truncate(session.directory / name, 10)
    site.daemon.send_signal(signal.SIGCONT)
    session.get()
    site.crash_and_start()
    (site.work / "go").touch()
    assert session.answer(queued)["status"] == "answered"


@pytest.mark.slow
def test_a_session_whose_directory_is_replaced_by_a_copy_goes_on_with_its_queue(site):
    session = site.provider("quick", on_failure="continue").start().session()
    running, queued = session.send("gate never"), session.send("queued")
    pid = session.until_text("before")["pid"]
    subprocess.run(["cp", "-a", session.directory, site.root / "copy"], check=True)
    site.daemon.send_signal(signal.SIGSTOP)
    session.directory.rename(site.root / "original")
    (site.root / "copy").rename(session.directory)
    site.daemon.send_signal(signal.SIGCONT)
    eventually(lambda: site.prompts_run(session) == ["gate never", "queued"])
    assert session.answer(queued)["status"] == "answered" and not is_alive(pid)
    assert session.status(running) == "interrupted"
