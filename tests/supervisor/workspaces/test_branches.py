"""Branches with any name: new ones, continued ones and renamed ones, and bases on a remote."""

import pytest
from msgspec.structs import replace

from longwatch.store import Layout, catalog
from longwatch.supervisor.errors import LongwatchError
from longwatch.supervisor.service.review.land_targets import owner_of
from longwatch.supervisor.workspaces import branches, remotes, worktrees
from longwatch.supervisor.workspaces.branch_choice import Wanted
from longwatch.supervisor.workspaces.git import Git
from tests.supervisor.confinement.rig import sh, warnings_in
from tests.supervisor.workspaces.landing_kit import add_remote, commit
from tests.supervisor.workspaces.tidying_kit import Task
from tests.support.needs import need_bubblewrap
from tests.support.site import Session, eventually


@pytest.fixture(autouse=True)
def home(site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.home))


def users_branch(site, git, name):
    (
        git("switch", "-qc", name),
        commit(git, site.work, {"theirs": name}),
        git("switch", "-q", "main"),
    )
    return git("rev-parse", name).strip()


def names(git):
    return git("branch", "--format=%(refname:short)").split()


def test_a_named_branch_is_a_sessions_like_any_other(site, git):
    config = (site.work / ".git/config").read_text()
    one = Task(site, git, "one", wanted=Wanted("fix/login"))
    two = Task(site, git, "two", wanted=Wanted(prefix="ana/"))
    (one.path / "new").write_text("work")
    one.commit(), two.git("merge", "-q", "fix/login")
    assert names(git) == ["ana/two", "fix/login", "main"]
    assert owner_of(one.layout, two.worktree, "refs/heads/fix/login") == "one"
    assert owner_of(one.layout, two.worktree, "main") == ""
    assert "1 unmerged commit of fix/login" in one.refusal()  # ana/two keeps nothing safe.
    assert "brings back its branch" in one.remove()
    # The user has taken the name of a branch that they deleted.
    two.archive(), git("branch", "-D", "ana/two"), git("branch", "ana/two")
    assert "stays" in two.remove() and names(git) == ["ana/two", "main"]
    assert (site.work / ".git/config").read_text() == config


def test_a_continued_branch_outlives_its_session(site, git):
    add_remote(site, git)
    local, far = (users_branch(site, git, name) for name in ("local", "far"))
    git("push", "-q", "origin", "far"), git("branch", "-qD", "far")
    git("branch", "-qrD", "origin/far")  # It was never fetched.
    for name, tip in (("local", local), ("far", far)):
        task = Task(site, git, name, wanted=Wanted(name))
        assert (task.worktree.found_at, task.worktree.base) == (tip, "refs/heads/main")
        assert task.record().base == git("rev-parse", "main").strip()
        (task.path / "new").write_text("work")
        assert "uncommitted" in task.refusal()
        task.commit(), task.archive(), task.unarchive()
        assert task.refusal() == "" and f"its branch {name} stays" in task.remove()
        assert git("rev-parse", f"{name}~").strip() == tip
    assert git("rev-parse", "--abbrev-ref", "far@{upstream}") == "origin/far\n"
    assert "longwatch" not in (site.work / ".git/config").read_text()


def test_a_continued_branch_keeps_its_commits_through_landings(site, git):
    tip = users_branch(site, git, "mine")
    session = site.start().session(id="s", branch="mine")
    for name in ("one", "two"):
        session.ask(f"sh touch {name}; git add {name}; git commit -qm 'Add {name}'")
        assert session.post("land")["outcome"] == "landed" and session.get()["stage"] == "landed"
        git("merge-base", "--is-ancestor", tip, "mine"), git("diff", "--exit-code", "main", "mine")
    assert git("log", "-1", "--format=%B", "main").strip() == "Add two"
    assert session.post("land")["outcome"] == "already_landed"
    refused = site.cli("schedule", "add", "n", "--every", "1h", "--branch", "b", "hi", ok=False)
    assert "--branch needs -s" in refused.stderr


def test_a_branch_that_cannot_be_had_is_refused(site, git):
    add_remote(site, git), git("tag", "v1"), users_branch(site, git, "mine")
    Task(site, git, "s").archive()
    refused = {
        "main": "is checked out in",
        "longwatch/s": "is the branch of session s",
        "v1": "already means something",
        "origin/next": "already means something",
        "a..b": "not a valid branch name",
        "--all": "not a valid branch name",
        "mine": "cannot be its own base",
    }
    for name, cause in refused.items():
        with pytest.raises(LongwatchError, match=cause):
            worktrees.plan(Layout(site.state), "new", str(site.work), "mine", Wanted(name))


