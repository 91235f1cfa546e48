"""Today's daemon goes on with the work that a release left. work.py says what that is."""

import json
import shutil

import pytest

from tests.releases import RELEASES, recorded, work
from tests.releases.archives import relocate, unpack
from tests.releases.observation import limited_to
from tests.releases.work import files, git, patch
from tests.supervisor.fleet.rig import Rig, arrival, connected, prompts
from tests.support.ports import free_address
from tests.support.receiver import Receiver
from tests.support.site import Session, eventually

WITH_PATHS = (
    *("state/sessions/*/meta.json", "state/schedules/*.json", "state/worktrees/*/.git"),
    "work/.git/worktrees/*/gitdir",
)
LASTING = ("id", "title", "project", "source", "branch", "base", "changes", "archived")


@pytest.fixture(params=[name for name in RELEASES if (recorded(name) / "work.json").exists()])
def archive(request):
    return recorded(request.param) / "work.tar.gz"


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def shown(site, archive, receiver):
    """Puts the state and the repository in place, and returns what the release showed of them."""
    shown = json.loads(archive.with_name("work.json").read_text())
    unpack(archive, "state", site.state), unpack(archive, "repository", site.work)
    relocate(site.root, WITH_PATHS, shown["place"], site.root)
    # Only the test of the fleet has a server to dial.
    (site.state / "fleet.json").rename(site.root / "membership.json")
    work.configure(site, receiver)
    return shown


def now(session):
    return files(session.site.state / "worktrees" / session.id)


def test_every_diff_undo_and_archive_is_whole(site, shown):
    site.cli("fsck")
    listed = site.start().get("/sessions", include_archived=True)["sessions"]
    lasting = [{key: entry[key] for key in LASTING} for entry in shown["sessions"]]
    assert limited_to(lasting, listed) == lasting and site.get("/status")["faults"] == {}
    worktrees = shown["worktrees"]

    # Whatever a migration leaves in the repository alone must be safe from its housekeeping.
    git(site, "reflog", "expire", "--expire=now", "--all"), git(site, "gc", "-q", "--prune=now")
    for name, facts in worktrees.items():
        session = Session(site, name)
        assert patch(session) == facts["patch"], name
        for number, old in enumerate(facts["patches"], 1):
            assert patch(session, turn=number) == old, (name, number)

    for name in ("archived", "deleted"):
        Session(site, name).post("unarchive")
        assert now(Session(site, name)) == worktrees[name]["files"]
    (undone := Session(site, "undone")).post("undo", redo=True)
    assert now(undone) == worktrees["undone"]["after"][-1]
    (session := Session(site, "open")).post("undo", to=1)
    assert now(session) == worktrees["open"]["after"][0]
    session.post("undo", redo=True)
    assert now(session) == worktrees["open"]["files"]
    assert (site.state / "worktrees/open/data/results").read_text() == "results\n"
    session.post("fork", id="new", at=2)
    assert now(Session(site, "new")) == worktrees["open"]["after"][1]
    site.shut_down()
    site.cli("fsck")


@pytest.mark.slow
def test_old_work_lands(site, shown):
    expected, worktrees = files(site.start().work), shown["worktrees"]
    conflicted = Session(site, "conflicted")
    assert conflicted.post("land")["has_markers"]
    (site.state / "worktrees/conflicted/lines").write_text((site.work / "lines").read_text())
    conflicted.ask("sh echo resolved >resolved")
    Session(site, "archived").post("unarchive")
    new = {"conflicted": ["resolved"], "landed": ["later"], "archived": ["kept", "link", "run"]}
    new["open"] = ["by-hand", "picture", "renamed"]
    for name, paths in new.items():
        there = worktrees[name]["files"] | now(conflicted)
        expected |= {path: there[path] for path in paths}
        assert Session(site, name).post("land")["outcome"] == "landed"
    lines = work.LINES.replace("line 2\n", "theirs\n").replace("line 19\n", "open\n")
    assert (site.work / "lines").read_text() == lines
    del expected["old"]
    assert files(site.work) | {"lines": ""} == expected | {"lines": ""}
    assert git(site, "status", "--porcelain") == ""
    assert site.http.delete("/sessions/landed").is_success
    assert site.http.delete("/sessions/forked").status_code == 409  # Its work is nowhere else.


def test_schedules_and_notices_go_on(site, shown, receiver):
    site.start()
    keys = [notice["key"] for notice in receiver.notices(len(shown["unsent"]), "/behind")]
    assert keys == [notice["key"] for notice in shown["unsent"]]
    for name, schedule in shown["schedules"].items():
        del schedule["next"]
        schedule = json.loads(json.dumps(schedule).replace(shown["place"], str(site.root)))
        assert limited_to(schedule, site.get(f"/schedules/{name}")) == schedule

    site.post("/schedules/nightly/run", id="first")  # This one has run already.
    run = site.post("/schedules/nightly/run", id="second")
    [notice] = receiver.notices(1, "/told")
    assert (notice["session"], notice["outcome"]) == (run["session"], "answered")
    assert (site.state / "worktrees" / run["session"] / "report").read_text() == "night\n"
    site.post("/schedules/by-agent/run")
    eventually(lambda: site.get("/schedules/by-agent")["last"]["status"] == "answered")
    assert len(site.get("/schedules/nightly")["runs"]) == 2


@pytest.mark.slow
def test_the_fleet_delivers_what_it_kept_once(site, shown, archive):
    rig = Rig(site.model_url)
    try:
        box, address = work.configure_box(rig.site("box")), free_address()
        unpack(archive, "box", box.state), unpack(archive, "fleet", rig.directory.path)
        shutil.move(site.root / "membership.json", site.state / "fleet.json")
        for folder in (site.state, box.state, rig.directory.path):
            relocate(folder, ["fleet.json"], shown["address"], address)
        rig.start_server(), connected(site.start())
        waiting = [letter for letter in shown["letters"] if letter["status"] == "kept"]
        assert {x["id"] for x in site.get("/outbox")["letters"]} == {x["id"] for x in waiting}
        box.start()
        for letter in waiting:
            assert arrival(site, letter)["status"] == "accepted"
        for name, message in (("far", "kept"), ("task", "task")):
            assert Session(site, f"box:{name}").answer(message)["status"] == "answered"
        assert sorted(prompts(box)) == [("far", "kept"), ("task", "task")]
    finally:
        rig.close()
