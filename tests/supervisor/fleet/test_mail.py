"""Messages for a host that is off."""

import json
import signal
import socket
import sys

import pytest

from longwatch.store.errors import CorruptError, NewerFormatError
from longwatch.supervisor.fleet import records
from longwatch.supervisor.fleet.admin.layout import MAX_MAIL
from tests.supervisor.fleet.rig import (
    PROJECT,
    arrival,
    connected,
    post,
    prompts,
    remote_session,
    task,
)
from tests.support.site import eventually

# This daemon is killed just after a session has accepted a letter, before anything records that.
MORTAL = """
import os
from longwatch.supervisor.fleet import deliveries
deliveries.Deliverer._mark = lambda *_: os.kill(os.getpid(), 9)
from longwatch.supervisor.cli import main
main()
"""


def turn_off(desk, box):
    box.shut_down()
    eventually(lambda: not desk.get("/hosts")["hosts"][0]["is_up"])


@pytest.mark.slow
def test_a_repeat_of_a_message_that_went_straight_is_never_cancelled_for_certain(rig):
    desk, box = rig.host("desk", control=True), rig.host("box")
    session = remote_session(desk, "box", id="s", cwd=str(box.work))
    session.ask("ran", id="ran")  # Its sender may never have seen the receipt.
    turn_off(desk, box)
    desk.crash_and_start()
    connected(desk)
    for text in ("ran", "untried"):
        assert session.post("messages", id=text, text=text)["status"] == "kept"
    letters = {x["message_id"]: x["id"] for x in desk.get("/outbox")["letters"]}
    details = {k: desk.http.delete(f"/outbox/{v}").json()["detail"] for k, v in letters.items()}
    assert "may have it all the same" in details["ran"] and details["untried"] == ""


@pytest.mark.slow
def test_kept_messages_are_shown_can_be_cancelled_and_arrive_once_in_order(rig):
    desk, box = rig.host("desk", control=True), rig.host("box", projects=PROJECT)
    session = remote_session(desk, "box", id="s", cwd=str(box.work))
    turn_off(desk, box)
    for text in ("one", "one", "dropped"):
        assert session.post("messages", id=text, text=text)["status"] == "kept"
    other = desk.http.post(f"{session.path}/messages?compare=true", json={"id": "one", "text": "x"})
    assert other.json()["text_differs"]
    (desk.work / "note.txt").write_text("attached")
    kept = desk.cli("ask", "-s", "box:s", "--detach", "-a", "note.txt", "two")
    assert kept.stdout == "box:s\n" and "kept until box takes it" in kept.stderr
    desk.cli("ask", "-s", "box:typo", "--detach", "to nobody")
    desk.cli("ask", "--host", "box", "-s", "new", "-p", "app", "--detach", "in a new one")
    assert "has 3 messages for this session" in desk.cli("show", "box:s", ok=False).stderr
    desk.cli("stop", "box:s", "--message", "dropped")
    assert session.status("dropped") == "cancelled"

    regretted = desk.spawn("ask", "-s", "box:s", "regretted")
    assert b"Ctrl-C cancels it" in regretted.stderr.readline()
    regretted.send_signal(signal.SIGINT)
    assert b"was cancelled" in regretted.communicate()[1]
    patient = desk.spawn("ask", "-s", "box:s", "count 3")
    assert b"is kept" in patient.stderr.readline()
    assert desk.cli("outbox").stdout.count(" kept ") == 5
    assert "on the way" in desk.cli("fleet", "leave", ok=False).stderr

    desk.crash_and_start(), rig.kill_server(), rig.start_server(), box.start()
    assert patient.communicate()[0] == b"1 2 3\n"
    desk.cli("wait", "box:s", "box:new")
    assert [text.split("\n")[0] for text in [p for s, p in prompts(box) if s == "s"]] == [
        *("one", "two", "count 3")
    ]
    assert session.turns("user")[1]["attachments"][0]["name"] == "note.txt"
    [refused] = json.loads(desk.cli("outbox", "--json").stdout)
    assert (refused["status"], refused["detail"]) == ("refused", "there is no session typo")
    assert "there is no session typo" in desk.cli("wait", "box:typo", ok=False).stderr
    assert desk.cli("outbox", "--text", refused["id"][:8]).stdout == "to nobody\n"
    desk.cli("outbox", "--cancel", refused["id"][:8])
    assert not desk.get("/outbox")["letters"] and not [*desk.state.glob("fleet/outbox/*.letter")]


