import json
import os
import shutil
import time

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.needs import chiefly
from tests.support.site import Session, eventually, is_alive


def gated(site, name):
    session = site.session(id=name)
    session.message = session.send(f"gate {site.work}/{name}")
    return session


def test_waiting_sessions_see_their_place_and_are_served_in_order(site):
    site.configure(pool={"max_agents": 1}).start()
    sessions = [gated(site, name) for name in "cabd"]
    sessions[0].until_text("before")
    assert [(s.get()["state"], s.get()["place"]) for s in sessions[1:]] == [
        ("queued", n) for n in (1, 2, 3)
    ]
    assert "queued #2" in site.cli("ls").stdout
    assert sessions.pop(2).post("interrupt")["cancelled"]
    sessions[2].until(lambda snapshot: snapshot["place"] == 2)
    for session in sessions:
        session.until_text("before")
        assert len(site.processes()) == 2  # the daemon, and one agent
        (site.work / session.id).touch()
    assert [line["session"] for line in site.logs("agent started")] == ["c", "a", "d"]


def test_the_longest_idle_agent_gives_up_its_slot(site):
    site.configure(pool={"max_agents": 2}).start()
    first, second, third = (site.session() for _ in range(3))
    for session in (first, second, first, third):
        session.ask("hi")
    assert [bool(session.get()["pid"]) for session in (first, second, third)] == [True, False, True]


@pytest.mark.slow
def test_adopted_agents_count_and_the_line_keeps_its_order_through_a_crash(site):
    site.configure(pool={"max_agents": 2}).start()
    sessions = [gated(site, name) for name in "yzdcba"]
    sessions[1].until_text("before")
    site.crash_and_start()
    eventually(lambda: [session.get()["place"] for session in sessions] == [None, None, 1, 2, 3, 4])
    assert site.get("/status")["counts"]["agents"] == 2


@pytest.mark.slow
def test_an_agent_is_not_idle_in_an_approval_or_with_a_background_task(site):
    site.configure(pool={"idle_timeout": "50ms"}).start()
    session, yardstick = site.session("claude"), site.session()

    def outlast_an_idle_agent():
        yardstick.ask("hi")
        yardstick.until(lambda snapshot: snapshot["pid"] is None)

    message = session.send("background touch x; while [ ! -e go ]; do sleep 0.05; done")
    approval, pid = session.approval(), session.get()["pid"]
    outlast_an_idle_agent()
    session.decide(approval)
    session.answer(message)
    site.crash_and_start()
    outlast_an_idle_agent()
    assert is_alive(pid)
    (site.work / "go").touch()
    session.until(lambda snapshot: snapshot["pid"] is None)
    assert session.turns()[-1]["text"] == "Noted."


def test_a_full_queue_or_line_is_a_429_but_a_repeat_is_not(site):
    site.configure(pool={"max_agents": 1, "max_queue": 2, "max_waiting": 1}).start()
    running, waiting = gated(site, "a"), gated(site, "b")
    waiting.until(lambda snapshot: snapshot["place"])
    queued = running.send("second")
    for session, key in ((running, "max_queue"), (site.session(), "max_waiting")):
        refusal = session.try_post("messages", text="one too many")
        assert (
            refusal.status_code == 429 and key in refusal.text and "retry-after" in refusal.headers
        )
    assert running.post("messages", id=queued, text="second")["status"] == "queued"


def test_a_child_that_eats_memory_fails_one_turn_and_names_the_cause(site):
    site.configure(limits={"memory": "100MiB"}).start()
    bystander, glutton = gated(site, "a"), site.session()
    turn = glutton.ask("eat 200")
    assert (turn["status"], turn["text"]) == ("failed", "eating") and "limits.memory" in turn[
        "error"
    ]
    assert len(site.processes()) == 2 and glutton.ask("hi")["status"] == "answered"
    (site.work / "a").touch()
    assert bystander.answer(bystander.message)["status"] == "answered"


@pytest.mark.slow
@chiefly("claude")
def test_a_turn_that_runs_out_of_time_keeps_its_text(site, cli):
    session = site.configure(limits={"turn_time": "3s"}).start().session(cli)
    turn = session.ask("count 1000 30")
    assert turn["status"] == "failed" and "limits.turn_time" in turn["error"]
    assert turn["text"].startswith("1 2") and session.ask("say hi")["text"] == "hi"


def test_a_token_budget_ends_the_turn_and_holds_for_the_session(site, cli):
    site.configure(limits={"session_tokens": 200}).provider(cli, approvals="allow").start()
    session = site.session(cli)
    assert session.ask("say one")["status"] == "answered"
    if cli == "claude":  # codex reports a response's tokens only after its tool call
        assert "220 tokens" in session.ask("run sleep 600")["error"]
    else:
        session.ask("say two")
    site.crash_and_start()
    assert "limits.session_tokens" in session.ask("say more")["error"]
    assert site.session(cli).ask("say other")["status"] == "answered"


def test_a_cost_budget(site):
    session = site.configure(limits={"session_cost_usd": 0.001}).start().session("claude")
    turns = [session.ask("say hi") for _ in range(3)]
    assert [turn["status"] for turn in turns] == ["answered", "answered", "failed"]
    assert "$0.0012" in turns[2]["error"]


@pytest.mark.slow
@pytest.mark.parametrize("key", ["min_free_memory", "min_free_disk"])
def test_no_agent_starts_while_the_host_is_short(site, key):
    session = site.configure(limits={key: "999999GiB"}).start().session()
    message = session.send("hi")
    snapshot = session.until(lambda snapshot: snapshot["blocked"])
    assert (snapshot["state"], snapshot["pid"]) == ("queued", None) and key in site.cli("ls").stdout
    assert key in site.cli("doctor", ok=False).stdout
    site.configure(limits={key: 0}).cli("restart")
    assert session.answer(message)["status"] == "answered"


