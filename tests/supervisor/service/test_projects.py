import json
import subprocess
from pathlib import Path

import pytest

from tests.support.site import Session, is_alive


@pytest.fixture
def git(site):
    def git(*arguments, cwd=site.work):
        command = ["git", "-c", "user.name=test", "-c", "user.email=", *arguments]
        return subprocess.check_output(command, cwd=cwd, env=site.env, text=True)

    (site.work / "app").mkdir()
    (site.work / "app/file").write_text("original")
    git("init", "-q", "-b", "main"), git("add", "."), git("commit", "-qm", "first")
    site.configure(projects={"app": {"cwd": "work/app", "worktree": True}})
    return git


def project_session(site, name):
    site.cli("ask", "-p", "app", "-s", name, "hi")
    session = Session(site, name)
    return session, Path(session.get()["cwd"])


@pytest.mark.slow
def test_a_project_gives_the_directory_and_the_providers_defaults(site, model_server_log):
    project = {"cwd": "work", "provider": "codex", "model": "odd-model", "approvals": "allow"}
    site.configure(projects={"app": project}).start()
    site.cli("ask", "--project", "app", "-s", "s", "run touch made", cwd=site.home)
    assert (site.work / "made").exists() and model_server_log()[-1]["model"] == "odd-model"
    site.cli("ask", "-s", "s", "--provider", "claude", "say hi")
    assert model_server_log()[-1]["model"] != "odd-model"
    assert json.loads(site.cli("ls", "--json").stdout)[0]["project"] == "app"
    assert "the config has app" in site.cli("ask", "-p", "ap", "hi", ok=False).stderr


@pytest.mark.slow
def test_parallel_sessions_get_a_worktree_and_a_branch_each(site, git):
    site.configure(projects={"app": {"provider": "claude", "approvals": "allow"}})
    for name in ("one", "two"):
        site.cli("ask", "-p", "app", "-s", name, f"run echo {name} >file")
    for name in ("one", "two"):
        directory = Path(Session(site, name).get()["cwd"])
        assert (directory / "file").read_text() == f"{name}\n"
        assert git("branch", "--show-current", cwd=directory) == f"longwatch/{name}\n"
    assert (site.work / "app/file").read_text() == "original"


@pytest.mark.parametrize("work", ["untracked", "modified", "committed", "detached", "left behind"])
def test_removing_never_discards_work_without_force(site, git, work):
    session, directory = project_session(site, "s")
    if work == "detached":
        git("checkout", "-q", "--detach", cwd=directory)
    (directory / ("new" if work == "untracked" else "file")).write_text("precious")
    if work not in ("untracked", "modified"):
        git("commit", "-qam", "precious", cwd=directory)
    if work == "left behind":
        git("checkout", "-q", "--detach", "main", cwd=directory)
    pid = session.get()["pid"]
    assert "--force" in site.cli("rm", "s", ok=False).stderr
    assert directory.exists() and is_alive(pid)
    site.cli("rm", "s", "--force")
    assert not directory.exists() and git("branch") == "* main\n"


def test_merged_work_is_removed_with_its_branch(site, git):
    _, directory = project_session(site, "s")
    (directory / "file").write_text("better")
    git("commit", "-qam", "better", cwd=directory)
    git("merge", "-q", "longwatch/s")
    site.cli("rm", "s")
    assert not directory.exists() and git("branch") == "* main\n"


def test_a_worktree_that_a_crash_prevented_is_made_at_the_first_message(site, git):
    session = site.start().session(project="app", cwd=None, id="s")
    site.kill()
    git("worktree", "remove", site.state / "worktrees/s"), git("branch", "-D", "longwatch/s")
    assert site.start() and session.ask("hi")["status"] == "answered"
    assert (site.state / "worktrees/s/app/file").exists()


def test_a_worktree_that_cannot_be_made_leaves_no_session_and_harms_no_branch(site, git):
    git("branch", "longwatch/taken")
    for name, cause in (("taken", "already has a branch"), ("a..b", "not a valid branch name")):
        assert cause in site.cli("ask", "-p", "app", "-s", name, "hi", ok=False).stderr
    assert site.get("/sessions")["sessions"] == [] and "longwatch/taken" in git("branch")


def test_removing_a_session_from_a_backup_leaves_the_originals_worktree(site, git):
    _, directory = project_session(site, "s")
    site.cli("shutdown")
    subprocess.run(["cp", "-a", site.state, site.root / "backup"], check=True)
    site.configure(state_dir=str(site.root / "backup")).cli("rm", "s", "--force")
    assert directory.exists() and "longwatch/s" in git("branch")
