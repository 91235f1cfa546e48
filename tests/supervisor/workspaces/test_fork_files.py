"""A fork's own worktree."""

import json
from pathlib import Path

import pytest

from tests.supervisor.workspaces.daemon_kit import fork
from tests.support.site import Session


def files(session):
    top = session.site.state / "worktrees" / session.id
    return {p.name: p.read_text() for p in top.iterdir() if p.name[0] != "." and p.is_file()}


@pytest.mark.slow
def test_it_has_the_files_of_its_turn_and_outlives_the_original(site, git):
    site.start()
    original = site.session(id="first", worktree=True)
    original.ask("sh echo one > one && git add one && git commit -qm one && echo loose > loose")
    original.ask(
        "sh echo two > two && git rm -q file && git clean -qf loose && git commit -qam two"
    )
    (Path(original.get()["cwd"]) / "by-hand").write_text("mine\n")

    assert "longwatch/early" in site.cli("fork", "first", "early", "--at", "1").stderr
    early, start, now = Session(site, "early"), fork(original, "start", at=0), fork(original, "now")
    assert files(early) == {"file": "original\n", "one": "one\n", "loose": "loose\n"}
    assert files(start) == {"file": "original\n"} and start.turns() == []
    assert files(now) == files(original) == {"one": "one\n", "two": "two\n", "by-hand": "mine\n"}
    assert git("log", "--format=%s", "longwatch/early").split() == ["one", "first"]
    assert git("status", "--porcelain", cwd=early.get()["cwd"]) == "?? loose\n"
    assert (early.get()["base"], early.get()["changes"]["files"]) == ("main", 2)

    original.send(f"sh echo half > half; until [ -e {site.root}/gate ]; do sleep 0.05; done")
    original.until(lambda snapshot: Path(snapshot["cwd"], "half").exists())
    assert files(fork(original, "busy")) == files(now)

    site.cli("rm", "first", "--force")
    git("reflog", "expire", "--expire=now", "--all"), git("gc", "-q", "--prune=now")
    assert "+loose" in site.cli("diff", "now", "--turn", "1").stdout
    early.ask("sh echo three > three")
    assert [file["path"] for file in site.get(f"{early.path}/changes", turn=2)["files"]] == [
        "three"
    ]
    site.cli("undo", "early", "--to", "0")
    assert files(early) == files(fork(early, "undone")) == files(start)
    site.cli("fsck")


@pytest.mark.slow
def test_one_that_cannot_be_checked_out_leaves_nothing(site, git):
    (site.work / "inner").mkdir()
    (site.work / "inner/kept").write_text("kept\n")
    git("add", "."), git("commit", "-qm", "inner"), git("branch", "longwatch/taken")
    git("branch", "longwatch/blocked/below")
    site.start()
    original = site.session(id="first", worktree=True, cwd=str(site.work / "inner"))
    original.ask("sh echo one > one")
    assert fork(original, "fine").get()["cwd"] == str(site.state / "worktrees/fine/inner")
    refs = git("for-each-ref")
    assert "already has a branch" in site.cli("fork", "first", "taken", ok=False).stderr
    assert "longwatch/blocked" in site.cli("fork", "first", "blocked", ok=False).stderr
    assert git("for-each-ref") == refs
    for directory in ("sessions", "worktrees"):
        assert sorted(path.name for path in (site.state / directory).iterdir()) == ["fine", "first"]


@pytest.mark.slow
def test_an_archived_session_and_a_fork_that_was_never_checked_out_keep_their_files(site, git):
    site.start()
    original = site.session(id="first", worktree=True)
    original.ask("sh echo one > one")
    site.cli("archive", "first")
    copy = fork(original, "copy")
    assert original.get()["archived"] and not copy.get()["archived"]
    assert files(fork(copy, "start", at=0)) == {"file": "original\n"}

    # This is what a crash leaves between the fork's appearance and its checkout.
    site.kill()
    git("worktree", "remove", "--force", site.state / "worktrees/copy")
    git("branch", "-D", "longwatch/copy")
    meta = json.loads((path := copy.directory / "meta.json").read_text())
    meta["worktree"]["stage"] = "checkout"
    path.write_text(json.dumps(meta))
    site.start()
    assert copy.ask("sh cat one")["text"].strip() == "one"


@pytest.mark.slow
def test_a_clis_own_copy_works_in_the_new_directory(site, git, cli):
    site.provider(cli, approvals="allow").start()
    original = site.session(cli, worktree=True)
    original.ask("run echo one > one")
    copy = fork(original, "copy")
    copy.ask("run echo two > two")
    assert (sorted(files(original)), sorted(files(copy))) == (
        ["file", "one"],
        ["file", "one", "two"],
    )
    seen = json.loads(copy.ask("recall")["text"])
    assert seen[0] == "user: run echo one > one"
    assert len([entry for entry in seen if f"files in {copy.get()['cwd']}," in entry]) == 1
