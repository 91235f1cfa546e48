"""Real power loss, a really full disk, and real errors from fsync. Mounting needs root."""

import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from tests.support.disks import fill, mounted
from tests.support.needs import need
from tests.support.site import LONGWATCH, QUICK, Session, counted, eventually


def cut_the_power_and_boot(site, rounds):
    """The image of a mounted file system has what was synced and nothing else."""
    need(shutil.which("mkfs.ext4"), "mkfs.ext4")
    image = site.root / "disk0.img"
    subprocess.run(["mkfs.ext4", "-q", image, "24M"], check=True, capture_output=True)
    accepted, finished, shown = [], [], None
    for number in range(rounds + 1):
        with mounted(site, f"disk{number}", "-o", "loop,commit=600", image) as point:
            site.configure(state_dir=str(point / "state")).start()
            session = Session(site, "s") if number else site.session(id="s")
            if accepted:
                session.until(lambda snapshot: snapshot["held"] == 1)
                session.post("resume")
                session.answer(accepted[-1])
                answers = session.turns("assistant")
                assert [turn["message_ids"] for turn in answers] == [[key] for key in accepted]
                assert all(turn in answers for turn in finished)
                cut = answers[-2]
                assert cut["truncated"] and counted(9000).startswith(cut["text"])
                assert cut["text"].startswith(shown) and answers[-1]["status"] == "answered"
            if number == rounds:
                assert len(site.prompts_run(session)) == len(accepted)
                return
            finished.append(session.ask("before"))
            accepted += [*finished[-1]["message_ids"], session.send("count 9000 5")]
            shown = session.until_text(f" {10 + 7 * number} ")["partial_text"]
            time.sleep(1)  # the promise: what was shown a second ago is safe
            accepted.append(session.send("queued"))
            for process in site.processes():
                process.suspend()
            image = shutil.copyfile(image, site.root / f"disk{number + 1}.img")


@pytest.mark.slow
def test_power_loss(site):
    cut_the_power_and_boot(site, rounds=2)


@pytest.mark.torture
@pytest.mark.timeout(900)
def test_power_loss_many_times(site):
    cut_the_power_and_boot(site, rounds=25)


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["quick", "claude", "codex"])
def test_on_a_full_disk_messages_are_refused_and_work_goes_on_when_there_is_room(site, provider):
    with mounted(site, "small", "-t", "tmpfs", "-o", "size=8m", "tmpfs") as point:
        site.provider("quick", command=["sh", "-c", '"$@"; exit', "wrapper", *QUICK])
        session = site.configure(state_dir=str(point / "state")).start().session(provider)
        running, queued = session.send("count 400 5"), session.send("count 3")
        pid = session.until_text("1 2")["pid"]
        fill(point)
        refusal = session.try_post("messages", id="refused", text="x" * 9000)
        assert refusal.status_code == 507 and "No space left" in refusal.json()["detail"]
        writer = psutil.Process(pid).children()[0] if provider == "quick" else psutil.Process(pid)
        eventually(lambda: writer.status() == psutil.STATUS_STOPPED)
        assert "No space left" in eventually(lambda: site.get("/status")["faults"])[session.id]
        assert site.post("/wait", sessions=[session.id], timeout=0)["outcome"] == "timeout"
        site.crash_and_start()

        (point / "filler").unlink()
        eventually(lambda: not site.get("/status")["faults"])
        assert session.answer(running)["text"] == counted(400)
        assert session.answer(queued)["text"] == "1 2 3"
        assert session.get()["pid"] == pid and len(session.turns()) == 4
        assert site.http.get(f"{session.path}/messages/refused").status_code == 404


def test_a_task_whose_worktree_finds_the_disk_full_waits_for_room(site, git):
    (site.work / "large").write_bytes(bytes(2**20))
    git("add", "."), git("commit", "-qm", "large")
    site.start()
    with mounted(site, site.state / "worktrees", "-t", "tmpfs", "-o", "size=8m", "tmpfs") as point:
        first = site.session(worktree=True)
        first.ask("count 1"), fill(point)
        second = site.session(worktree=True, after=[first.id])
        message = second.send("count 3")
        second.until(lambda found: "will be tried again" in (found["blocked"] or ""))
        (point / "filler").unlink()
        assert second.answer(message)["text"] == "1 2 3"


def test_stop_and_shutdown_end_the_agent_on_a_full_disk(site):
    with mounted(site, "small", "-t", "tmpfs", "-o", "size=8m", "tmpfs") as point:
        site.configure(state_dir=str(point / "state")).start()
        stopped, other = site.session(), site.session()
        for session in (stopped, other):
            session.send("count 9000 2")
            session.until_text("1 2")
        fill(point)
        eventually(lambda: len(site.get("/status")["faults"]) == 2)
        assert stopped.post("interrupt")["stopped"]
        assert len(site.processes()) == 2
        site.shut_down()
        assert not site.processes()
        (point / "filler").unlink()
        site.start()
        for session in (stopped, other):
            (turn,) = session.turns("assistant")
            assert turn["truncated"] and turn["text"].startswith("1 2")


