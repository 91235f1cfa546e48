"""What the tests of worktrees share when they go through a daemon."""

import shutil

import pytest

from tests.supervisor.workspaces.landing_kit import commit
from tests.support.site import Session


def fork(session, name, **body):
    return Session(session.site, session.post("fork", id=name, **body)["id"])


def worked(site, name, command):
    session = site.session(id=name, worktree=True)
    session.ask(f"sh {command}")
    return session


def top(session):
    return session.site.state / "worktrees" / session.id


@pytest.fixture
def lfs(site, git):
    if not (program := shutil.which("git-lfs")):
        pytest.skip("git-lfs is not installed")
    if not (site.bin / "git-lfs").exists():
        (site.bin / "git-lfs").symlink_to(program)
    git("lfs", "install", "--skip-repo")
    commit(git, site.work, {".gitattributes": "*.bin filter=lfs -text\n"})


@pytest.fixture
def project(site, git):
    def start(**settings):
        site.configure(projects={"app": {"cwd": "work", "worktree": True, **settings}})
        return site.start().session(project="app", cwd=None, id="s")

    return start
