"""The real daemon under an imitation of macOS. macos/sitecustomize.py lists the differences."""

import os
import select
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.needs import chiefly, need
from tests.support.ports import free_address
from tests.support.site import LONGWATCH, QUICK, eventually, is_alive

LONGER_THAN_A_PIPE = "x" * 300_000 + "\nlength"


@pytest.fixture
def macos(site):
    """The directory through which the imitation is steered."""
    need(sys.platform == "linux", "Linux, on which the imitation is built")
    (control := site.root / "macos").mkdir()
    (control / "clock").write_text("0")
    (control / "boot").write_text("A91B328B-0000-0000-0000-000000000001")
    site.env |= {"PYTHONPATH": str(Path(__file__).with_name("macos")), "MACOS": str(control)}
    yield control
    assert (control / "loaded").exists(), "the imitation did not load"


def set_clock(macos, seconds):
    (macos / "clock.new").write_text(str(seconds))
    (macos / "clock.new").replace(macos / "clock")


def syncs(macos):
    return [tuple(line.split(" ", 1)) for line in (macos / "syncs").read_text().splitlines()]


def send_to_a_frozen_agent(site, session):
    """Returns while a helper is in the middle of writing the message."""
    session.ask("first")
    os.kill(agent := session.get()["pid"], signal.SIGSTOP)
    message = session.send(LONGER_THAN_A_PIPE)
    (path,) = session.directory.glob("runs/*/stdin")
    with path.open("r+b", buffering=0) as fifo:
        eventually(lambda: select.select([fifo], [], [], 0)[0], "the message's first bytes")
    children = psutil.Process(site.daemon.pid).children()
    (helper,) = [child.pid for child in children if child.pid != agent and is_alive(child.pid)]
    return agent, helper, message


@pytest.mark.slow
@chiefly("codex")
def test_messages_and_decisions_reach_an_agent(site, macos, cli):
    session = site.start().session(cli)
    message = session.send("Longer than PIPE_BUF. " * 50 + "\nrun touch made.txt")
    session.decide(session.approval())
    assert session.answer(message)["status"] == "answered" and (site.work / "made.txt").exists()
    site.shut_down()
    assert site.processes() == []


@pytest.mark.slow
def test_the_next_daemon_does_not_write_into_a_long_message(site, macos):
    session = site.start().session()
    agent, helper, message = send_to_a_frozen_agent(site, session)
    os.kill(helper, signal.SIGSTOP)
    try:
        site.kill()
        os.kill(agent, signal.SIGCONT)  # it empties the pipe, so there is room in mid-line
        site.start()
        after = session.send("next")
        assert site.session().ask("hello")["status"] == "answered"  # so it has had time to try
    finally:
        os.kill(helper, signal.SIGCONT)
    assert session.answer(message)["text"] == str(len(LONGER_THAN_A_PIPE))
    assert session.answer(after)["text"] == "You said: next" and session.get()["pid"] == agent


def test_a_write_helper_ends_with_its_agent(site, macos):
    agent, helper, _ = send_to_a_frozen_agent(site, site.start().session())
    site.kill()
    os.kill(agent, signal.SIGKILL)
    eventually(lambda: not is_alive(helper), "the helper to end")


@pytest.mark.slow
def test_setting_the_clock_loses_no_agent(site, macos):
    session = site.start().session()
    message = session.send(f"gate {site.work}/go")
    pid = session.until_text("before")["pid"]
    set_clock(macos, 3600)
    site.cli("restart")
    set_clock(macos, -90)
    (site.work / "go").touch()
    assert session.answer(message)["text"] == "before after"
    site.crash_and_start()
    set_clock(macos, 5)
    assert session.ask("again")["status"] == "answered" and session.get()["pid"] == pid
    assert session.ask("die 1")["status"] == "interrupted"


def test_after_a_reboot_no_process_is_taken_for_an_agent(site, macos):
    unmarked = ["env", "-u", "LONGWATCH_RUN", "-u", "LONGWATCH_RUN_DIRECTORY", *QUICK]
    site.provider("quick", command=unmarked)
    session = site.start().session()
    message = session.send("gate never")
    pid = session.until_text("before")["pid"]
    site.kill()
    (macos / "boot").write_text("A91B328B-0000-0000-0000-000000000002")
    site.start()
    assert session.answer(message)["status"] == "interrupted" and session.get()["pid"] is None
    site.shut_down()
    assert is_alive(pid)  # it stands for a stranger with the same pid and start time


def test_every_sync_empties_the_drives_cache(site, macos):
    session = site.start().session()
    upload = site.http.post(f"{session.path}/uploads?name=a.txt", content=b"text").json()
    session.ask("hello", attachments=[upload])
    site.shut_down()
    assert {kind for kind, _ in syncs(macos)} == {"full"}
    paths = [Path(path) for _, path in syncs(macos)]
    assert {"inbox.jsonl", "conversation.jsonl", session.id} <= {path.name for path in paths}
    assert session.directory / "uploads" in {path.parent for path in paths}


def test_a_file_system_that_refuses_a_full_sync_gets_a_plain_one(site, macos):
    (macos / "no-full").touch()
    session = site.start().session()
    assert session.ask("hello")["status"] == "answered"
    assert ("cached", str(session.directory / "conversation.jsonl")) in syncs(macos)


def test_an_orphan_whose_environment_is_hidden_ends_with_its_agent(site, macos):
    wrapper = ["sh", "-c", '(sleep 905 &); exec "$@"', "sh"]
    site.provider("quick", command=wrapper + site.settings["providers"]["quick"]["command"])
    site.start().session().ask("hello")
    eventually(lambda: ["sleep", "905"] in site.commands().values())
    site.shut_down()
    assert site.processes() == []


@pytest.mark.slow
def test_an_agents_own_process_is_known_on_the_socket_and_over_tcp(site, macos):
    address = free_address()
    session = site.configure(http={"listen": address}).start().session("claude", id="asker")
    session.send("run touch made.txt")
    approval = session.approval()
    url = f"http://{address}/v1{session.path}/approvals/{approval['id']}"
    headers = {"Authorization": f"Bearer {(site.state / 'token').read_text().strip()}"}
    (site.work / "approve.py").write_text(
        f"import httpx2; print(httpx2.post({url!r}, json={{'decision': 'allow'}}, "
        f"headers={headers}, trust_env=False).text)"
    )
    other = site.session("claude")
    message = other.send(f"run {sys.executable} approve.py; {LONGWATCH} approve asker 2>&1")
    other.decide(other.approval())
    said = other.answer(message)["text"]
    assert "cannot decide an approval" in said and "cannot read a session such as asker" in said
    site.cli("deny", "asker")  # a person still can
    assert not (site.work / "made.txt").exists()


def test_the_daemon_gets_more_than_256_descriptors(site, macos):
    soft, hard = psutil.Process(site.start().daemon.pid).rlimit(psutil.RLIMIT_NOFILE)
    assert soft == min(10240, hard)


def test_a_socket_path_that_only_linux_allows_is_refused_by_name(site, macos):
    site.configure(state_dir=f"{site.root}/".ljust(104 - len("/daemon.sock"), "s"))
    assert "104 bytes and the limit is 103" in site.cli("serve", ok=False).stderr
