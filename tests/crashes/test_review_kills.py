"""Parents, their children and the reviews of both go on while the daemon is killed."""

import random
import time
from collections import Counter

import pytest

from tests.supervisor.merge_queue.queue_kit import files
from tests.supervisor.teams.team_kit import reviewer, reviewers_asked, verdicts
from tests.support.site import LONGWATCH, eventually


def everyone(site):
    return site.get("/sessions", limit=1000, include_archived=True)["sessions"]


def is_at_rest(site):
    return all(each["state"] == "idle" for each in everyone(site))


@pytest.mark.torture
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", [1, 2])
def test_no_review_or_child_starts_twice_and_nothing_rejected_lands(site, git, seed):
    chooser, kills, names = random.Random(seed), 0, []
    (site.bin / "longwatch").symlink_to(LONGWATCH)
    project = {"cwd": "work", "worktree": True, "review": "judge", "approvals": "allow"}
    reviewer(site).provider("quick", env={"QUICK_MEND": "rm bad"})
    site.configure(projects={"app": project}, pool={"idle_timeout": "1s"}).start()
    while kills < 100:
        for _ in range(3):
            names.append(name := f"t{len(names)}")
            child = f"longwatch ask -s {name}-kid --id m --detach --land 'sh touch {name}-kid'"
            session = site.session(id=name, project="app", cwd=None)
            session.send(f"sh touch bad {name}; {child}", land=True)
        while kills < 100 and not is_at_rest(site):
            time.sleep(chooser.uniform(0, chooser.choice([0.3, 1.5])))
            site.crash_and_start()
            kills += 1
    for name in names:
        site.cli("wait", name, f"{name}-kid")
    assert {*files(git)} == {".gitignore", "file", *names, *(f"{name}-kid" for name in names)}
    assert git("log", "--format=%s", "main", "--", "bad") == ""
    authors = [each["id"] for each in everyone(site) if not each["reviewer_of"]]
    given = [verdict for name in authors for verdict in verdicts(site, name)]
    assert len(authors) == 2 * len(names) and "failed" not in given
    assert [*Counter(reviewers_asked(site)).values()] == [1] * len(given)
    site.shut_down()
    eventually(lambda: site.processes() == [], "no strays")
    site.cli("fsck")
    print(f"\nreviews, seed {seed}: {kills} kills, {len(authors)} tasks, {len(given)} reviews")
