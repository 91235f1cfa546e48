import shutil

import pytest

from tests.supervisor.workspaces.daemon_kit import project as project
from tests.support.site import eventually


def gated(site):
    """A setup that counts its runs, and waits for the file `go`."""
    return f"echo run >>{site.root}/runs; until test -e {site.root}/go; do sleep .01; done; echo ok"


def test_a_base_is_recorded_and_a_bad_one_leaves_nothing(site, git):
    first = git("rev-parse", "HEAD").strip()
    git("branch", "release"), git("tag", "v1"), git("update-ref", "refs/remotes/origin/far", "HEAD")
    git("commit", "-qm", "second", "--allow-empty"), git("tag", "release")
    for name in ("empty", "plain", "work/untracked"):
        (site.root / name).mkdir()
    git("init", "-q", cwd=site.root / "empty")
    site.start()
    shown = {"release": "release", "v1": "v1", "origin/far": "origin/far", "main~": first[:12]}
    for base, name in shown.items():
        summary = site.session(base=base).get()
        assert (summary["base"], git("rev-parse", summary["branch"]).strip()) == (name, first)
    refused = {
        "no branch, tag or commit 'mian'": {"base": "mian"},
        "did you mean origin/far": {"base": "far"},
        "not a valid name": {"base": "--all"},
        "needs a worktree": {"base": "main", "worktree": False},
        "no commits yet": {"cwd": str(site.root / "empty")},
        "needs a git repository": {"cwd": str(site.root / "plain")},
        "untracked/ is not committed": {"cwd": str(site.work / "untracked")},
    }
    for cause, body in refused.items():
        response = site.http.post(
            "/sessions", json={"cwd": str(site.work), "worktree": True} | body
        )
        assert response.status_code == 400 and cause in response.text, response.text
    assert len(site.get("/sessions")["sessions"]) == len(git("branch").splitlines()) - 2 == 4


@pytest.mark.slow
def test_setup_runs_once_through_a_kill_and_is_no_part_of_the_first_turn(site, project):
    (site.work / ".env").write_text("secret")
    session = project(
        copy=[".env", "file", "*.pem"], setup=f"cp() {{ cat .env >$1; }}; cp made; {gated(site)}"
    )
    message = session.send("sh cat made; touch work")
    eventually((site.root / "runs").exists)
    assert session.get()["blocked"] == "its worktree is being set up"
    site.crash_and_start()
    (site.root / "go").touch()
    assert session.answer(message)["text"] == "secret"
    assert session.post("undo")["changes"]["files"] == 1
    session.ask("hello")
    assert (site.root / "runs").read_text() == "run\n"
    assert session.turns("system")[0]["text"].endswith("\n\nok")
    assert (session.directory / "setup.log").read_text() == "ok\n"


@pytest.mark.slow
def test_a_failed_setup_fails_the_message_with_its_output_and_runs_again(site, project):
    session = project(setup=f"test -e {site.root}/go || {{ echo no such package >&2; exit 3; }}")
    failed = site.cli("ask", "-s", "s", "hello", ok=False).stderr
    assert "exit status 3" in failed and "no such package" in failed
    assert site.prompts_run(session) == []
    (site.root / "go").touch(), (site.state / "worktrees/s/file").write_text("mended\n")
    assert session.ask("hello")["status"] == "answered"
    assert "+mended" in site.cli("diff", "s").stdout


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stop", "rm", "shutdown", "timeout"])
def test_a_setup_that_hangs_can_be_ended(site, project, how):
    session = project(setup=gated(site), setup_timeout="1s" if how == "timeout" else "1h")
    message = session.send("hello")
    eventually((site.root / "runs").exists)
    if how == "timeout":
        assert "time limit of 1s" in session.answer(message)["error"]
    else:
        site.cli(how, *["s"] * (how != "shutdown"))
    eventually(lambda: not any("/runs;" in " ".join(argv) for argv in site.commands().values()))
    (site.root / "go").touch()
    if how == "shutdown":
        site.daemon.wait()
        assert site.start() and session.answer(message)["status"] == "answered"


@pytest.mark.slow
def test_a_file_that_would_be_landed_is_not_copied(site, project):
    (site.work / "token").write_text("secret")
    answer = project(copy=["token"]).ask("hello")
    assert answer["status"] == "failed" and "git does not ignore" in answer["error"]
    assert not (site.state / "worktrees/s/token").exists()


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["../secret", "/etc/passwd", ".", "a**", ".git/config"])
def test_a_pattern_outside_the_project_is_refused(site, pattern):
    site.configure(projects={"app": {"cwd": "work", "copy": [pattern]}})
    assert "projects.app.copy" in site.cli("serve", ok=False).stderr


@pytest.mark.slow
def test_a_copy_of_the_state_directory_does_not_take_the_originals_branch(site, git, project):
    session = project()
    site.cli("archive", "s")
    site.shut_down()
    shutil.copytree(site.state, site.root / "copy", ignore=shutil.ignore_patterns("*.sock"))
    site.configure(state_dir=str(site.root / "copy")).start()
    assert "a copy of the state directory" in session.ask("hello")["error"]
    assert len(git("worktree", "list").splitlines()) == 1


def test_what_a_setup_wrote_is_no_work_and_its_server_is_named(site, git, project):
    session = project(setup="echo x >made; echo x >.env; echo lock >file; sleep 987 & sleep .1")
    session.ask("sh echo work >work")
    said = session.turns("system")[0]["text"]
    assert "changed them: file, made;" in said and "left `sleep 987` running" in said
    assert [file["path"] for file in site.get(f"{session.path}/changes")["files"]] == ["work"]
    session.post("land")
    assert git("show", "--format=", "--name-only").split() == ["work"]


@pytest.mark.slow
def test_a_setup_whose_message_was_cancelled_does_not_outlive_a_boot(site, project):
    session = project(setup=f"trap '' TERM; echo x >made; {gated(site)}")
    session.send("hello")
    eventually((site.root / "runs").exists)
    session.post("interrupt"), site.crash_and_start()
    eventually(lambda: not any("/runs;" in " ".join(argv) for argv in site.commands().values()))
    assert site.get(f"{session.path}/changes")["files"] == []


def test_a_copied_file_is_not_landed_when_git_stops_ignoring_it(site, git, project):
    (site.work / ".git/info/exclude").write_text("certs\n")
    (site.work / "certs").mkdir(), (site.work / "certs/key").write_text("secret")
    (session := project(copy=["certs"])).ask("sh echo '!certs' > .gitignore")
    assert "certs/key would be landed" in site.cli("land", "s", ok=False).stderr
    session.ask("sh echo other > .gitignore")
    site.cli("land", "s", "-m", "Subject", "-m", "-", input=b"The body.\n")
    assert git("log", "-1", "--format=%B", "--name-only").split() == (
        ["Subject", "The", "body.", ".gitignore"]
    )


def test_a_name_with_a_worktree_is_never_another_session(site, git):
    (other := site.root / "other").mkdir()
    git("init", "-q", cwd=other), git("commit", "-qm", "first", "--allow-empty", cwd=other)
    site.start().cli("ask", "-s", "login", "--worktree", "sh echo x > new")
    assert (
        "made the branch longwatch/log " in site.cli("ask", "-s", "log", "--worktree", "x").stderr
    )
    site.cli("ask", "-s", "login", "--worktree", "again")
    refused = site.cli("ask", "-s", "login", "--worktree", "x", cwd=other, ok=False)
    assert f"has a worktree of {site.work}, which you are not in" in refused.stderr
    assert f"of the repository {site.work}" in site.cli("land", "login", cwd=other).stderr
