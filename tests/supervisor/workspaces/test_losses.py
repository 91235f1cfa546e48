"""What counts as work that a removal or an archive would lose. No daemon is needed."""

import os
import shutil
import subprocess

import pytest

from longwatch.store import Layout
from longwatch.supervisor.workspaces import removal, snapshots
from tests.supervisor.workspaces.tidying_kit import Task, new_task


def edit(directory, number, text):
    lines = (directory / "long").read_text().splitlines(keepends=True)
    lines[number] = f"{text}\n"
    (directory / "long").write_text("".join(lines))


@pytest.fixture
def task(site, git, monkeypatch):
    return new_task(site, git, monkeypatch)


def work_in_two_commits(task):
    edit(task.path, 2, "ours")
    (task.path / "script").chmod(0o755)
    task.commit()
    (task.path / "file").rename(task.path / "-a [new] name")
    (task.path / "binary").write_bytes(b"\0\1\2")
    (task.path / "link").symlink_to("long")
    task.commit()


@pytest.mark.parametrize("how", ["squash", "cherry-pick", "patch"])
def test_work_is_safe_once_all_of_it_has_arrived_however_the_base_moves(site, git, task, how):
    work_in_two_commits(task)
    edit(site.work, 20, "theirs"), git("commit", "-qam", "before")
    assert "2 unmerged commits" in task.refusal()
    if how == "cherry-pick":
        git("cherry-pick", "longwatch/s~")
        assert "changes to -a [new] name, binary, file and 1 more" in task.refusal()
        git("cherry-pick", "longwatch/s")
    elif how == "squash":
        git("merge", "-q", "--squash", "longwatch/s"), git("commit", "-qm", "squashed")
    else:
        edit(task.path, 2, "ours, and not committed"), task.git("add", "-N", ".")
        git("apply", "--index", input=task.git("diff", "--binary", "main~"))
        assert "--force" in task.refusal()
        git("commit", "-qm", "patched")
    assert task.refusal() == ""
    edit(site.work, 2, "rewritten"), git("rm", "-q", "binary"), git("commit", "-qam", "after")
    assert task.refusal() == ""
    edit(task.path, 10, "more")
    assert "changes to long;" in task.refusal()


def test_a_change_that_arrived_in_part_is_not_safe_whatever_git_is_told(site, git, task):
    (site.work / ".git/info/attributes").write_text("* merge=ours\n")
    git("config", "merge.ours.driver", "true"), git("config", "status.showUntrackedFiles", "no")
    edit(task.path, 2, "one"), edit(task.path, 20, "two")
    edit(site.work, 2, "one"), git("commit", "-qam", "half")
    assert "changes to long" in task.refusal()
    edit(site.work, 20, "two"), git("commit", "-qam", "rest")
    assert task.refusal() == ""
    (task.path / "long").chmod(0o755)
    assert "changes to long" in task.refusal()


def test_a_squash_on_the_server_counts_and_so_does_catching_up_with_it(site, git, task):
    work_in_two_commits(task)
    squashed = git("commit-tree", "-m", "squashed", "-p", "main", "longwatch/s^{tree}").strip()
    git("branch", "longwatch/other", squashed)
    assert task.refusal()
    git("update-ref", "refs/remotes/origin/main", squashed)
    assert task.refusal() == ""
    task.git("merge", "-q", "--no-edit", "origin/main")
    assert task.refusal() == ""


def test_work_that_is_only_in_the_index_or_in_a_commit_is_guarded(task):
    (task.path / "new").write_text("precious"), task.git("add", "new")
    (task.path / "new").unlink()
    assert "staged changes to new" in task.refusal()
    task.git("commit", "-qm", "precious")
    assert "1 unmerged commit" in task.refusal()


@pytest.mark.parametrize("how", ["archived", "deleted by hand"])
def test_a_worktree_that_is_gone_is_guarded_by_its_snapshot_and_branch(site, git, task, how):
    (task.path / "committed").write_text("1"), task.commit()
    (task.path / "loose").write_text("2"), task.record()
    task.archive() if how == "archived" else shutil.rmtree(task.path)
    git("gc", "-q", "--prune=now")
    assert "committed, loose" in task.refusal()
    git("merge", "-q", "longwatch/s")
    assert "changes to loose" in task.refusal()
    (site.work / "loose").write_text("2"), git("add", "."), git("commit", "-qm", "loose")
    assert task.refusal() == ""
    task.layout.workspace("s").write_text("{")
    assert "damaged" in task.refusal()