@pytest.mark.parametrize("stopped_in", ["a turn", "its check"])
def test_a_stop_on_a_full_disk_outlasts_the_daemon(site, stopped_in):
    with mounted(site, "small", "-t", "tmpfs", "-o", "size=8m", "tmpfs") as point:
        site.configure(state_dir=str(point / "state")).start()
        session = site.session(settings={"recover": "all"})
        if stopped_in == "a turn":
            session.send("count 9000 2"), session.until_text("1 2")
        else:
            session.send("hello", until={"command": "sleep 600"})
            eventually(lambda: ["sleep", "600"] in site.commands().values())
        fill(point)
        assert session.post("interrupt")["stopped"]
        site.kill()
        (point / "filler").unlink()
        site.start()
        found = session.until(lambda snapshot: snapshot["state"] == "idle")
        assert found["last_status"] == "interrupted" and "stopped by" in found["last_error"]
        assert len(site.prompts_run(session)) == 1
        assert session.ask("next")["status"] == "answered"
        assert not (session.directory / "stopped").exists()


def test_a_stop_that_leaves_no_trace_on_the_disk_says_so(site):
    with mounted(site, "small", "-t", "tmpfs", "-o", "size=8m", "tmpfs") as point:
        site.configure(state_dir=str(point / "state")).start()
        (session := site.session()).send("count 9000 2")
        session.until_text("1 2")
        fill(point)
        eventually(lambda: site.get("/status")["faults"])
        subprocess.run(["mount", "--bind", "-r", *[session.directory] * 2], check=True)
        refusal = session.try_post("interrupt")
        assert refusal.status_code == 507 and "the agent was ended, but" in refusal.text
        assert len(site.processes()) == 1


@pytest.mark.parametrize("prompt", ["complain 40", "huge 40"])
def test_an_agent_that_fills_the_disk_does_not_block_the_cure(site, prompt):
    with mounted(site, "small", "-t", "tmpfs", "-o", "size=32m", "tmpfs") as point:
        site.configure(state_dir=str(point / "state")).start()
        hog, other = site.session(), site.session()
        other.ask("before")
        message = hog.send(prompt)
        if prompt.startswith("huge"):
            eventually(lambda: site.logs("session failed") or site.logs("agent ended"))
            hog.post("interrupt")
        eventually(lambda: site.http.get(hog.path).json().get("last_status"))
        eventually(lambda: shutil.disk_usage(point).free > 20 * 2**20)
        eventually(lambda: other.try_post("messages", id="after", text="after").is_success)
        assert other.answer("after")["status"] == "answered"
        expected = "interrupted" if prompt.startswith("huge") else "answered"
        assert hog.answer(message)["status"] == expected


@pytest.mark.parametrize("name", ["inbox.jsonl", "conversation.jsonl", "inflight.jsonl"])
def test_a_sync_that_fails_is_never_taken_for_success(site, name):
    need(strace := shutil.which("strace"), "strace")
    session = site.start().session()
    session.ask("first")
    site.kill()
    inject = [
        "-P",
        session.directory / name,
        "-e",
        "trace=fsync",
        "-e",
        "inject=fsync:error=EIO:when=2",
    ]
    site.start([strace, "-f", "-qq", "-o", site.root / "trace", *inject, LONGWATCH])
    texts = [f"count {number}" for number in range(2, 12)]
    for text in texts:
        eventually(lambda text=text: session.try_post("messages", id=text, text=text).is_success)
    session.answer(texts[-1])
    assert "INJECTED" in (site.root / "trace").read_text()
    assert site.prompts_run(session) == ["first", *texts]
    assert [turn["text"] for turn in session.turns("assistant")[1:]] == [
        *map(counted, range(2, 12))
    ]
    os.kill(site.get("/status")["pid"], signal.SIGTERM)


def test_a_check_that_passes_on_a_full_disk_is_stored_as_passed(site):
    with mounted(site, "disk", "-t", "tmpfs", "-o", "size=12m", "tmpfs") as point:
        site.configure(state_dir=str(point / "state"), limits={"min_free_disk": 0}).start()
        session = site.session()
        session.send(
            "fix it", until={"command": "touch began; until [ -e go ]; do sleep 0.01; done"}
        )
        eventually((site.work / "began").exists)
        fill(point)
        (site.work / "go").touch()
        eventually(lambda: not any("check" in argv for argv in site.commands().values()))
        (point / "filler").unlink()
        assert site.post("/wait", sessions=[session.id])["outcome"] == "finished"
        assert [turn["check"]["outcome"] for turn in session.turns("system")] == ["passed"]


def test_a_mark_that_cannot_be_looked_at_is_no_stop(site):
    session = site.start().session()
    session.send(f"gate {site.root}/go"), session.until_text("before")
    site.kill()
    (mark := session.directory / "stopped").symlink_to("stopped")  # A look at it fails.
    site.launch()
    eventually(lambda: "session failed" in site.log_file.read_text())
    mark.unlink(), (site.root / "go").touch()
    site.crash_and_start()
    session.until(lambda snapshot: snapshot["last_status"] == "answered")


@pytest.mark.parametrize("daemon_dies", [False, True])
def test_a_stop_on_a_full_disk_cancels_the_waiting_message_and_no_other(site, daemon_dies):
    with mounted(site, "small", "-t", "tmpfs", "-o", "size=8m", "tmpfs") as point:
        site.configure(state_dir=str(point / "state"), pool={"max_agents": 1}).start()
        busy, session = site.session(), site.session()
        busy.send(f"gate {site.root}/go"), busy.until_text("before")
        stopped, behind = session.send("hello " + "x" * 9000), session.send("count 2")
        fill(point)
        assert session.post("interrupt")["stopped"]
        if daemon_dies:
            site.kill()
        (point / "filler").unlink(), (site.root / "go").touch()
        if daemon_dies:
            site.start()
            session.until(lambda found: found["queue"] and found["queue"][0]["held"])
            session.post("resume")
        session.answer(behind)
        assert site.prompts_run(session) == ["count 2"]
        assert session.status(stopped) == "cancelled"