@pytest.mark.slow
def test_ls_status_and_metrics_show_what_agents_use(site):
    session = site.start().session("claude")
    session.ask("say hi")
    site.crash_and_start()
    session.ask("say hi"), session.ask("fail 400")
    session.send("hang"), session.send("say queued")
    session.until(lambda snapshot: snapshot["queued"] == 1)
    (listed,) = json.loads(site.cli("ls", "--json").stdout)
    assert listed["memory_bytes"] > 50_000_000 and listed["cpu_percent"] > 0
    for command in ("ls", "status"):
        assert all(mark in site.cli(command).stdout for mark in ("%", "MiB", "$0.00"))

    text = site.http.get("http://localhost/metrics").text
    found = {
        (sample.name.removeprefix("longwatch_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    ones = [("turns_total", "answered"), ("turns_total", "failed"), ("queue_depth",), ("agents",)]
    ones += [("adoptions_total",), ("repairs_total",), ("first_text_seconds_count",)]
    assert [found[key] for key in ones] == [1] * len(ones) and session.id not in text
    assert found["agent_memory_bytes",] > 50_000_000


def test_stderr_gives_its_space_back(site):
    session = site.start().session()
    session.ask("hi")
    (stderr,) = session.directory.glob("runs/*/stderr")
    stderr.write_bytes(b"noise\n" * 1_000_000)
    site.crash_and_start()
    eventually(lambda: stderr.stat().st_blocks * 512 < 100_000)


@pytest.mark.slow
@pytest.mark.parametrize("retention", ["never", "30d"])
def test_only_a_retention_setting_deletes_and_only_old_idle_sessions(site, retention):
    old, fresh = site.start().session(id="old"), site.session(id="fresh")
    old.ask("hi"), fresh.ask("hi")
    site.shut_down()
    busy = gated(site.start(), "busy")
    busy.until_text("before")
    site.kill()
    for path in [*old.directory.iterdir(), *busy.directory.iterdir()]:
        os.utime(path, (0, time.time() - 31 * 86400))
    site.configure(retention=retention).start()
    if retention != "never":
        eventually(lambda: site.logs("session expired"))
    kept = [session["id"] for session in site.get("/sessions")["sessions"]]
    assert kept == ["busy", "fresh", "old"][: 3 if retention == "never" else 2]


def test_a_secret_comes_from_a_file_and_shows_nowhere(site):
    (key := site.root / "key").write_bytes(b"\xef\xbb\xbfthe-secret\r\n")
    session = site.provider("quick", env_files={"API_KEY": "key"}).start().session()
    session.ask("hi")
    assert psutil.Process(session.get()["pid"]).environ()["API_KEY"] == "the-secret"
    stored = [path.read_text() for path in site.state.rglob("*.json*")]
    shown = [site.cli(command, "--json").stdout for command in ("status", "doctor", "ls")]
    assert "the-secret" not in "".join([*stored, *shown, site.log_file.read_text()])
    key.unlink()
    assert f"cannot read the secret {key}" in site.session().ask("hi")["error"]


@pytest.mark.slow
def test_doctor_gives_versions_and_a_remedy_with_each_failure(site):
    del site.settings["providers"]["quick"]
    healthy = site.configure(default_provider="claude").cli("doctor").stdout
    assert healthy.count("whether it is logged in was not checked") >= 2
    assert "2.1.358" in healthy and "0.167.0" in healthy and not site.state.exists()

    (script := site.work / "needs-node").write_text(f"#!{shutil.which('env')} node\n")
    script.chmod(0o700)
    site.provider("claude", command=[str(script)]).provider("codex", command=["absent"])
    site.configure(projects={"gone": {"cwd": "gone"}, "plain": {"cwd": "work", "worktree": True}})
    checks = json.loads(site.cli("doctor", "--json", ok=False).stdout)
    remedies = {check["name"]: check["remedy"] for check in checks if check["result"] == "failed"}
    assert list(remedies) == ["provider claude", "provider codex", "project gone", "project plain"]
    assert all(remedies.values()) and "node" in remedies["provider claude"]
    site.configure(nonsense=1)
    assert "unknown key nonsense" in site.cli("doctor", ok=False).stdout


@pytest.mark.torture
@pytest.mark.timeout(3600)
def test_a_soak_shows_memory_and_descriptors_flat(site):
    site.configure(pool={"max_agents": 16}).start()
    sessions = [site.session(id=f"s{number}") for number in range(200)]
    readings = []
    for lap in range(10):
        if lap in (1, 2, 3):  # early, so that one daemon then runs long enough to show a leak
            site.cli("restart") if lap % 2 else site.crash_and_start()
        last = [[session.send("count 20") for _ in range(5)][-1] for session in sessions]
        for session, message in zip(sessions, last, strict=True):
            eventually(
                lambda session=session, message=message: session.status(message) == "answered"
            )
        daemon = psutil.Process(site.daemon.pid)
        readings.append((daemon.memory_info().rss // 2**20, daemon.num_fds()))
    print(f"\nMiB and descriptors after each 1,000 turns: {readings}")
    assert all(len(Session(site, s.id).turns("assistant")) == 50 for s in sessions)
    assert readings[-1][0] <= readings[4][0] + 5 and readings[-1][1] <= readings[4][1] + 10
    assert len(list(site.state.glob("sessions/*/runs/*"))) <= 16
