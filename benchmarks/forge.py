"""What pull requests that do not change cost of GitHub's hourly limit."""

import time

from benchmarks.rig import new_site, report
from benchmarks.snapshots import git
from tests.supervisor.forges.worlds import LABEL, OnGitHub, connect
from tests.support.fake_github import FakeGitHub

PULLS, POLLS, HOURLY_LIMIT = 100, 60, 5000


def quiet_pull_requests():
    """An hour has 60 polls by default. Here they come sooner, and a 304 is free, as on GitHub."""
    with new_site() as site, FakeGitHub(site.root / "github.git", is_strict=False) as hub:
        (site.home / ".gitconfig").write_text("[user]\nname = user\nemail = u@example.invalid\n")
        git(site, site.work, "init", "-q", "-b", "main")
        git(site, site.work, "commit", "--allow-empty", "-m1")
        world = OnGitHub(hub)
        connect(
            site,
            lambda *words: git(site, site.work, *words),
            world,
            label=LABEL,
            poll_interval="1h",
        )
        site.configure(pool={"idle_timeout": "1s"}).start()
        for number in range(PULLS):
            session = site.session(project="app", cwd=None)
            session.send(f"sh touch f{number}"), session.finished()
            world.report(session.post("land", pr=True)["commit"], "success")
        site.kill()
        time.sleep(3)  # A change of this very moment would be read once more.
        hub.requests.clear()
        site.configure(projects={"app": {"forge": {"poll_interval": "1s"}}}).start()
        while sum(path.endswith("/branches/main") for _, path, _ in hub.requests) < POLLS:
            time.sleep(0.1)
        site.kill()
        statuses = [status for _, _, status in hub.requests]
    counted = sum(status != 304 for status in statuses)
    found = f"{counted} requests, and {len(statuses) - counted:,} that were free"
    report(
        f"an hour of {PULLS} quiet pull requests, from a boot",
        found,
        f"GitHub's limit: {HOURLY_LIMIT:,}",
        "a tenth",
        counted < HOURLY_LIMIT / 10,
    )
