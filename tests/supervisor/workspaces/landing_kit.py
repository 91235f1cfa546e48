"""What the tests of landing share: hooks, a forge, and a session with no daemon."""

import contextlib
import os

import pytest

from longwatch.store import Layout
from longwatch.store.pulls import Pull
from longwatch.store.records import utc_now
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.queue_entries import Trial
from longwatch.supervisor.config.keys import ForgeSettings
from longwatch.supervisor.errors import ConflictError
from longwatch.supervisor.workspaces import commits, pull_routes, worktrees
from longwatch.supervisor.workspaces.git import Git
from longwatch.supervisor.workspaces.landing_steps import Landing, Offer, Wish
from longwatch.supervisor.workspaces.pull_steps import PullSteps
from longwatch.supervisor.workspaces.trial_checkouts import TrialCheckout
from longwatch.supervisor.workspaces.user_commands import UserCommands
from tests.support.fake_github import FakeGitHub
from tests.support.needs import need
from tests.support.places import PROJECT

NEWEST_GIT = PROJECT / ".tools/git-newest/bin/git"


def script(path, body, interpreter="/bin/sh"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{interpreter}\n{body}\n")
    path.chmod(0o755)
    return path


def hook(site, name, body):
    return script(site.work / ".git/hooks" / name, body)


@contextlib.contextmanager
def github_as_origin(site, git):
    """With no config: the remote names the forge, and `gh` has the token."""
    with FakeGitHub(add_remote(site, git), is_strict=False) as hub:
        git("remote", "set-url", "origin", address := f"{hub.url}/{hub.repo}.git")
        git("config", f"url.{hub.bare}.insteadOf", address)
        asked = f"auth token --hostname 127.0.0.1:{hub.server_port}"
        script(site.bin / "gh", f'[ "$*" = "{asked}" ] && echo bot-token')
        yield hub


def add_remote(site, git, name="origin"):
    bare = site.root / f"{name}.git"
    git("init", "-q", "--bare", bare), git("remote", "add", name, bare)
    git("push", "-q", name, "main")
    return bare


def write(top, files):
    """A value of None deletes the file."""
    for name, content in files.items():
        (path := top / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def commit(git, top, files, message="theirs"):
    write(top, files)
    git("add", "-A", cwd=top), git("commit", "-qm", message, cwd=top)


def picture(git, top):
    """HEAD, the index, and every file."""
    paths = (p for p in top.rglob("*") if ".git" not in p.relative_to(top).parts)
    files = {
        str(path.relative_to(top)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_symlink() or path.is_file()
    }
    return git("rev-parse", "HEAD", cwd=top), git("ls-files", "--stage", cwd=top), files


def subjects(git, branch="main"):
    return git("log", "--first-parent", "--format=%s", branch, "--").splitlines()


class Task:
    """A session's worktree, and the service's part in landing it."""

    def __init__(self, site, name, base):
        self.layout, self.id = Layout(site.state), name
        self.worktree, _ = worktrees.plan(self.layout, name, str(site.work), base)
        self.layout.session(name).mkdir(parents=True)
        worktrees.check_out(self.layout, name, self.worktree)
        self.path = self.layout.worktree(name)

    def landing(self):
        return Landing(self.layout, self.id, self.worktree, lambda: None)

    def land(self, message="work", how=Landing.land, **wish):
        landing = self.landing()
        try:
            result = how(landing, wish := Wish(message, **wish))
            while isinstance(result, Offer):
                result = how(landing, wish._replace(trial=self.tried(result)))
        except ConflictError:
            self.recover(landing)
            raise
        self.recover(landing)
        return result

    def tried(self, offer):
        """The hooks run as in the merge queue."""
        checkout, commands = TrialCheckout(self.layout.trials / self.id), UserCommands("trial")
        repository = Git(self.worktree.repository)
        checkout.fill(
            commands, repository, commits.stand_in(repository, offer.tree, b"", offer.tip)
        )
        commit, (tree, message) = checkout.pass_hooks(
            commands, repository, offer.tip, offer.tree, offer.message
        )
        given = {"given_tree": offer.tree, "given_message": offer.message}
        parent = {"parent": offer.tip, "parent_tree": offer.tip_tree}
        return Trial(id="", gate="", commit=commit, tree=tree, message=message, **given, **parent)

    def route(self, onto=""):
        return pull_routes.of(
            ForgeSettings(url="https://forge.invalid", repo="o/r"), self.worktree, onto
        )

    def propose(self, message="work", **wish):
        """It pushes, and asks no forge."""
        route = self.route(wish.get("onto", ""))
        pull = Pull(route=route, state="working", id="pull", changed_at=utc_now())
        return self.land(message, PullSteps(pull, "").push, **wish)

    def recover(self, landing):
        if (cut := landings.read_intent(self.layout, self.id)) and (left := landing.settle(cut)):
            landing.follow(left)
        landings.clear_intent(self.layout, self.id)


@pytest.fixture
def task(site, git, monkeypatch):
    """A function that starts a task with these files written."""
    monkeypatch.setattr(os, "environ", site.env)

    def task(files=None, name="s", base=""):
        made = Task(site, name, base)
        write(made.path, {"new": "new\n"} if files is None else files)
        return made

    return task


@pytest.fixture(params=["installed", pytest.param("newest", marks=pytest.mark.torture)])
def any_git(request, site):
    """It must come before `git` among a test's fixtures."""
    if request.param == "newest":
        need(NEWEST_GIT.exists(), "the newest git")
        (site.bin / "git").unlink()
        (site.bin / "git").symlink_to(NEWEST_GIT)
        site.env["GIT_DEFAULT_REF_FORMAT"] = "reftable"


def refusal(task, error=ConflictError, how="land", **wish):
    with pytest.raises(error) as caught:
        getattr(task, how)(**wish)
    return str(caught.value)