def test_removal_takes_its_own_refs_and_no_others(site, git, task):
    others = [Task(site, git, name) for name in ("s2", "s.x")]
    for each in (task, *others):
        tree = each.record().tree
        git("update-ref", f"refs/longwatch/{each.name}/{tree}", tree)  # An earlier release did so.
        shutil.rmtree(each.path)
    for _ in range(2):
        assert task.remove() == ""
    names = {ref.split("/")[2] for ref in git("for-each-ref", "refs/longwatch").splitlines()}
    assert names == {"s2", "s.x"} and git("worktree", "list").count("worktrees/") == 2
    assert git("branch", "--format=%(refname:short)").split()[:2] == [
        *("longwatch/s.x", "longwatch/s2")
    ]


def test_a_branch_that_the_user_is_on_stays(git, task):
    task.archive()
    git("checkout", "-q", "longwatch/s"), git("commit", "-qm", "mine", "--allow-empty")
    assert "1 unmerged commit" in task.refusal()
    assert "stays" in task.remove()
    assert git("branch", "--show-current") == "longwatch/s\n"


@pytest.mark.parametrize("is_archived", [False, True])
def test_a_copy_of_the_state_owns_nothing_in_the_repository(site, task, is_archived):
    if is_archived:
        task.archive()
    subprocess.run(["cp", "-a", site.state, site.root / "copy"], check=True)
    (site.root / "link").symlink_to(site.state)
    assert removal.plan(Layout(site.root / "copy"), "s", True).worktree is None
    assert removal.plan(Layout(site.root / "link"), "s", True).worktree == task.worktree
    site.state.rename(site.root / "moved")
    assert removal.plan(Layout(site.root / "moved"), "s", True).worktree == task.worktree


def test_a_worktree_that_git_has_forgotten_is_not_taken_for_empty(site, task):
    shutil.rmtree(site.work / ".git/worktrees")
    assert "no longer knows" in task.refusal()


def test_what_a_snapshot_cannot_hold_is_named(site, git, task):
    assert task.unrecorded() == task.archive_loss() == ""
    (task.path / "huge").touch(), os.truncate(task.path / "huge", snapshots.MAX_FILE_SIZE + 1)
    assert "huge" in task.unrecorded() and "huge" in task.refusal()
    (task.path / "huge").unlink()

    git("clone", "-q", site.work, task.path / "inner")
    assert "nested repository inner" in task.unrecorded()
    task.git("add", "--no-warn-embedded-repo", "inner")
    assert "nested repository inner" in task.unrecorded()
    task.git("rm", "-qf", "--cached", "inner"), shutil.rmtree(task.path / "inner")

    task.git("checkout", "-q", "--detach"), task.git("commit", "-qm", "lost", "--allow-empty")
    assert "left the branch" in task.archive_loss()
    task.git("checkout", "-qb", "named")
    assert task.archive_loss() == ""
    task.git("checkout", "-q", "longwatch/s")
    task.git("merge", "-q", "--no-ff", "--no-commit", "named")
    assert "a merge in progress" in task.archive_loss()


def test_work_in_a_submodule_is_named_also_if_git_is_told_to_ignore_it(site, git, task):
    task.git("clone", "-q", "--separate-git-dir", site.root / "module", site.work, "sub")
    (task.path / ".gitmodules").write_text('[submodule "sub"]\npath = sub\nurl = ./\n')
    task.commit(), git("merge", "-q", "longwatch/s")
    git("config", "submodule.sub.ignore", "all")
    assert task.unrecorded() == task.refusal() == ""
    (task.path / "sub/file").write_text("edited")
    assert "submodule sub" in task.unrecorded() and "submodule sub" in task.refusal()
    git("commit", "-qam", "only here", cwd=task.path / "sub"), task.git("add", "sub")
    task.git("-c", "submodule.sub.ignore=none", "commit", "-qm", "moved")
    assert "submodule sub" in task.unrecorded()
