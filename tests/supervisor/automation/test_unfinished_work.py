"""Notices and schedules say when work is held, blocked or still going on."""

import pytest

from tests.supervisor.automation.scheduling import Schedule
from tests.support.notices import USE_BASH
from tests.support.sessions import queue_behind


def test_a_notice_counts_held_messages_and_names_background_work(site, receiver):
    filters = {"all": {}, "bare": {"excerpt": False}, "slow": {"min_duration": "1h"}}
    targets = {name: {"webhook": f"{receiver.url}/{name}"} | own for name, own in filters.items()}
    session, _ = queue_behind(site.configure(notify=targets).start(), "kill $PPID")
    (site.work / "go").touch()
    (notice,) = receiver.notices(1, "/slow")
    assert (notice["session"], notice["outcome"], notice["held"]) == (session.id, "interrupted", 2)

    site.session().ask("work npm start")
    assert receiver.notices(2, "/all")[1]["background"] == [
        {"kind": "command", "subject": "npm start"}
    ]
    assert receiver.notices(2, "/bare")[1]["background"] == [{"kind": "command", "subject": ""}]


@pytest.mark.slow
def test_a_held_run_goes_on_with_its_session_or_gives_way_to_the_next(site):
    session = site.start().session()
    schedule = Schedule(site, every=86400, session=session.id)

    def hold_a_run(gate):
        session.send(f"sh while ! test -e {gate}; do sleep 0.02; done; kill $PPID")
        schedule.post("run")
        (site.work / gate).touch()
        schedule.until(lambda found: found["last"]["status"] == "held")

    hold_a_run("first")
    assert f"longwatch resume {session.id}" in site.cli("status").stdout
    session.post("resume")
    schedule.until(lambda found: found["last"]["status"] == "answered")
    hold_a_run("second")
    schedule.post("run")
    schedule.ended(3)
    assert [run[1] for run in schedule.history()] == ["answered", "cancelled", "answered"]
    assert site.prompts_run(session).count("hello") == 2


@pytest.mark.slow
def test_a_run_whose_request_nobody_answers_fails_in_its_folders_project(site, receiver):
    (folder := site.work / "part").mkdir()
    hook = {"webhook": receiver.url, "projects": ["app"], "on": ["failed"]}
    site.provider("quick", approval_timeout="0.2s")
    site.configure(notify={"hook": hook}, projects={"app": {"cwd": "work"}}).start()
    schedule = Schedule(site, every=86400, text=USE_BASH, cwd=str(folder))
    assert schedule.get()["project"] == "app"
    schedule.post("run")
    run, (notice,) = schedule.ended(1), receiver.notices(1)
    assert run["status"] == "failed" and "Bash: make" in run["cause"] == notice["detail"]
    assert site.http.delete(f"/sessions/{run['session']}").is_success
    schedule.until(lambda found: found["last"]["cause"] == "its session was removed")
    folder.rmdir()
    schedule.post("run")
    assert "could not start" in receiver.notices(2)[1]["title"]
