"""No tidying destroys an only copy. These use real git, and no daemon."""

import os
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from longwatch.store.records import utc_now
from longwatch.supervisor.config.keys import TrashSettings
from longwatch.supervisor.config.quantities import Size
from longwatch.supervisor.errors import ConflictError
from longwatch.supervisor.workspaces import archives, folders, trash, worktrees
from tests.supervisor.workspaces.tidying_kit import Task, new_task
from tests.support.needs import need

ODD_NAME = os.fsdecode(b"caf\xe9\n-x")


@pytest.fixture
def task(site, git, monkeypatch):
    (site.work / ".gitignore").write_text(".env\ndata/\nnode_modules/\n*.log\n")
    return new_task(site, git, monkeypatch)


def write(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


def everything(top):
    """Each file's mode and bytes, but for the pointer to git's record of the worktree."""

    def read(path):
        return path.lstat().st_mode, os.readlink(path) if path.is_symlink() else path.read_bytes()

    return {name: read(top / name) for name in folders.files_under(top) if name != ".git"}


def housekeeping(git):
    git("reflog", "expire", "--expire=now", "--all"), git("gc", "-q", "--prune=now")


def a_month_later(monkeypatch, task, settings=None):
    with monkeypatch.context() as patch:
        patch.setattr(trash, "utc_now", lambda: utc_now() + timedelta(days=31))
        trash.sweep(task.layout, settings or TrashSettings())


def show_all(task):
    return [trash.note_shown(entry) for entry in trash.entries(task.layout)]


def test_an_archive_gives_back_every_byte_and_the_index(site, git, task):
    git("config", "filter.strip.clean", "head -1")
    write(task.path, {".gitattributes": "*.nb filter=strip\n*.txt text\n", "a.nb": "code\n"})
    task.commit()
    write(task.path, {"a.nb": "code\noutput\n", "dos.txt": "1\r\n", ODD_NAME: "odd"})
    write(task.path, {".env": "mine", "data/results.db": "1", "data/forced": "2", "new/x.log": "3"})
    write(task.path, {"twice": "staged", "announced": "4", "file": "changed"})
    task.git("add", "-f", "twice", "file", "data/forced"), task.git("add", "-N", "announced")
    write(task.path, {"twice": "edited"})
    task.git("rm", "-q", "--cached", "script"), (task.path / "long").unlink()
    (task.path / "link").symlink_to("nowhere"), (task.path / "empty").mkdir()
    git("clone", "-q", site.work, task.path / "inner")
    before, status = everything(task.path), task.git("status", "--porcelain", "--ignored")

    task.archive(), housekeeping(git)
    (entry,) = trash.entries(task.layout)
    assert entry.record.only_here == (".env", "data/results.db", "new/x.log")
    assert not task.path.exists() and "worktrees" not in git("worktree", "list")
    assert "nested repository inner" in task.refusal()

    assert task.unarchive() == "The worktree is back, with its files as they were."
    assert everything(task.path) == before and (task.path / "empty").is_dir()
    assert task.git("status", "--porcelain", "--ignored") == status
    assert task.git("show", ":twice") == "staged" and git("fsck", "--no-dangling") == ""


@pytest.mark.parametrize("failing", ["*", '*" status "*'])
def test_staged_work_is_not_archived_without_git(site, task, monkeypatch, failing):
    write(task.path, {"twice": "staged"}), task.git("add", "twice")
    write(task.path, {"twice": "edited"})
    real = (site.bin / "git").resolve()
    (site.bin / "git").unlink()
    (site.bin / "git").write_text(
        f'#!/bin/sh\ncase "$*" in {failing}) echo no memory >&2; exit 128;; esac\n'
        f'exec {real} "$@"\n'
    )
    (site.bin / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(site.bin))
    with pytest.raises(ConflictError, match="no memory"):
        archives.keep(task.layout, task.name, task.worktree, "")
    assert (task.path / "twice").read_text() == "edited"


def test_a_damaged_index_does_not_keep_the_files_from_an_archive(task):
    write(task.path, {"new": "work"})
    Path(task.git("rev-parse", "--git-path", "index")).write_text("junk" * 20)
    archives.keep(task.layout, task.name, task.worktree, "")
    assert not task.path.exists()
    task.unarchive()
    assert (task.path / "new").read_text() == "work"


def test_an_archive_outlasts_the_trash_and_git_lfs_prune(site, git, task, monkeypatch):
    need(program := shutil.which("git-lfs"), "git-lfs")
    (site.bin / "git-lfs").symlink_to(program)
    git("lfs", "install", "--local", "--skip-repo"), task.git("lfs", "track", "*.bin")
    write(task.path, {"model.bin": "weights", "staged.bin": "more", ".env": "1"})
    task.git("add", "staged.bin")
    task.archive(), show_all(task)
    git("lfs", "prune"), housekeeping(git), a_month_later(monkeypatch, task)
    assert not trash.entries(task.layout) and not any(
        folders.files_under(site.work / ".git/lfs/objects")
    )

    assert "without the ignored files" in task.unarchive()
    assert (task.path / "model.bin").read_text() == "weights"
    task.commit()
    assert task.git("cat-file", "--filters", "HEAD:staged.bin") == "more"


@pytest.mark.parametrize("harm", ["rm", "init"])
def test_a_worktree_whose_git_was_replaced_is_kept_whole(git, task, harm):
    write(task.path, {"work": "1", ".env": "2"})
    (task.path / ".git").unlink()
    if harm == "init":
        task.git("init", "-q"), task.commit()
    before = everything(task.path)
    assert "no longer knows" in task.refusal()
    archives.keep(task.layout, "s", task.worktree, "")
    assert "no longer knows" in task.refusal() and not trash.entries(task.layout)
    task.unarchive()
    assert everything(task.path) == before
    assert task.git("status", "--porcelain") == ("" if harm == "init" else "?? work\n")


@pytest.mark.parametrize("state", ["live", "repaired", "archived", "deleted by hand"])
def test_a_new_clone_at_the_old_path_vouches_for_nothing(site, git, task, state):
    write(task.path, {"committed": "1"}), task.commit()
    write(task.path, {"loose": "2"}), task.record()
    {"archived": task.archive, "deleted by hand": lambda: shutil.rmtree(task.path)}.get(
        state, str
    )()
    site.work.rename(moved := site.root / "moved")
    assert "--force" in task.refusal()
    if state == "repaired":
        git("worktree", "repair", cwd=moved)
    git("clone", "-q", "--no-local", "--single-branch", moved, site.work, cwd=site.root)
    assert "--force" in task.refusal()
    if state == "archived":
        task.unarchive()
        assert (
            task.git("status", "--porcelain") == "?? loose\n"
            and task.git("show", ":committed") == "1"
        )
    task.remove()
    assert [path.read_text() for path in task.layout.trash.rglob("loose")] == ["2"]


def test_a_forced_removal_keeps_the_files_and_the_commits(site, git, task):
    write(task.path, {"draft": "first"}), task.commit()
    write(task.path, {"draft": "second"}), task.commit()
    write(task.path, {"loose": "1", ".env": "same", "data/results.db": "2"})
    write(task.path, {f"data/plots/{n}": "" for n in range(20)} | {"node_modules/a/b": "3"})
    write(site.work, {".env": "same"})
    before, remark = everything(task.path), task.remove()
    housekeeping(git)
    (entry,) = trash.entries(task.layout)
    assert everything(entry.files) == before and "longwatch" not in git("for-each-ref")
    assert entry.record.only_here == ("loose", "data/ (21 files)", "the commits of longwatch/s")
    git(*remark.split("`")[1].split()[1:], "-q")
    assert git("show", "longwatch/s~:draft") == "first"


def test_the_trash_deletes_an_only_copy_on_the_date_shown_and_never_sooner(
    site, git, task, monkeypatch
):
    unseen, clean = Task(site, git, "unseen"), Task(site, git, "clean")
    for each in (task, unseen):
        write(each.path, {"data/results.db": "x" * 100_000, "node_modules/a": "x" * 100_000})
    write(unseen.path, {"data/node_modules/fork/.git/HEAD": "a repository is no cache"})
    task.archive(), show_all(task), unseen.remove(), clean.remove()

    def names():
        return sorted(path.name for path in task.layout.trash.rglob("*") if path.name in wanted)

    wanted = ("results.db", "a", "fork")
    size = trash.sweep(task.layout, TrashSettings())
    assert trash.sweep(task.layout, TrashSettings(max_size=Size(size - 1))) < size
    assert names() == ["a", "fork", "results.db", "results.db"]
    assert trash.sweep(task.layout, TrashSettings(max_size=Size(1))) > 200_000
    assert names() == ["fork", "results.db", "results.db"]

    worktrees.check_out(task.layout, "s", task.worktree)
    assert (task.path / "data/results.db").exists()
    assert not archives.came_back_set_up(task.layout, "s")
    a_month_later(monkeypatch, task)
    assert [entry.session for entry in trash.entries(task.layout)] == ["unseen"]
    next(task.layout.trash.glob("*/trashed.json")).write_text("{")
    a_month_later(monkeypatch, task)
    assert names() == ["fork", "results.db"]


def test_a_commit_on_no_branch_is_an_only_copy(git, task):
    task.git("checkout", "-q", "--detach"), write(task.path, {"work": "1"}), task.commit()
    task.remove(), housekeeping(git)
    (entry,) = trash.entries(task.layout)
    assert "commits.bundle" in entry.record.only_here[0]
    git("fetch", "-q", entry.path / "commits.bundle")
    assert git("show", "FETCH_HEAD:work") == "1"


def test_a_new_checkout_replaces_nothing(task):
    write(task.path, {"work": "1"}), task.archive()
    write(task.path, {"put here meanwhile": "2"})
    account = task.unarchive()
    (entry,) = trash.entries(task.layout)
    assert str(entry.path) in account and entry.record.only_here == ("put here meanwhile",)
    assert (task.path / "work").exists() and entry.deleted_at(TrashSettings()) is None


def test_a_submodules_commits_and_a_sparse_checkout_come_back(site, git, task):
    git("clone", "-q", site.work, site.root / "library")
    task.git(
        "-c", "protocol.file.allow=always", "submodule", "add", "-q", site.root / "library", "sub"
    )
    task.commit(), git("commit", "-qm", "only here", "--allow-empty", cwd=task.path / "sub")
    task.git("sparse-checkout", "set", "--no-cone", "/*", "!/long")
    status = task.git("status", "--porcelain")
    task.archive(), housekeeping(git), task.unarchive()
    assert task.git("status", "--porcelain") == status and not (task.path / "long").exists()
    assert "only here" in git("log", "-1", cwd=task.path / "sub")


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_a_kill_before_any_rename_loses_nothing(site, git, task, monkeypatch):
    """It is killed ever later, and each attempt starts from what the last one left."""
    write(task.path, {"work": "1", ".env": "2", "data/a": "3", "x.log": "4"})
    wanted, rename = everything(task.path), os.rename
    half_made = replace(task.worktree, stage="checkout")

    def with_kills(step):
        for allowed in range(100):
            left = iter(range(allowed))

            def dying(source, target, left=left):
                if next(left, None) is None:
                    raise Killed
                rename(source, target)

            with monkeypatch.context() as patch:
                patch.setattr(os, "rename", dying), patch.setattr(os, "replace", dying)
                try:
                    return step()
                except Killed:
                    pass
        pytest.fail("it never ended")

    with_kills(lambda: archives.keep(task.layout, "s", task.worktree, ""))
    git("switch", "-q", "longwatch/s"), write(site.work, {"file": "moved"})
    git("commit", "-qam", "moved"), git("switch", "-q", "main")
    assert "merged" in with_kills(lambda: worktrees.check_out(task.layout, "s", half_made))
    assert everything(task.path) == wanted | {"file": (wanted["file"][0], b"moved")}
    assert task.git("status", "--porcelain") == "?? work\n"


def test_an_archive_that_cannot_come_back_says_where_its_files_are(git, task):
    write(task.path, {"work": "1"}), task.archive()
    git("switch", "-q", "longwatch/s")
    with pytest.raises(ConflictError, match="its files are safe in") as raised:
        task.unarchive()
    assert Path(str(raised.value).split()[-1], "work").read_text() == "1"