def test_a_rename_is_followed_and_the_branch_then_stays(site, git):
    parent = Task(site, git, "parent")
    child = Task(site, git, "child", base="longwatch/parent", wanted=Wanted("named"))
    parent.archive()
    git("branch", "-m", "longwatch/parent", "step"), git("branch", "-m", "step", "feature")
    child.git("branch", "-m", "renamed")
    found = [
        branches.followed(task.layout, task.name, catalog.read_meta(task.layout, task.name))
        for task in (parent, child)
    ]
    assert found == [
        replace(parent.worktree, branch="feature"),
        replace(child.worktree, branch="renamed", base="refs/heads/feature"),
    ]
    assert owner_of(child.layout, found[1], found[1].base) == "parent"
    parent.remove(), child.remove()
    assert names(git) == ["feature", "main", "renamed"]


def test_a_fetch_that_hangs_is_ended(site, git, monkeypatch):
    add_remote(site, git), git("config", "remote.origin.uploadpack", "sleep 600 #")
    monkeypatch.setattr(remotes, "FETCH_LIMIT", 0.1)
    [note] = remotes.fetch_base(Git(site.work), "origin/main")
    assert note.startswith("origin/main could not be fetched") and "more than 0.1 s" in note


@pytest.mark.slow
def test_ask_names_the_branch_and_says_how_its_base_stands(site, git):
    bare, old = add_remote(site, git), git("rev-parse", "main").strip()
    new = users_branch(site, git, "mine")
    git("push", "-q", "origin", "mine:main"), git("update-ref", "refs/remotes/origin/main", old)
    git("branch", "-qu", "origin/main")
    site.configure(projects={"app": {"cwd": "work", "branch_prefix": "ana/"}}).start()

    said = site.cli("ask", "-s", "a", "--base", "origin/main", "sh git branch -m better").stderr
    assert f"made the branch ana/a from origin/main at {new[:12]}" in said
    Session(site, "a").until(lambda session: session["branch"] == "better")
    assert Session(site, "a").post("fork", id="f")["branch"] == "ana/f"

    said = site.cli("ask", "-s", "b", "--branch", "mine", "hi").stderr
    assert f"continued the branch mine at {new[:12]}" in said
    assert "main is 1 commit behind origin/main" in said
    assert [file["path"] for file in site.get("/sessions/b/changes")["files"]] == ["theirs"]
    assert "is on mine" in site.cli("ask", "-s", "b", "--branch", "x", "hi", ok=False).stderr

    bare.rename(site.root / "unreachable")
    origin = site.get(f"{site.session(base='origin/main').path}/origin")
    assert origin["base_commit"] == new and "could not be fetched" in origin["notes"][0]


@pytest.mark.torture
def test_a_confined_agent_adds_to_the_users_branch_and_takes_no_name_of_theirs(site, git):
    need_bubblewrap()
    tip = users_branch(site, git, "mine")
    git("tag", "v1"), site.provider("quick", confine=True).start()
    session, empty = site.session(id="s", branch="mine"), "git commit -q --allow-empty -m"
    sh(session, f"{empty} one"), sh(session, f"{empty} two --amend")
    turn = session.ask(f"sh git branch -m other; {empty} three")
    assert "may not do" in warnings_in(turn)[0]
    sh(session, f"git reset -q --hard main; {empty} four")
    assert git("log", "--format=%s", f"{tip}~..mine").split() == ["three", "two", "theirs"]

    other = site.session(id="t", worktree=True)
    assert "may not do" in warnings_in(other.ask("sh git branch -m v1"))[0]
    assert names(git) == ["longwatch/t", "main", "mine"]


@pytest.mark.torture
def test_a_rename_while_a_confined_agent_commits_loses_nothing(site, git):
    need_bubblewrap()
    session = site.provider("quick", confine=True).start().session(id="s", worktree=True)
    mark = site.state / "worktrees/s/.env"
    waiting = "touch .env; while test -e .env; do sleep .02; done"
    message = session.send(f"sh {waiting}; git commit -q --allow-empty -m one")
    eventually(mark.exists), git("branch", "-m", "longwatch/s", "better"), mark.unlink()
    assert warnings_in(session.answer(message)) == []
    assert sh(session, "git commit -q --allow-empty -m two; git branch --show-current") == "better"
    assert git("log", "--format=%s", "better").split() == ["two", "one", "first"]
    assert session.get()["branch"] == "better" and names(git) == ["better", "main"]