@pytest.mark.slow
def test_a_refusal_holds_up_nothing_and_stands_until_the_next_message(rig):
    desk, box = rig.host("desk", control=True), rig.host("box")
    remote_session(desk, "box", id="s", cwd=str(box.work))
    turn_off(desk, box)
    odd = post(desk, "box", "s", "odd", cwd="/a\0b").json()
    post(desk, "box", "s", "count 20 20")
    box.start()
    assert "no name has a NUL" in desk.cli("wait", "box:s", ok=False).stderr
    assert arrival(desk, odd)["status"] == "refused" and prompts(box) == [("s", "count 20 20")]
    desk.cli("ask", "-s", "box:s", "again"), desk.cli("wait", "box:s")


@pytest.mark.slow
def test_a_cancellation_holds_for_a_message_that_is_still_being_kept(rig):
    desk, box = rig.host("desk", control=True), rig.host("box")
    session = remote_session(desk, "box", id="s", cwd=str(box.work))
    box.daemon.send_signal(signal.SIGSTOP)
    body = json.dumps({"id": "m", "text": "regretted"})
    with socket.socket(socket.AF_UNIX) as sender:
        sender.connect(str(desk.state / "daemon.sock"))
        head = f"POST /v1{session.path}/messages HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}"
        sender.sendall(f"{head}\r\n\r\n{body}".encode())
        desk.get("/outbox"), desk.get("/status")  # By now the daemon asks whether the host is up.
    assert desk.http.delete(f"{session.path}/messages/m").json()["status"] == "cancelled"
    box.daemon.send_signal(signal.SIGCONT)
    desk.cli("ask", "-s", "box:s", "wanted")
    assert prompts(box) == [("s", "wanted")]


@pytest.mark.slow
def test_a_letter_that_comes_again_after_its_session_was_removed_does_not_run(rig):
    desk, box = rig.host("desk", control=True), rig.host("box", projects=PROJECT)
    turn_off(desk, box)
    letter = post(desk, "box", "s", "once", project="app").json()
    box.launch([sys.executable, "-c", MORTAL])
    assert box.daemon.wait() == -signal.SIGKILL
    rig.kill_server(), box.start()
    box.cli("wait", "s"), box.cli("rm", "s")
    rig.start_server()
    assert arrival(desk, letter)["status"] == "accepted"
    assert not box.get("/sessions")["sessions"] and prompts(box) == [("s", "once")]


def test_mail_and_tasks_outlast_the_servers_data_and_run_once(rig):
    desk = rig.host("desk", control=True)
    box = rig.host("box", projects=PROJECT, pool={"max_agents": 1})
    box.session(id="busy").send("gate go")
    unheard = task(desk, "unheard")
    desk.kill(), (box.work / "go").touch()
    eventually(lambda: ("unheard", "unheard") in prompts(box))
    box.cli("wait", "unheard"), box.shut_down()
    rig.lose_data(), connected(desk.start())
    assert "once box has said" in eventually(
        lambda: "lost its data" in (said := desk.get(f"/outbox/{unheard['id']}")["detail"]) and said
    )
    connected(box.start())
    assert arrival(desk, unheard)["session"] == "box:unheard"

    turn_off(desk, box)
    letters = [post(desk, "box", "s", text, project="app").json() for text in ("one", "two")]
    letters.append(task(desk, "waiting"))
    rig.lose_data()
    letters.append(post(connected(desk), "box", "s", "three").json())
    assert any("has lost its data" in repair for repair in desk.repairs())
    box.start()
    assert [arrival(desk, letter)["status"] for letter in letters] == ["accepted"] * 4
    desk.cli("wait", "box:s", "any:waiting")
    assert [text for name, text in prompts(box) if name == "s"] == ["one", "two", "three"]
    assert sorted(name for name, _ in prompts(box) if name != "s") == ["busy", "unheard", "waiting"]


