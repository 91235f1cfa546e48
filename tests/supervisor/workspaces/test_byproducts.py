"""What only a check wrote is no part of the work."""

import pytest

from tests.supervisor.workspaces.landing_kit import commit
from tests.support.site import eventually


@pytest.fixture
def session(site, git):
    commit(git, site.work, {"lock": "old\n", "stale": "x\n"})
    session = site.start().session(id="s", worktree=True)
    session.top = site.state / "worktrees/s"
    return session


def changed(session, **query):
    return [file["path"] for file in session.site.get(f"{session.path}/changes", **query)["files"]]


def test_they_are_in_no_diff_count_or_landing_until_someone_else_writes_them(site, git, session):
    check = "date +%N >junit.xml; echo new >lock; rm -f stale; echo formatted >work; test -e two"
    site.cli("ask", "-s", "s", "--until", check, "--rounds", 1, "sh echo raw >work", ok=False)
    assert changed(session) == changed(session, turn=1) == ["work"]
    assert "changed them: junit.xml, lock, stale;" in site.cli("diff", "s").stderr

    site.cli("ask", "-s", "s", "--until", check, "sh touch two; git add -A; git commit -qm all")
    assert changed(session) == ["two", "work"] and changed(session, turn=2) == ["two"]
    assert session.get()["changes"]["files"] == 2 and (session.top / "junit.xml").exists()
    session.post("land")
    assert git("show", "--format=", "--name-only").split() == ["two", "work"]
    assert (site.work / "work").read_text() == "formatted\n"  # The check passed on this.

    assert changed(session) == []
    session.ask("sh echo new >lock")
    assert changed(session) == changed(session, turn=3) == ["lock"]


@pytest.mark.slow
def test_a_file_that_a_person_writes_after_the_check_is_work_even_if_no_daemon_ran(site, session):
    began, go = site.root / "began", site.root / "go"
    check = f"touch report {began}; until test -e {go}; do sleep .01; done"
    session.send("hello", until={"command": check})
    eventually(began.exists), site.kill(), go.touch()
    eventually(
        lambda: any(p.read_text().strip() for p in session.directory.glob("checks/*/status"))
    )
    site.cli("--help")  # A person takes longer than a tick of the clock.
    (session.top / "mine").touch()
    site.start().cli("wait", "s")
    assert changed(session) == ["mine"]


@pytest.mark.slow
def test_what_another_session_writes_during_a_check_is_work(site, session):
    began = site.root / "began"
    session.send(
        "hello", until={"command": f"touch {began}; until test -e made; do sleep .01; done"}
    )
    eventually(began.exists)
    site.session(cwd=str(session.top)).ask("sh touch made")
    site.cli("wait", "s")
    assert changed(session) == ["made"]


@pytest.mark.slow
def test_they_are_known_later_if_git_fails_just_after_the_check(site, git, session):
    index = site.work / ".git/worktrees/s/index"
    check = f"touch report; mv {index} {index}.kept; echo damaged >{index}"
    site.cli("ask", "-s", "s", "--until", check, "sh touch work")
    eventually(lambda: any("after a check" in repair for repair in site.repairs()))
    index.with_suffix(".kept").rename(index)
    assert changed(session) == ["work"]
    session.ask("sh touch more")
    assert changed(session) == ["more", "work"]
