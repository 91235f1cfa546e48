"""Labelled issues become merged pull requests on a real Gitea, while the daemon is killed."""

import random
import threading
import time
from collections import Counter

import pytest

from tests.supervisor.forges.worlds import LABEL, OnGitea, Users, connect
from tests.supervisor.merge_queue.queue_kit import files
from tests.support import gitea
from tests.support.site import eventually

# A round of the CI has no command of its own, so it finds its task by the branch's name.
MEND = 'name=$(basename "$PWD"); echo ci >>task-${name##*-}'
MOST_OPEN = 3


@pytest.fixture
def site(walled):
    return walled


def merged(world):
    return sum(pull["state"] != "open" for pull in world.pulls())


def play_the_team(world, git, is_over):
    """By what a commit holds, the CI fails it, a reviewer asks for more, or both are content."""
    judged = set()
    while not is_over.wait(0.3):
        for pull in world.pulls():
            if pull["state"] != "open" or pull["head"] in judged:
                continue
            judged.add(head := pull["head"])
            name = f"task-{pull['branch'].rpartition('-')[2]}"
            lines = world.users.http.get(f"/repos/{world.repo}/raw/{name}?ref={head}").text.split()
            world.report(head, "success" if "ci" in lines else "failure")
            if "review" in lines:
                world.review(pull["number"], "approve")
            elif "ci" in lines:
                world.review(
                    pull["number"], "reject", "More.", [(name, 1, f"sh echo review >>{name}")]
                )


@pytest.mark.torture
@pytest.mark.timeout(3600)
def test_each_step_is_taken_once(site, git, issues=50, kills=300):
    chooser, is_over, killed = random.Random(1), threading.Event(), 0

    def kill_within(seconds):
        nonlocal killed
        time.sleep(chooser.uniform(0, seconds))
        site.crash_and_start()
        killed += 1

    with gitea.running() as url:
        world = OnGitea(Users(url))
        site.provider("quick", env={"QUICK_MEND": MEND}).configure(pool={"idle_timeout": "1s"})
        connect(site, git, world, label=LABEL, merge=True, poll_interval="0.5s").start()
        numbers = [world.open_issue("Do it") for _ in range(issues)]
        (team := threading.Thread(target=play_the_team, args=(world, git, is_over))).start()
        try:
            # The issues come throughout, so every step meets kills.
            for count, number in enumerate(numbers, 1):
                world.edit(number, f"sh echo task >task-{number}", "dev"), world.label(number)
                for _ in range(kills // issues):
                    kill_within(chooser.choice([0.5, 2, 3]))
                for _ in range(20):  # With many open, no daemon lives long enough to end one.
                    if count - merged(world) <= MOST_OPEN:
                        break
                    kill_within(8)
            under_fire = done = merged(world)
            while done < issues:  # Gitea checks all the others again after each merge.
                done = eventually(lambda n=done: (now := merged(world)) > n and now, "a merge")
        finally:
            is_over.set(), team.join()
        site.cli("wait", *(names := [f"app-issue-{number}" for number in numbers]))
        eventually(lambda: len(site.get("/sessions", stage="landed")["sessions"]) == issues)
        pulls = world.pulls()
        assert not any(map(world.is_open, numbers))
        assert Counter(pull["branch"] for pull in pulls) == {f"longwatch/{n}": 1 for n in names}
        # One whose merge was cut off is closed, with a comment that says why.
        counts = [len(world.comments(pull["number"])) for pull in pulls]
        assert counts == [2 + (pull["state"] == "closed") for pull in pulls]
        assert [len(world.comments(number)) for number in numbers] == [1] * issues
        git("fetch", "-q")
    assert len(files(git, "origin/main")) == issues + 2 and under_fire >= issues // 2
    for number in numbers:
        assert git("show", f"origin/main:task-{number}").split() == ["task", "ci", "review"]
    site.shut_down()
    eventually(lambda: site.processes() == [], "no strays")
    site.cli("fsck")
    print(
        f"\nforge: {killed} kills over {issues} issues, of which {under_fire} were merged meanwhile"
    )