@pytest.mark.slow
def test_a_full_queue_holds_up_only_its_own_session(rig):
    desk, box = (
        rig.host("desk", control=True),
        rig.host("box", projects=PROJECT, pool={"max_queue": 1}),
    )
    box.session(id="full").send("gate go")
    staged = desk.http.post("/uploads?name=a.bin", content=b"attached").json()["stored_name"]
    message = {"id": "m", "text": "first", "attachments": [staged]}
    desk.post("/outbox", host="box", session={"id": "full"}, message=message)
    dropped, last = (post(desk, "box", "full", text).json() for text in ("dropped", "last"))
    others = post(desk, "box", "other", "mail", project="app").json(), task(desk, "task")
    assert [arrival(desk, letter)["status"] for letter in others] == ["accepted"] * 2
    eventually(lambda: "letters to full: this session's queue" in box.cli("status").stdout)
    assert desk.http.delete(f"/outbox/{dropped['id']}").json()["status"] == "cancelled"
    (box.work / "go").touch()
    assert arrival(desk, last)["status"] == "accepted"
    desk.cli("wait", "box:full")
    ran = [text.split("\n")[0] for name, text in prompts(box) if name == "full"]
    assert ran == ["gate go", "first", "last"]
    assert len([*box.state.glob("sessions/full/uploads/*.bin")]) == 1
    assert "first" not in "".join(p.read_text() for p in desk.state.glob("fleet/outbox/*.json"))


@pytest.mark.slow
def test_a_record_of_a_newer_version_is_reported_and_left_alone(rig):
    desk = rig.host("desk", control=True)
    rig.invite("box")
    letter = post(desk, "box", "s", "hi").json()
    desk.shut_down()
    path = desk.state / f"fleet/outbox/{letter['id']}.json"
    path.write_text(newer := json.dumps(json.loads(path.read_text()) | {"version": 99}))
    connected(desk.start())
    assert any("version 99" in repair for repair in desk.repairs())
    assert not desk.get("/outbox")["letters"] and post(desk, "box", "s", "hi").status_code == 409
    assert path.read_text() == newer and path.with_suffix(".letter").exists()
    with pytest.raises(NewerFormatError):
        records.OUTBOX_FILE.read(path)
    path.with_suffix(".letter").write_bytes(path.with_suffix(".letter").read_bytes()[:-1] + b"?!")
    with pytest.raises(CorruptError):
        records.check_letter(path.with_suffix(".letter"))


@pytest.mark.timeout(600)
@pytest.mark.torture
def test_a_full_mailbox_refuses_for_that_host_alone(rig):
    desk = rig.host("desk", control=True)
    rig.invite("away"), rig.invite("other")
    letters = [post(desk, "away", "s", f"m{number}").json() for number in range(MAX_MAIL)]
    refusal = post(desk, "away", "s", "one more")
    assert refusal.status_code == 429 and "away's mailbox is full" in refusal.text
    assert post(desk, "other", "s", "fits").is_success
    assert desk.http.delete(f"/outbox/{letters[0]['id']}").json()["status"] == "cancelled"
    assert post(desk, "away", "s", "one more").json()["status"] == "kept"

    large = desk.http.post("/uploads?name=big", content=bytes(7_500_000)).json()["stored_name"]
    message = {"id": "m", "text": "see", "attachments": [large]}
    body = {"host": "other", "session": {"id": "s"}, "message": message}
    assert desk.http.post("/outbox", json=body).status_code == 413
