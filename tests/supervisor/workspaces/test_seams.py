"""Kills and races between the operations on a worktree."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from longwatch.store import Layout
from longwatch.store.worktrees.landings import Intent, write_intent
from tests.supervisor.workspaces.daemon_kit import top, worked
from tests.supervisor.workspaces.landing_kit import commit, hook, picture, script, subjects
from tests.support.site import Session, eventually, is_alive


def stall_once(site, git):
    """The next checkout of `file` stands still. It returns a function that waits for its pid."""
    pid = site.root / "stalled"
    stall = f"[ -e {pid} ] || {{ echo $$ >{pid}; sleep 1000; }}; cat"
    git("config", "filter.stall.smudge", stall)
    (site.work / ".git/info/attributes").write_text("file filter=stall\n")
    return lambda: int(eventually(lambda: pid.exists() and pid.read_text()))


@pytest.mark.slow
def test_a_fork_that_is_killed_in_its_checkout_can_be_made_archived_and_removed(site, git):
    original = worked(site.start(), "s", "echo 1 >one; git add .; git commit -qm one; echo 2 >two")
    stalled = stall_once(site, git)
    command = site.spawn("fork", "s", "copy")
    orphan, copy = stalled(), Session(site, "copy")
    command.kill(), site.crash_and_start()

    assert "unarchive copy" in copy.try_post("undo").text
    assert copy.post("unarchive")["changed"]
    assert not is_alive(orphan)  # When it failed, it would delete the new worktree.
    assert picture(git, top(copy)) == (expected := picture(git, top(original)))

    copy.post("archive"), site.cli("rm", "s", "--force"), git("gc", "-q", "--prune=now")
    assert "--force" in site.cli("rm", "copy", ok=False).stderr
    copy.post("unarchive")
    assert picture(git, top(copy)) == expected
    site.cli("rm", "copy", "--force")
    assert "longwatch" not in git("for-each-ref") and not os.listdir(top(copy).parent)


def test_a_boot_ends_the_git_of_a_killed_undo_and_clears_what_was_left(site, git):
    session = worked(site.start(), "s", "echo agent >file")
    stalled = stall_once(site, git)
    command = site.spawn("undo", "s")
    orphan = stalled()
    command.kill(), site.kill()
    (top(session) / "file").write_text("typed meanwhile\n")
    leftovers = [top(session).with_name(".old.freed"), session.directory / "index-cache/.x.tmp"]
    for directory in leftovers:
        (directory / "inner").mkdir(parents=True)
    site.start()
    [notice] = eventually(lambda: session.turns("system"))
    assert not is_alive(orphan)  # It would write its files over those of the next turn.
    assert (top(session) / "file").read_text() == "original\n"
    folder = Path(notice["text"].removesuffix(".").split()[-1])
    assert (folder / "file").read_text() == "typed meanwhile\n"
    assert not any(directory.exists() for directory in leftovers)


def test_worktrees_come_and_go_while_git_trips_over_a_half_made_one(site, git):
    """Each command meets the record that another `git worktree add` has begun to write."""
    real, half = (site.bin / "git").resolve(), site.work / ".git/worktrees/half"
    (site.bin / "git").unlink()
    script(
        site.bin / "git",
        f"""PATH={os.defpath}
        case "$*" in *" worktree "* | *" branch "*) ;; *) exec {real} "$@";; esac
        seen={site.root}/seen-$(echo "$*" | cksum | cut -d' ' -f1)
        if [ -e $seen ]; then rm $seen; exec {real} "$@"; fi
        touch $seen; mkdir -p {half}; echo /none/.git >{half}/gitdir; : >{half}/commondir
        {real} "$@"; status=$?; rm -r {half}; exit $status""",
    )
    session = worked(site.start(), "s", "echo agent >file")
    assert session.post("land")["outcome"] == "landed"
    site.cli("rm", "s")
    assert "longwatch" not in git("for-each-ref")


def test_rm_takes_back_the_files_of_a_landing_that_was_cut_off(site, git):
    session, before = worked(site.start(), "s", "echo agent >file"), picture(git, site.work)
    landed = session.post("land")["commit"]
    git("update-ref", "HEAD", tip := before[0].strip())  # git wrote the files, and no more.
    cut = Intent(id="cut", kind="land", step="move", branch="main", tip=tip, commit=landed)
    write_intent(Layout(site.state), "s", cut)
    site.cli("rm", "s", "--force")
    assert picture(git, site.work) == before


def test_a_worktree_is_left_alone_while_another_session_works_in_it(site, git):
    host = worked(site.start(), "s", "true")
    guest = site.session(id="guest", cwd=str(top(host)))
    guest.send("gate /never"), guest.until_text("before")
    refusals = [host.try_post(route) for route in ("archive", "undo", "land")]
    refusals += [site.http.delete(host.path), site.http.post("/remove", json={"sessions": ["s"]})]
    assert all("session guest is at work" in refusal.text for refusal in refusals)
    guest.post("interrupt")
    assert host.post("archive")["changed"]


def test_a_worktree_that_has_no_snapshot_does_not_claim_to_be_back_as_it_was(site, git):
    session = site.start().session(id="s", worktree=True)
    shutil.rmtree(top(session)), shutil.rmtree(session.directory / "files")
    assert "No uncommitted file had been recorded" in session.post("unarchive")["detail"]


def test_three_start_at_once_and_none_waits_for_what_a_hook_leaves_running(site, git):
    hook(site, "post-checkout", "sleep 1000 &"), site.start()
    with ThreadPoolExecutor() as pool:
        sessions = list(pool.map(lambda name: worked(site, name, f"touch {name}"), "abc"))
        assert all((top(session) / session.id).exists() for session in sessions)
        list(pool.map(lambda name: site.post("/remove", sessions=[name], force=True), "abc"))
    assert "longwatch" not in git("for-each-ref")


@pytest.mark.slow
@pytest.mark.parametrize("added", [{}, {"forgotten": "x"}], ids=["reworded", "amended"])
def test_landed_work_stays_landed_when_its_commit_is_rewritten(site, git, added):
    session = worked(site.start(), "s", "echo one >file")
    session.post("land")
    for name, text in added.items():
        (site.work / name).write_text(text), git("add", name)
    git("commit", "-q", "--amend", "-m", "one")
    assert site.get(f"{session.path}/changes")["files"] == []

    session.ask("sh echo two >file"), commit(git, site.work, {"file": "user\n"})
    session.answer(session.post("land", resolve=True)["message_id"])
    session.ask("sh echo both >file")
    assert [file["path"] for file in site.get(f"{session.path}/changes")["files"]] == ["file"]
    assert session.post("land", message="two")["outcome"] == "landed"
    assert subjects(git) == ["two", "theirs", "one", "first"]


def test_an_archived_session_is_not_handed_off_and_brings_its_files_to_a_moved_branch(site, git):
    session = worked(site.start(), "s", "echo precious >new")
    session.post("archive")
    assert "unarchive s" in session.try_post("handoff", pid=os.getpid()).text
    commit(git, site.work, {"other": "x"}), git("branch", "-f", "longwatch/s")
    session.post("unarchive")
    files = {name: (top(session) / name).read_text() for name in ("new", "other")}
    assert files == {"new": "precious\n", "other": "x"}


@pytest.mark.slow
def test_a_fork_of_a_landed_turn_reverts_nothing_once_its_commit_is_collected(site, git):
    session = worked(site.start(), "s", "echo 1 >one; git add .; git commit -qm one")
    commit(git, site.work, {"other": "x"}), session.post("land")
    git("reflog", "expire", "--expire=now", "--all"), git("gc", "-q", "--prune=now")
    session.post("fork", id="copy", at=1)
    assert [file["path"] for file in site.get("/sessions/copy/changes")["files"]] == ["one"]
