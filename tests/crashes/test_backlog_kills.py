"""A backlog lands by itself while the daemon and its checks are killed. Then git alone is asked."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from tests.supervisor.workspaces.landing_kit import commit, hook
from tests.support.site import eventually

# A task's file names those that it needs, and `left.X` and `right.X` cannot both be there.
CHECK = """
for needed in $(cat task-* 2>/dev/null); do test -e $needed || exit 1; done
for file in left.*; do test ! -e $file -o ! -e right.${file#left.} || exit 1; done
while read -r line; do case $line in [\\<\\|=\\>]*) exit 1; esac; done < file
"""
MEND = """
sed -i '/^[<|=>]\\{7\\}/d' file
for file in right.*; do test -e left.${file#right.} && mv $file other.${file#right.}; done
"""
# Each takes one safeguard out of the daemon, and names the complaint that must follow.
SABOTAGE = {
    "a commit is red": "landing_steps._approved = lambda o, _: Commit(o.tree, o.message.encode())",
    "a task was lost": "merge_queue.MergeQueue._read_unfinished = lambda self: []",
}
SABOTEUR = """
from longwatch.supervisor.cli import main
from longwatch.supervisor.service.merge_queue import merge_queue
from longwatch.supervisor.workspaces import landing_steps
from longwatch.supervisor.workspaces.commits import Approved as Commit
{}
main()
"""


def give(site, names, chooser):
    """Of each ten, two only fail together, three edit the same lines, and some depend on others."""
    for number, name in enumerate(names):
        needed = chooser.sample(names[:number], min(number, chooser.choice([0, 0, 1, 2])))
        work = f"echo {' '.join(f'task-{one}' for one in needed)} > task-{name}"
        if number % 10 < 2:
            needed, work = (
                [],
                f"echo > task-{name}; touch {('left', 'right')[number % 10]}.{names[number // 10]}",
            )
        elif number % 3 == 0:
            work += f"; echo {name} >> file"
        session = site.session(id=name, project="app", cwd=None, after=needed)
        session.send(f"Do {name}\nsh {work}", land=True, until={"rounds": 20})


def kill_something(site, chooser, command):
    trials = [pid for pid, words in site.commands().items() if "sleep 0.2; sh check" in words]
    if trials and chooser.random() < 0.2:
        with contextlib.suppress(ProcessLookupError):
            return os.kill(chooser.choice(trials), signal.SIGKILL)
    site.kill()
    return site.start(command)


def is_at_rest(site):
    return all(
        s["state"] == "idle" or s["is_stuck"] for s in site.get("/sessions", limit=1000)["sessions"]
    )


def verify(site, git, names):
    commits = git("rev-list", "--first-parent", "main").split()
    (scratch := site.root / "scratch").exists() or git("worktree", "add", "-qd", scratch)
    for name in commits[: 2 * len(names)]:
        git("checkout", "-qd", name, cwd=scratch)
        ran = subprocess.run(["sh", "check"], cwd=scratch, env=site.env)
        assert name == commits[-1] or ran.returncode == 0, f"a commit is red: {name}"
    landed = Counter(git("log", "--first-parent", "--format=%s", "main").splitlines())
    for name in names:
        summary = site.get(f"/sessions/{name}")
        assert landed[f"Do {name}"], f"a task was lost: {summary['stage']}, {summary['landing']}"
        assert landed[f"Do {name}"] == 1, f"a task landed twice: {name}"
        own = git("log", "--format=%s", "--diff-filter=A", "main", "--", f"task-{name}")
        assert own == f"Do {name}\n" and summary["stage"] == "landed", summary
    lines = (site.work / "file").read_text().split()
    assert {name for number, name in enumerate(names) if number % 10 > 1 and not number % 3} <= {
        *lines
    }
    assert git("status", "-s") == "?? mine\n"


def torment(site, git, seed, *, kills, tasks=30, command=None, patience=120):
    """It returns how many tasks landed before the last kill."""
    chooser, killed, backlogs = random.Random(seed), 0, 0
    commit(git, site.work, {"check": CHECK}), (site.work / "mine").write_text("not committed")
    if seed % 2:
        hook(site, "pre-commit", "true")
    project = {"cwd": "work", "worktree": True, "check": "sleep 0.2; sh check"}
    site.provider("quick", env={"QUICK_MEND": MEND}, recover="all")
    site.configure(projects={"app": project}, pool={"idle_timeout": "1s"}).start(command)
    while killed < kills:
        give(site, names := [f"t{backlogs}-{number}" for number in range(tasks)], chooser)
        backlogs += 1
        while killed < kills and not is_at_rest(site):
            time.sleep(chooser.uniform(0, chooser.choice([0.5, 2, 4])))
            kill_something(site, chooser, command)
            killed += 1
            if chooser.random() < 0.05:  # The user commits too, unless git is busy there.
                with contextlib.suppress(subprocess.CalledProcessError):
                    git("commit", "-qn", "--allow-empty", "--only", "-m", "mine")
        under_fire = git("log", "--first-parent", "--format=%s", "main").count("Do t")
        deadline = time.monotonic() + patience
        while not is_at_rest(site) and time.monotonic() < deadline:
            time.sleep(0.2)
        verify(site, git, names)
        site.cli("rm", "--landed")
    site.shut_down()
    eventually(lambda: site.processes() == [], "no strays")
    site.cli("fsck")
    print(f"\nbacklog, seed {seed}: {killed} kills, {backlogs * tasks} tasks landed once")
    print(f"{under_fire} of them landed between the kills")
    return under_fire


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_few_kills(site, git):
    torment(site, git, 1, kills=6, tasks=10)


@pytest.mark.torture
@pytest.mark.parametrize("complaint", SABOTAGE)
def test_the_count_notices_a_daemon_that_lacks_a_safeguard(site, git, complaint):
    command = (sys.executable, "-c", SABOTEUR.format(SABOTAGE[complaint]))
    with pytest.raises(AssertionError, match=complaint):
        torment(site, git, 0, kills=3, tasks=10, command=command, patience=20)


@pytest.mark.torture
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", range(1, 5))
def test_a_thousand_kills(site, git, seed):
    assert torment(site, git, seed, kills=250) >= 10
