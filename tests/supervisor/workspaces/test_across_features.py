"""Where archiving, undo, forks, checks and landing meet, no work is lost and none slips through."""

import shutil
from functools import partial

import pytest
from msgspec.structs import replace

from longwatch.store import Layout
from longwatch.store.worktrees import landings
from longwatch.store.worktrees.landings import Copy
from longwatch.store.worktrees.snapshots import Workspace, write_byproducts, write_workspace
from longwatch.supervisor.errors import ConflictError
from longwatch.supervisor.workspaces import (
    archives,
    copied_secrets,
    objects,
    old_refs,
    removal,
    trash,
    worktrees,
)
from longwatch.supervisor.workspaces.git import Git, GitError
from longwatch.supervisor.workspaces.landing_terms import NeedsForceError
from tests.supervisor.workspaces import tidying_kit
from tests.supervisor.workspaces.daemon_kit import lfs as lfs
from tests.supervisor.workspaces.daemon_kit import project as project
from tests.supervisor.workspaces.landing_kit import any_git as any_git
from tests.supervisor.workspaces.landing_kit import commit, picture, refusal, write
from tests.supervisor.workspaces.landing_kit import task as task

SECRET = "KEY=sk_live_1234567890abcdef\n"


@pytest.fixture
def stored(site, git, monkeypatch):
    return tidying_kit.new_task(site, git, monkeypatch)


@pytest.fixture
def session(site, git):
    commit(git, site.work, {"lock": "old\n"})
    return site.start().session(id="s", worktree=True)


def in_trash(layout):
    files = (path for entry in trash.entries(layout) for path in entry.path.glob("files/*"))
    return {path.name: path.read_text() for path in files if path.is_file()}


def refused(site, *arguments):
    return site.cli(*arguments, ok=False).stderr


def archive(task):
    task.worktree = replace(task.worktree, stage="")
    archives.keep(task.layout, task.id, task.worktree, "")


def unarchive(task):
    worktrees.check_out(task.layout, task.id, task.worktree)
    archives.finish(task.layout, task.id)


def as_byproduct(task, name):
    found = (task.path / name).lstat()
    write_byproducts(
        task.layout, task.id, {name: (found.st_mtime_ns, found.st_size, found.st_mode)}
    )


@pytest.mark.parametrize("was_archived", [True, False])
def test_a_stray_file_never_stands_for_the_work(git, stored, was_archived):
    write(stored.path, {"work": "precious", "script": None}), stored.record()
    files = picture(git, stored.path)[2]
    stored.archive() if was_archived else shutil.rmtree(stored.path)
    write(stored.path, stray := {"editor.log": b"x"})
    archives.keep(stored.layout, "s", stored.worktree, ""), stored.unarchive()
    assert picture(git, stored.path)[2] == (files if was_archived else files | stray)
    assert in_trash(stored.layout) == ({"editor.log": "x"} if was_archived else {})


@pytest.mark.parametrize("is_archived", [True, False])
def test_a_removal_keeps_the_last_snapshot_beside_a_stray_file(stored, is_archived):
    write(stored.path, {"work": "precious"}), stored.record()
    shutil.rmtree(stored.path), write(stored.path, {"editor.log": "x"})
    if is_archived:
        archives.keep(stored.layout, "s", stored.worktree, "")
    stored.remove()
    assert in_trash(stored.layout) == {"work": "precious", "editor.log": "x"}


