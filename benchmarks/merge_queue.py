"""How fast the merge queue lands a backlog, and what a landing costs in a large repository."""

import os
import time

from benchmarks.rig import new_site, report, timed
from benchmarks.snapshots import FILES, git, make_repository, name_of

ENTRIES, CHECK_SECONDS = 20, 5


def prepare(site, check, command_of, count=ENTRIES):
    """Each session's work is done before the clock starts."""
    (site.home / ".gitconfig").write_text("[user]\nname = user\nemail = user@example.invalid\n")
    project = {"cwd": str(site.work), "worktree": True, "check": check}
    site.configure(projects={"app": project}, pool={"idle_timeout": "1s"})
    site.start()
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
    for name in names:
        while (found := site.get(f"/sessions/{name}/landing", timeout=30))["outcome"] == "queued":
            pass
        assert found["outcome"] == "landed", found


def backlog():
    with new_site() as site:
        git(site, site.work, "init", "-q", "-b", "main")
        git(
            site,
            site.work,
            "-c",
            "user.name=u",
            "-c",
            "user.email=u@u",
            "commit",
            "--allow-empty",
            "-m1",
        )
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
