import subprocess
from types import SimpleNamespace

import pytest

from tests.support.site import eventually


@pytest.fixture
def git(site):
    """Runs git as the user, whose `site.work` is a repository with one commit on main."""

    def git(*arguments, cwd=site.work, **options):
        command = ["git", *map(str, arguments)]
        return subprocess.check_output(command, cwd=cwd, env=site.env, text=True, **options)

    (site.home / ".gitconfig").write_text("[user]\nname = user\nemail = user@example.invalid\n")
    (site.work / "file").write_text("original\n")
    (site.work / ".gitignore").write_text(".env\n")
    git("init", "-q", "-b", "main"), git("add", "."), git("commit", "-qm", "first")
    return git


@pytest.fixture
def held_snapshots(site, git):
    """A snapshot that finds a file named `held` stands still there, until it is released."""
    reached, gate = site.root / "reached", site.root / "released"
    waiting = f"touch {reached}; until [ -e {gate} ]; do sleep 0.02; done; cat"
    git("config", "filter.slow.clean", waiting)
    (site.work / ".git/info").mkdir(exist_ok=True)
    (site.work / ".git/info/attributes").write_text("held filter=slow\n")
    return SimpleNamespace(wait=lambda: eventually(reached.exists), release=gate.touch)
