"""Schedules in a real daemon, on a clock that the test sets."""

import json
import shutil
import sys
from datetime import datetime

import pytest

from longwatch.supervisor.automation.schedules.records import MAX_RUNS_KEPT, ids_for_due
from tests.supervisor.automation.scheduling import (
    Schedule,
    light_fuse,
    prompts,
    set_clock,
    start_at,
    try_put,
)
from tests.supervisor.automation.stream import told
from tests.support.as_an_agent import CLIENT
from tests.support.site import PATIENCE, Session, eventually

NOON, NIGHTLY = "2027-01-01T12:00", "0 2 * * *"


@pytest.mark.slow
def test_each_due_time_runs_once_through_sleep_downtime_and_a_clock_set_back(site):
    job = Schedule(start_at(site, NOON), cron=NIGHTLY)
    set_clock(site, "2027-01-02T02:00")
    first = job.ended(1)
    assert (first["trigger"], first["message_id"]) == ("due", "schedule:job:20270102T020000Z")
    set_clock(site, "2027-01-05T09:00")
    assert job.ended(2)["trigger"] == "catch_up"
    site.kill()
    start_at(site, "2027-01-07T09:00")
    job.ended(3)

    set_clock(site, "2027-01-07T01:00")
    job.put(cron="0 2 * * 0-6")
    set_clock(site, "2027-01-07T02:00")
    assert job.post("pause")["next"] == []
    set_clock(site, "2027-01-09T09:00")
    assert job.post("resume")["next"][0] == "2027-01-10T02:00:00Z"
    set_clock(site, "2027-01-10T02:00")
    job.ended(4)
    assert job.history() == [
        ("01-02T02:00", "answered", 1),
        ("01-03T02:00", "missed", 2),
        ("01-05T02:00", "answered", 1),
        ("01-06T02:00", "missed", 1),
        ("01-07T02:00", "answered", 1),
        ("01-10T02:00", "answered", 1),
    ]

    # Even a schedule that has forgotten its past finds the message in its session.
    site.http.delete(job.path)
    set_clock(site, NOON)
    job.put(at="2027-01-02 02:00")
    set_clock(site, "2027-01-02T02:00")
    assert job.ended(1)["session"] == first["session"] and job.get()["state"] == "done"
    site.http.delete(job.path)
    set_clock(site, NOON)
    job.put(at="2027-01-02 02:00", text="other")
    set_clock(site, "2027-01-02T02:00")
    assert "another text" in job.ended(1)["cause"]
    assert len(prompts(site)) == len({session for session, _ in prompts(site)}) == 4

    # The id of a request belongs to one schedule, and outlasts its history.
    asked = job.post("run", id="x")
    job.ended(2)
    site.http.delete(job.path)
    job.put(cron="@yearly", text=f"gate {site.root / 'go'}")
    again = job.post("run", id="x")
    assert again["session"] != asked["session"]
    for _ in range(MAX_RUNS_KEPT):
        job.post("run")
    (site.root / "go").touch()
    job.ended(1)
    job.post("run")
    assert again["session"] not in [run["session"] for run in job.get()["runs"]]
    assert job.post("run?compare=true", id="x")["replayed"] and job.get()["totals"]["runs"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("can_start", [True, False])
def test_a_kill_at_any_step_of_a_start_gives_one_turn(site, can_start):
    (place := site.work / "place").mkdir()
    job = Schedule(start_at(site, NOON), cron=NIGHTLY, cwd=str(place), timeout=3600)
    if not can_start:
        place.rmdir()
    # Each step is just before or just after a write of the schedule, the message or its failure.
    steps = range(1, 6) if can_start else (3, 4, 7, 9, 10)
    for number, step in enumerate(steps, 1):
        light_fuse(site, step)
        set_clock(site, due := f"2027-01-0{number + 1}T02:00")
        assert site.daemon.wait(PATIENCE) == -9
        # The timeout does not count the time before the message is accepted.
        start_at(site, due.replace("T02", "T08") if step in (2, 3) else due)
        run = job.ended(number)
        assert run["status"] == ("answered" if can_start else "failed")
        eventually(lambda run=run: site.http.get(f"/sessions/{run['session']}").is_success)
        turn = Session(site, run["session"]).answer(run["message_id"])
        assert (turn["status"], turn.get("error", "")) == (run["status"], run["cause"])
    sessions = [run["session"] for run in job.get()["runs"]]
    assert [event["session"] for _, event in told(site)] == sessions
    assert [session for session, _ in prompts(site)] == (sessions if can_start else [])


@pytest.mark.slow
def test_a_run_lasts_through_its_approval_and_its_rounds_and_can_time_out(site):
    check = {"command": "touch began; while [ ! -e go ]; do sleep 0.01; done; false", "rounds": 2}
    shared = start_at(site.configure(pool={"max_agents": 1}), NOON).session()
    asking = 'use Bash {"command": "make"}'
    job = Schedule(site, every=60, session=shared.id, text=asking, until=check)
    set_clock(site, "2027-01-01T12:01")
    job.until(lambda found: found["last"] and found["last"]["status"] == "waiting")
    set_clock(site, "2027-01-01T12:02")
    job.until(lambda found: found["totals"]["skipped"] == 1)
    assert f"{shared.id} waits for a person" in site.health("schedule")[1]
    shared.decide(shared.approval())
    eventually((site.work / "began").exists)
    site.kill()
    start_at(site, "2027-01-01T12:03")
    job.until(lambda found: found["totals"]["skipped"] == 2)
    assert job.post("run", id="early")["status"] == "skipped"
    shared.send("a person's message, which is answered")
    (site.work / "go").touch()
    assert job.ended(1)["cause"].startswith("Check 2 of 2")
    assert job.post("run", id="early")["status"] == "skipped"
    assert [entry[1:] for entry in job.history()] == [("failed", 1), ("skipped", 2), ("skipped", 1)]

    job.put(cron=NIGHTLY, text=f"gate {site.root / 'never'}", timeout=600)
    run = job.post("run", id="again")
    job.session().until_text("before")
    site.kill()
    start_at(site, "2027-01-01T12:12")
    assert job.post("run", id="again") == run
    set_clock(site, "2027-01-01T12:13")
    assert job.ended(2) == run | {"status": "interrupted", "cause": "timed out after 10m"}
    assert job.session().get()["state"] == "idle"

    job.post("run")
    site.http.delete(job.session().path)
    assert job.ended(3)["status"] in ("interrupted", "cancelled")

    shared.send(f"gate {site.root / 'never'}")
    shared.until_text("before")
    job.post("run")
    set_clock(site, "2027-01-01T12:23")
    run = job.ended(4)
    assert run["cause"].endswith("waited for an agent")
    eventually(lambda: site.http.get(f"/sessions/{run['session']}").is_success)
    assert job.session().answer(run["message_id"])["status"] == "failed"


@pytest.mark.slow
def test_a_run_that_cannot_start_is_a_failed_turn_and_is_in_ls_and_status(site):
    site.provider("spare", type="claude", command=["true"])
    site.configure(pool={"max_queue": 1}, projects={"app": {"cwd": str(site.work)}})
    full, gone = start_at(site, NOON).session(cwd=None, project="app"), site.session()
    (place := site.work / "place").mkdir()
    causes = {
        Schedule(site, "a", cron=NIGHTLY, cwd=str(place)): "does not exist",
        Schedule(site, "b", cron=NIGHTLY, provider="spare"): "spare",
        Schedule(site, "c", cron=NIGHTLY, session=full.id): "queue is full",
        Schedule(site, "d", cron=NIGHTLY, session=gone.id): "there is no session",
    }
    place.rmdir()
    site.http.delete(gone.path)
    full.send(f"gate {site.root / 'never'}")
    del site.settings["providers"]["spare"]
    site.configure().kill()
    start_at(site, "2027-01-02T02:00")
    runs = {job: job.ended(1) for job in causes}
    events = eventually(lambda: len(found := told(site)) == 4 and found)
    events = {event["session"]: event for _, event in events}
    listed, status = site.cli("schedule", "ls").stdout, site.cli("status").stdout
    for job, run in runs.items():
        assert run["status"] == events[run["session"]]["status"] == "failed"
        assert events[run["session"]].get("project") == (None if job.name == "d" else "app")
        assert causes[job] in run["cause"] == job.session().get()["last_error"]
        assert run["cause"] in listed and run["cause"] in status
    checks = json.loads(site.cli("doctor", "--json", ok=False).stdout)
    failed = {check["name"] for check in checks if check["result"] == "failed"}
    assert {name for name in failed if "schedule" in name} == {f"schedule {n}" for n in "abd"}
    assert "could not start" in site.cli("schedule", "run", "a", ok=False).stderr
    place.mkdir()
    site.post("/schedules/a/run")
    assert next(iter(causes)).ended(3)["status"] == "answered"
    site.shut_down()
    site.cli("fsck")


@pytest.mark.slow
def test_damaged_files_and_a_disk_that_fails_stop_nothing_else(site):
    start_at(site, NOON)
    good, *_ = [Schedule(site, name, cron=NIGHTLY) for name in ("good", "cut", "newer", "odd")]
    site.kill()
    directory = site.state / "schedules"
    for name, old, new in (
        ("cut", "}", ""),
        ("newer", '"version": 2', '"version": 3'),
        ("odd", NIGHTLY, "0 25 * * *"),
    ):
        path = directory / f"{name}.json"
        path.write_text(path.read_text().replace(old, new))
    shutil.copy(directory / "good.json", directory / "copy.json")
    assert site.cli("schedule", "ls").stdout.count(" damaged ") >= 4
    assert "schedule cut" in site.cli("doctor", ok=False).stdout
    assert not site.processes()
    start_at(site, "2027-01-02T02:00")
    good.ended(1)
    states = {found["name"]: found["state"] for found in site.get("/schedules")["schedules"]}
    assert states == {"good": "active"} | dict.fromkeys(("copy", "cut", "newer", "odd"), "damaged")
    assert len(site.repairs()) == 4 and len(site.health("schedule")) == 5
    assert "damaged" in site.cli("schedule", "ls", "cut").stdout
    assert site.http.post("/schedules/cut/run").json()["code"] == "damaged"
    assert Schedule(site, "cut", cron="@yearly").get()["state"] == "active"
    site.cli("schedule", "rm", "odd")
    assert not (directory / "odd.json").exists()

    (blocker := directory / ".good.json.tmp").mkdir()
    set_clock(site, "2027-01-03T02:00")
    assert "cannot store" in good.until(lambda found: found["error"])["error"]
    assert len(prompts(site)) == 1
    blocker.rmdir()
    assert good.ended(2)["status"] == "answered" and len(prompts(site)) == 2


def test_what_is_refused_when_it_is_added(site):
    session = site.start().session()
    Schedule(site, "job", cron=NIGHTLY)
    for name, body, status in (
        ("JOB", {}, 409),
        ("x" * 129, {}, 400),
        ("new", {"text": " "}, 400),
        ("new", {"text": "x" * 65537}, 413),
        ("new", {"text": "/plan sideways"}, 400),
        ("new", {"provider": "nobody"}, 400),
        ("new", {"cwd": "/no/such/place"}, 400),
        ("new", {"settings": {"permission_mode": "wild"}}, 400),
        ("new", {"settings": {"env": {"LONGWATCH_RUN": "x"}}}, 400),
        ("new", {"session": "nobody"}, 404),
        ("new", {"session": "../x"}, 400),
        ("new", {"session": session.id, "settings": {"model": "small"}}, 400),
    ):
        assert try_put(site, name, cron=NIGHTLY, **body).status_code == status, body
    assert [found["name"] for found in site.get("/schedules")["schedules"]] == ["job"]
    assert len(site.get("/sessions")["sessions"]) == 1


def as_its_agent(session, *requests):
    """The statuses that a process with the agent's environment gets."""
    site, pid = session.site, session.get()["pid"]
    (agent,) = (process for process in site.processes() if process.pid == pid)
    script = CLIENT.replace("json.load(response)", 'json.loads(response.read() or "{}")')
    done = site.cli(
        site.state / "daemon.sock",
        command=(sys.executable, "-IS", "-c", script),
        env=agent.environ(),
        input=json.dumps(requests).encode(),
    )
    return [int(line[:3]) for line in done.stdout.splitlines()]


@pytest.mark.slow
def test_an_agent_gets_no_freedom_from_a_schedule_now_or_later(site):
    own, stranger = start_at(site, NOON).session(), site.session()
    own.ask("hello")
    children = [("POST", "/sessions", {"id": name, "cwd": str(site.work)}) for name in "tlc"]
    assert as_its_agent(own, *children) == [201] * 3
    target, loose, ci = (Session(site, name) for name in "tlc")
    site.http.patch(loose.path, json={"settings": {"approvals": "allow"}})
    Schedule(site, "free", cron="@yearly", settings={"approvals": "allow"})
    Schedule(site, "checked", cron="@yearly", until={"command": "true"})
    Schedule(site, "plain", cron="@yearly").post("pause")
    job = {"text": "by the agent", "cron": NIGHTLY, "tz": "UTC"}
    ids = ids_for_due("checked", datetime.fromisoformat("2028-01-01T00:00Z"))
    refused = [
        ("POST", "/sessions", {"id": ids.session, "cwd": str(site.work)}),
        ("POST", "/sessions", {"id": f"{ids.session}-failed", "cwd": str(site.work)}),
        ("POST", f"{target.path}/messages", {"id": ids.message, "text": "nothing"}),
        ("PUT", "/schedules/new", job | {"settings": {"approvals": "allow"}}),
        ("PUT", "/schedules/new", job | {"settings": {"env": {"A": "b"}}}),
        ("PUT", "/schedules/new", job | {"until": {"command": "true"}}),
        ("PUT", "/schedules/new", job | {"session": loose.id}),
        ("PUT", "/schedules/new", job | {"session": stranger.id}),
        ("PUT", "/schedules/new", job | {"session": target.id, "text": "/plan off"}),
        ("PUT", "/schedules/plain", job),
        ("DELETE", "/schedules/plain", {}),
        *(("POST", f"/schedules/{path}", {}) for path in ("free/run", "checked/run")),
        ("POST", "/schedules/plain/run", {}),
        *(("POST", f"/schedules/{path}", {}) for path in ("free/pause", "plain/resume")),
    ]
    assert as_its_agent(own, *refused) == [403] * len(refused)
    assert as_its_agent(
        own,
        *(("PUT", f"/schedules/{name}", job) for name in ("new", "old", "spare", "spare")),
        ("PUT", "/schedules/shared", job | {"session": target.id}),
        ("POST", "/schedules/old/pause", {}),
        ("DELETE", "/schedules/spare", {}),
        ("PUT", "/schedules/now", job | {"text": "at once", "cron": "@yearly"}),
        ("POST", "/schedules/now/run", {}),
    ) == [200] * 6 + [204, 200, 202]
    assert site.get("/schedules/new")["added_by"] == own.id

    checked = Schedule(site, "ci", cron="@yearly", session=ci.id, until={"command": "true"})
    remade = ("POST", "/sessions", {"id": ci.id, "cwd": str(site.work)})
    assert as_its_agent(own, ("DELETE", ci.path, {}), remade) == [204, 201]
    assert "made again" in checked.post("run")["cause"] and not ci.turns()
    checked.put(cron="@yearly", session=ci.id)
    assert checked.post("run")["status"] != "failed"

    site.http.patch(own.path, json={"settings": {"approvals": "ask"}})
    site.http.patch(target.path, json={"settings": {"approvals": "allow"}})
    site.provider("quick", approvals="allow").kill()
    start_at(site, "2027-01-02T02:00")
    assert as_its_agent(own, ("POST", "/schedules/old/resume", {})) == [403]
    for path in ("/schedules/new", "/schedules/shared"):
        cause = eventually(lambda path=path: (site.get(path)["last"] or {}).get("cause"))
        assert cause.endswith("approvals allow is looser than ask")
    assert "by the agent" not in [prompt for _, prompt in prompts(site)]
    assert Schedule(site, "new", cron=NIGHTLY).post("run")["status"] != "failed"


@pytest.mark.slow
def test_from_the_terminal_on_the_real_clock(site):
    def schedule(*arguments, **options):
        return site.cli("schedule", *arguments, **options)

    site.start()
    tokyo = site.env | {"TZ": "Asia/Tokyo"}
    added = schedule("add", "night", "--cron", NIGHTLY, "--env", "KEY=s3cret", "env KEY", env=tokyo)
    assert added.stdout.count("02:00 JST") == 3 and "service install" in added.stderr
    session = Session(site, schedule("run", "night", "--id", "once").stdout.strip())
    assert json.loads(schedule("run", "night", "--id", "once", "--json").stdout)["replayed"]
    site.post("/wait", sessions=[session.id])
    assert [turn["text"] for turn in session.turns()] == ["env KEY", "s3cret"]
    shown = schedule("ls", "night").stdout + schedule("ls", "--json").stdout
    assert "Asia/Tokyo" in shown and session.id in shown and "KEY" in shown
    assert "s3cret" not in shown + site.log_file.read_text()

    assert "its text: env KEY" in added.stdout and "replaced" not in added.stderr
    Schedule(site, "often", cron="@yearly", tz="America/Lima")
    added = schedule("add", "often", "--every", "1s", "-s", "diary", "--model", "small", "chosen")
    assert "replaced often" in added.stderr and "America/Lima" in added.stderr
    diary = Session(site, "diary")
    assert "small" in eventually(lambda: diary.turns("assistant")[1:])[0]["text"]
    assert json.loads(schedule("pause", "often", "--json").stdout)["state"] == "paused"
    assert "every 1s" in schedule("resume", "often").stdout
    schedule("rm", "often")
    for arguments, reason in (
        (("--cron", "0 0 30 2 *", "-s", "diary", "--model", "large"), "never due"),
        (("--at", "2020-01-01", "-s", "unwanted"), "in the past"),
        (("--every", "1.5s"), "whole seconds"),
        (("--every", "5"), "needs a unit"),
        (("--every", "1w"), "6h or 7d"),
        (("--every", "1h", "-a", "file"), "--attach"),
    ):
        assert reason in schedule("add", "bad", *arguments, "hello", ok=False).stderr
    assert diary.get()["settings"]["model"] == "small"
    assert site.http.get("/sessions/unwanted").status_code == 404
    site.crash_and_start()
    assert [line.split()[0] for line in schedule("ls").stdout.splitlines()] == ["NAME", "night"]
