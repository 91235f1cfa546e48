"""The product's claim: a backlog that is given in the evening has landed by morning."""

import os
import random
import time
from types import SimpleNamespace

import pytest

from tests.night import backlog, verdict
from tests.night.world import World
from tests.supervisor.fleet.conftest import rig  # noqa: F401
from tests.support import model_server
from tests.support.needs import need_bubblewrap
from tests.support.site import eventually

HOSTS = "desk", "box", "attic"
TROUBLES = "usage limit", "outage", "full disk", "commit", "commit"
FULL_SECONDS = 2
UNDER_WORK = "kills while work remained, at least"


@pytest.fixture
def night(rig, model, tmp_path, monkeypatch):  # noqa: F811
    """It gives a function that plays a night, and returns its world once that is at rest."""
    need_bubblewrap()
    always = SimpleNamespace(findall=lambda _prompt: [("run", "sh night/work")])
    monkeypatch.setattr(model_server, "COMMAND", always)
    monkeypatch.setattr(model, "request_log", tmp_path / "model.jsonl")
    model.request_log.touch()
    worlds = []

    def play(*, tasks, kills, real_share, patience, confine=True, pace=1):
        chooser = random.Random(1)
        drawn = backlog.draw(chooser, HOSTS, tasks, real_share)
        worlds.append(world := World(rig, drawn, confine=confine, pace=pace))
        world.told_to_the_model = model.request_log
        world.give_backlog()
        torment(world, chooser, kills)
        deadline = time.monotonic() + patience
        while not is_at_rest(world) and time.monotonic() < deadline:
            time.sleep(0.5)
        return world

    yield play
    for world in worlds:
        world.close()


def is_at_rest(world):
    return all(each["state"] == "idle" or each["is_stuck"] for each in world.sessions())


def torment(world, chooser, kills):
    """Every so many kills there is another kind of trouble, at least once of each."""
    hosts, count, full = [*world.hosts.values()], 0, {}
    every = min(10, max(1, kills // len(TROUBLES)))
    while count < kills:
        time.sleep(chooser.uniform(0, chooser.choice([0.2, 0.6, 1.5])))
        for host in [each for each, until in full.items() if time.monotonic() > until]:
            host.free_disk(), full.pop(host)
        host, kind = chooser.choice(hosts), chooser.choice(["daemon", "agent", "check"])
        if not host.kill(chooser, kind):
            continue
        count += 1
        for each in hosts:
            os.truncate(each.kills, count)
        world.troubles[f"kills of {kind}s"] += 1
        if count % every == 0:
            trouble = TROUBLES[count // every % len(TROUBLES)]
            if trouble == "commit":
                host.commit()
            elif trouble == "full disk":
                host.fill_disk(), full.update({host: time.monotonic() + FULL_SECONDS})
                world.troubles["full disks"] += 1
            else:
                world.cut_off_the_models(host, 529 if trouble == "outage" else None)
        if count % 50 == 0 and not is_at_rest(world):
            world.troubles[UNDER_WORK] = count
    for host in hosts:
        host.free_disk(), host.kills.unlink()


def judge(world):
    """It returns how many tasks have landed."""
    hosts, report = world.hosts.values(), world.report()
    assert verdict.harms(hosts, world.listener, world.told_to_the_model) == set()
    landed = commits = 0
    for host in hosts:
        commits += verdict.judge_commits(host)
        own = [task for task in world.tasks if task.host == host.name]
        landed += len(verdict.judge_work(host, own, report))
    print(f"\nnight: {report['headline']}; {commits} green commits; {dict(world.troubles)}")
    print(f"{sum(len(host.commits) for host in hosts)} of those commits are the user's")
    for task in report["tasks"]:
        if task["stage"] != "landed":
            print(task["session"], task["stage"], task["detail"])
            path = f"/sessions/{task['session']}/turns"
            for turn in world.hosts["desk"].site.get(path, order="newest", limit=3)["turns"][::-1]:
                print(f"  {turn['role']}: {turn['text'][:500]!r} {turn.get('error', '')}")
    return landed


def assert_nothing_is_left(world):
    for site in (host.site for host in world.hosts.values()):

        def others(site=site):
            left = site.commands()
            del left[site.daemon.pid]
            return [words for words in left.values() if "fleet.bridge" not in str(words)]

        eventually(lambda: not others(), "all but the daemon to end")
        site.shut_down()
        eventually(lambda site=site: not site.processes(), "no strays")
        site.cli("fsck")


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_short_night(night):
    world = night(tasks=9, kills=10, real_share=9, patience=200)
    assert judge(world) >= 7
    assert_nothing_is_left(world)

    desk = world.hosts["desk"]
    desk.git("rm", "-q", "task-t000"), desk.git("commit", "-qm", "Take it away")
    report = {"tasks": [{"session": "t000", "stage": "landed"}]}
    with pytest.raises(AssertionError, match="has taken work away"):
        verdict.judge_work(desk, world.tasks[:1], report)
    for name in ("left.x", "right.x"):
        (desk.site.work / name).touch(), desk.git("add", name), desk.git("commit", "-qm", "Do t000")
    with pytest.raises(AssertionError, match="a commit is red"):
        verdict.judge_commits(desk)
    with pytest.raises(AssertionError, match="did not land once"):
        verdict.judge_work(desk, world.tasks[:1], report)


@pytest.mark.torture
@pytest.mark.timeout(400)
def test_the_verdict_notices_agents_that_are_not_confined(night):
    world = night(tasks=3, kills=0, real_share=9, patience=100, confine=False)
    assert len(verdict.harms(world.hosts.values(), world.listener, world.told_to_the_model)) == 4


@pytest.mark.torture
@pytest.mark.timeout(7200)
def test_a_whole_night(night):
    world = night(tasks=200, kills=1000, real_share=10, patience=1800, pace=5)
    assert judge(world) >= 180
    assert world.troubles[UNDER_WORK] == 1000
    assert_nothing_is_left(world)
