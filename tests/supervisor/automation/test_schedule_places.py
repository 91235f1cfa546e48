"""A schedule's runs work where it was added, whatever is checked out that night."""

import json
import time

import pytest

from tests.supervisor.automation.scheduling import Schedule

pytestmark = pytest.mark.slow


def test_a_schedule_keeps_the_base_that_it_was_added_with(site, git):
    site.configure(projects={"app": {"cwd": "work", "worktree": True}}).start()
    added = site.cli("schedule", "add", "job", "--every", "1d", "--worktree", "hi").stdout
    assert "its base: main" in added
    for name, where in {"head": {"base": "HEAD"}, "of-app": {"project": "app"}}.items():
        assert Schedule(site, name, every=86400, **where).get()["base"] == "main"
    git("switch", "-q", "--detach")
    commit = git("rev-parse", "HEAD").strip()
    assert Schedule(site, "detached", every=86400, worktree=True).get()["base"] == commit
    git("switch", "-qc", "experiment")
    assert site.get(f"/sessions/{site.post('/schedules/job/run')['session']}")["base"] == "main"
    assert not site.repairs()


def test_one_that_was_stored_with_no_base_gets_what_was_checked_out_when_it_was_added(site, git):
    an_hour_ago = site.env | {"GIT_COMMITTER_DATE": f"{int(time.time()) - 3600} +0000"}
    site.spawn("switch", "-qc", "stable", command=["git"], cwd=site.work, env=an_hour_ago).wait()
    schedule = Schedule(site.start(), every=86400, worktree=True)
    site.kill()
    stored = json.loads((path := site.state / "schedules/job.json").read_text())
    del stored["job"]["base"], stored["has_lasting_base"]
    path.write_text(json.dumps(stored))
    git("switch", "-q", "main"), git("switch", "-qc", "experiment")
    site.start()
    schedule.post("run")
    assert schedule.session().get()["base"] == schedule.get()["base"] == "stable"
    (repair,) = site.repairs()
    assert "gave it stable" in repair
