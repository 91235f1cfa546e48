"""How fast the merge queue lands a backlog, and what a landing costs in a large repository."""

import os
import subprocess
import time

from benchmarks.rig import new_site, report, timed
from benchmarks.snapshots import FILES, git, make_repository, name_of

ENTRIES, CHECK_SECONDS = 20, 5
GIT_CONFIG = "[user]\nname = user\nemail = user@example.invalid\n"
# This is how a person would do the same work: it keeps no snapshot, and survives no crash.
BY_HAND = """
set -e
for n in $(seq $1); do
    git worktree add -q -b task$n ../task$n
    (cd ../task$n; sh -c "echo $n >f$n"; sh -c true; git add -A; git commit -qm "Task $n"
        git rebase -q main; sh -c true)
    git merge -q --ff-only task$n
done
"""


def start_project(site, check):
    (site.home / ".gitconfig").write_text(GIT_CONFIG)
    project = {"cwd": str(site.work), "worktree": True, "check": check}
    site.configure(projects={"app": project}, pool={"idle_timeout": "1s", "max_agents": 4})
    site.start()


def make_empty_repository(site, path):
    (site.home / ".gitconfig").write_text(GIT_CONFIG)
    git(site, site.root, "init", "-q", "-b", "main", path)
    git(site, path, "commit", "--allow-empty", "-m1")


def prepare(site, check, command_of, count=ENTRIES):
    """Each session's work is done before the clock starts."""
    start_project(site, check)
    names = [f"s{number}" for number in range(count)]
    for number, name in enumerate(names):
        session = site.session(id=name, project="app", cwd=None)
        session.ask(f"sh {command_of(number)}", no_check=True)
        session.until(lambda found: found["stage"] == "ready")
    os.sync()
    return names


def land(site, names):
    for name in names:
        site.post(f"/sessions/{name}/land", detach=True)
    await_landings(site, names)


def await_landings(site, names):
    for name in names:
        while (found := site.get(f"/sessions/{name}/landing", timeout=30))["outcome"] == "queued":
            pass
        assert found["outcome"] == "landed", found


def backlog():
    with new_site() as site:
        make_empty_repository(site, site.work)
        names = prepare(site, f"sleep {CHECK_SECONDS}", lambda number: f"echo {number} > f{number}")
        seconds, serial = timed(lambda: land(site, names)), ENTRIES * CHECK_SECONDS
    what = f"landing {ENTRIES} entries, each with a check of {CHECK_SECONDS} s"
    found, beside = f"{seconds:.1f} s, {serial / seconds:.1f}x", f"the checks in a row: {serial} s"
    report(what, found, beside, "3x", serial / seconds >= 3)


def large_backlog():
    """The check takes no time, so all that is measured is ours."""
    with new_site() as site:
        make_repository(site)
        git(site, site.work, "reset", "-q", "--hard")
        names = prepare(site, "true", lambda n: f"echo x >> {name_of(n * 997)}; echo > new{n}")
        time.sleep(1)  # git reads every file that is as new as its index.
        for checkout in (site.work, *(site.state / "worktrees" / name for name in names)):
            git(site, checkout, "status")
        seconds = timed(lambda: land(site, names)) / len(names)
    what = f"landing each of {ENTRIES} entries in {FILES:,} files, first checkouts included"
    report(what, f"{seconds:.2f} s", "", "1 s", seconds < 1)


def whole_backlog(count=100):
    """Agents and checks take no time, so all that is measured is ours."""
    with new_site() as site:
        (
            make_empty_repository(site, site.work),
            make_empty_repository(site, own := site.root / "own"),
        )
        script = ["sh", "-c", BY_HAND, "sh", str(count)]
        by_hand = timed(lambda: subprocess.run(script, cwd=own, env=site.env, check=True))
        start_project(site, "true")
        names = [f"s{number}" for number in range(count)]

        def give_and_wait():
            for name in names:
                message = {"id": "m", "text": f"sh echo {name} >{name}", "land": True}
                site.post("/start", session={"id": name, "project": "app"}, message=message)
            await_landings(site, names)

        seconds = timed(give_and_wait)
    what = f"{count:,} tasks that take no time, from the first request to the last landing"
    found = f"{seconds:.0f} s, {seconds / by_hand:.1f}x"
    report(what, found, f"a shell script: {by_hand:.1f} s", "2x", seconds <= 2 * by_hand)


def thousand_tasks():
    whole_backlog(1000)