def test_an_unarchive_that_is_cut_off_leaves_no_part_of_a_file(stored, monkeypatch):
    write(
        stored.path, {".gitignore": "data\nnode_modules\n", "data": "whole", "node_modules/a": ""}
    )
    stored.archive()
    trash._drop_caches(trash.entries(stored.layout)[0].path)

    def fill_up(source, target, copy=shutil.copy2, **options):
        if str(source).endswith("data"):
            target.write_text("wh")
            raise OSError(28, "full")
        return copy(source, target, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(shutil, "copy2", fill_up), stored.unarchive()
    stored.worktree = replace(stored.worktree, stage="checkout")
    stored.unarchive()
    assert (stored.path / "data").read_text() == "whole"
    assert stored.git("status", "--porcelain") == " M .gitignore\n"


@pytest.mark.parametrize("side", ["session", "base"])
def test_a_conflict_with_no_markers_from_an_unarchive_needs_a_choice(site, git, task, side):
    commit(git, site.work, {"logo": b"\0old"})
    archive(one := task({"logo": b"\0session"}))
    git("switch", "-q", "longwatch/s"), commit(git, site.work, {"logo": b"\0base"})
    git("switch", "-q", "main"), unarchive(one)
    assert [choice.path for choice in one.land(force=True).choices] == ["logo"]
    one.land(keep={"logo": side})
    assert (site.work / "logo").read_bytes() == b"\0" + side.encode()
    assert not landings.read_landings(one.layout, "s").clashes


@pytest.mark.parametrize("put_away", [archive, lambda task: shutil.rmtree(task.path)])
def test_commits_on_another_branch_are_known_in_a_new_worktree(any_git, git, task, put_away):
    one = task({})
    there = partial(git, cwd=one.path)
    there("switch", "-qc", "side"), commit(git, one.path, {"half": "x"})
    there("switch", "-q", "longwatch/s"), put_away(one), unarchive(one)
    write(one.path, {"work": "x"})
    assert "commits on side would not land" in refusal(one, NeedsForceError)
    one.land(force=True), archive(one), unarchive(one), write(one.path, {"more": "x"})
    assert one.land().changes.files == 1


def test_a_committed_byproduct_needs_force_to_reach_the_history(git, task):
    one = task({"work": "x", "report": "TOKEN"})
    as_byproduct(one, "report"), commit(git, one.path, {})
    assert "commits have report," in refusal(one, NeedsForceError, keeps_commits=True)
    one.land()
    assert not git("log", "main", "--", "report")


def test_a_secret_is_found_inside_a_large_file(site, git, lfs, task):
    write(site.work, {".git/info/exclude": ".env\n", ".env": SECRET})
    one = task({"model.bin": f"weights\n{SECRET}"})
    copied_secrets.copy_in(one.layout, "s", site.work, one.path, [".env"])
    assert "has the bytes of .env" in refusal(one, force=True)
    commit(git, one.path, {}), write(one.path, {"model.bin": "weights\n"})
    assert "in the session's commits" in refusal(one, force=True, keeps_commits=True)
    assert one.land().changes.files == 1


def test_a_host_learns_the_copies_of_a_session_that_lands_on_it(task):
    host = task({}, "host")
    child, copy = task(name="child", base="longwatch/host"), Copy(".env", 9, "digest")
    landings.add_copies(child.layout, "child", [copy])
    child.land(host="host")
    assert landings.read_copies(host.layout, "host").files == (copy,)


def test_old_snapshots_keep_their_refs_until_their_large_files_are_safe(
    site, git, lfs, stored, monkeypatch
):
    write(stored.path, {"model.bin": "weights\n"}), stored.git("add", "-A")
    tree = stored.git("write-tree").strip()
    git("update-ref", f"refs/longwatch/s/{tree}", tree)
    latest = replace(stored.record(), raw="", base="1" * len(tree))  # That base is gone.
    write_workspace(stored.layout, "s", Workspace(latest=latest))

    def fail(*_):
        raise GitError("the disk is full")

    with monkeypatch.context() as patch, pytest.raises(ConflictError, match="full"):
        patch.setattr(objects, "raw_tree", fail)
        old_refs.move_out(stored.layout, "s", stored.worktree)
    assert old_refs.of_session(Git(site.work), "s")
    old_refs.move_out(stored.layout, "s", stored.worktree)
    seen = objects.seeing(Git(site.work), stored.layout, "s")
    assert seen.text("show", objects.true_files(seen, latest)["model.bin"]) == "weights"


@pytest.mark.slow
def test_a_landing_that_is_finished_late_does_not_vouch_for_later_work(site, git, session):
    session.ask("sh echo good >work")
    (lock := site.work / ".git/worktrees/s/index.lock").touch()
    assert "has landed on main, but the worktree" in site.cli("land", "s").stderr
    lock.unlink()
    site.cli("ask", "-s", "s", "--until", "false", "--rounds", 1, "sh echo red >work", ok=False)
    assert "needs --force" in refused(site, "land", "s")
    site.cli("fork", "s", "f")
    assert "needs --force" in refused(site, "land", "f")
    assert git("show", "main:work") == "good\n"
    site.cli("land", "s", "--force"), session.ask("sh echo mended >work"), site.cli("land", "s")


@pytest.mark.slow
def test_a_fork_knows_the_secrets_that_its_original_was_given(site, git, project):
    write(site.work, {".git/info/exclude": ".env\n", ".env": SECRET})
    project(copy=[".env"]).ask("sh cat .env >notes")
    write(site.work, {".env": "KEY=sk_test_0000000000zzzzzz\n"}), site.cli("fork", "s", "f")
    assert "has the bytes of .env" in refused(site, "land", "f", "--force")


@pytest.mark.slow
def test_a_failed_undo_does_not_land_and_what_one_replaced_outlasts_rm(site, git, session):
    session.ask("sh echo agent >lock; echo precious >work")
    write(site.work, {".git/info/attributes": "lock filter=x\n"})
    for key, value in {"clean": "cat", "smudge": "false", "required": "true"}.items():
        git("config", f"filter.x.{key}", value)
    assert "an undo failed" in refused(site, "undo", "s")
    assert (site.state / "worktrees/s/lock").read_text() == "agent\n"
    git("config", "filter.x.smudge", "cat")
    assert "the last undo failed" in refused(site, "land", "s")
    site.cli("undo", "s", "--redo"), site.cli("undo", "s")

    layout = Layout(site.state)
    assert removal.only_here(layout, "s") == ("lock", "work")
    removed = site.cli("rm", "s")
    assert "the only copy of lock, work" in removed.stdout + removed.stderr
    assert in_trash(layout).items() >= {("lock", "agent\n"), ("work", "precious\n")}


@pytest.mark.slow
def test_a_landing_keeps_a_copy_of_a_byproduct_that_it_replaces(site, git, session):
    site.cli("ask", "-s", "s", "--until", "echo edited >lock", "sh echo x >work")
    commit(git, site.work, {"lock": "theirs\n"})
    landed = site.cli("land", "s")
    [copy] = session.directory.glob("undone/*/*")
    assert copy.read_text() == "edited\n" and str(copy.parent) in landed.stdout + landed.stderr
    assert (site.state / "worktrees/s/lock").read_text() == "theirs\n"


@pytest.mark.slow
def test_a_guests_failure_and_its_held_messages_are_not_passed_over(site, session):
    session.ask("sh echo good >work")
    guest, gate = site.session(id="g", cwd=str(site.state / "worktrees/s")), site.root / "gate"
    check = f"until test -e {gate}; do sleep .02; done; false"
    guest.send("sh echo bad >other", until={"command": check, "rounds": 1})
    guest.send("later"), gate.touch(), site.cli("wait", "g", ok=False)
    assert "in session g, which shares the worktree, the last" in refused(site, "land", "s")
    site.cli("land", "s", "--force"), session.ask("sh echo more >work"), site.cli("land", "s")

    site.shut_down(), site.start()
    for command in ("rm", "archive"):
        assert "has 1 message held" in refused(site, command, "g")
    site.cli("archive", "g", "--force"), site.cli("rm", "g", "--force")
