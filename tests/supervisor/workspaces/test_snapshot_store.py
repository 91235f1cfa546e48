"""Snapshots are out of the repository's reach, hold the true bytes, and have a limit."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from msgspec.structs import replace

from longwatch.store import Layout, catalog
from longwatch.store.records import utc_now
from longwatch.store.worktrees.snapshots import (
    TurnFiles,
    Workspace,
    read_turn,
    write_turn,
    write_workspace,
)
from longwatch.supervisor.workspaces import git as git_module
from longwatch.supervisor.workspaces import (
    objects,
    old_refs,
    recorder,
    snapshots,
    store_limit,
    worktrees,
)
from longwatch.supervisor.workspaces.git import Git
from tests.supervisor.workspaces.daemon_kit import lfs as lfs
from tests.supervisor.workspaces.landing_kit import commit, hook, write
from tests.support.site import eventually


def tidy(git):
    git("reflog", "expire", "--expire=now", "--all"), git("gc", "-q", "--prune=now")


def git_files(site):
    return {path for path in (site.work / ".git").rglob("*") if path.is_file()}


class Task:
    """A worktree with no daemon."""

    def __init__(self, site):
        self.layout = Layout(site.state)
        planned, cwd = worktrees.plan(self.layout, "s", str(site.work))
        self.worktree, self.path = replace(planned, stage=""), self.layout.worktree("s")
        meta = replace(catalog.new_meta(utc_now(), cwd), worktree=self.worktree)
        catalog.create_session(self.layout, "s", meta, [])
        worktrees.check_out(self.layout, "s", self.worktree)

    def take(self):
        return snapshots.take(self.layout, "s", self.worktree)

    @property
    def seen(self):
        return objects.seeing(Git(self.path), self.layout, "s")


@pytest.fixture
def new_task(site, git, monkeypatch):
    monkeypatch.setattr(git_module.Git, "environment", lambda self: site.env | self.variables)
    return lambda: Task(site)


def test_a_snapshot_adds_nothing_to_the_repository_until_it_is_published(site, git, lfs, new_task):
    task, before = new_task(), git_files(site)
    write(task.path, {"creds.txt": "secret\n", "deep/model.bin": b"\0weights"})
    snapshot = task.take()
    assert git_files(site) == before
    objects.publish(Git(task.path), task.layout, "s", snapshot)
    git("merge", "-q", git("commit-tree", "-p", "main", "-m", "work", snapshot.tree).strip())
    assert (site.work / "deep/model.bin").read_bytes() == b"\0weights"
    git("fsck", "--no-dangling"), git("lfs", "fsck")


@pytest.mark.slow
def test_every_turn_outlasts_an_amend_and_all_housekeeping(site, git, lfs):
    session, top = site.start().session(id="s", worktree=True), site.state / "worktrees/s"
    session.ask(
        "sh echo one >a.bin; echo one >text; git add .; git commit -qm one; "
        "echo one >b.bin; echo one >staged; git add staged"
    )
    session.ask("sh git rm -qrf .; git commit -q --amend -m gone; git checkout main .; rm b.bin")
    git("lfs", "prune")
    assert not [path for path in git_files(site) if "lfs/objects" in str(path)]
    session.post("fork", id="early", at=1)  # Its commit is still there, but not its LFS file.
    assert (top.with_name("early") / "a.bin").read_text() == "one\n"
    site.cli("rm", "early", "--force"), tidy(git), git("lfs", "prune")

    session.post("undo"), session.post("fork", id="late", at=1)
    for place in (top, top.with_name("late")):
        found = {(place / name).read_text() for name in ("a.bin", "b.bin", "text", "staged")}
        assert found == {"one\n"}
    assert "+one" in site.cli("diff", "late", "--turn", 1, "text").stdout
    assert "refs/longwatch" not in git("for-each-ref")
    git("fsck", "--no-dangling")


@pytest.mark.slow
def test_undo_keeps_the_bytes_that_a_filter_hides(site, git):
    git("config", "filter.strip.clean", "sed /^output/d")
    commit(git, site.work, {".gitattributes": "book filter=strip\n* text=auto\n", "book": "a\n"})
    session, top = site.start().session(id="s", worktree=True), site.state / "worktrees/s"
    session.ask("sh printf 'b\\noutput 1\\n' >book; printf 'x\\r\\ny\\n' >mixed")
    session.ask("sh echo c >book; rm mixed")
    site.get(f"{session.path}/changes/turns")
    (top / "book").write_text("c\noutput by hand\n")
    said = session.post("undo")["summary"]
    assert (top / "book").read_text() == "b\noutput 1\n"
    assert (top / "mixed").read_bytes() == b"x\r\ny\n"
    assert "copied" not in session.post("undo", to=0)["summary"]
    [copy] = session.directory.glob("undone/*/*")
    assert copy.read_text() == "c\noutput by hand\n" and said.endswith(str(copy.parent))
    session.post("undo", redo=True)
    assert (top / "book").read_text() == "b\noutput 1\n"


def test_a_snapshot_stays_whole_when_its_base_is_rewritten_and_collected(site, git, new_task):
    commit(git, site.work, {"deep/draft": "draft\n"})
    task = new_task()
    where = task.layout, "s"
    write(task.path, {"work": "work\n"})
    old = recorder.record(*where, task.worktree).latest
    write_turn(*where, TurnFiles(number=1, turn_id="t", after=old))
    write(site.work, {"deep/draft": "final\n"}), git("commit", "-qam", "final", "--amend")
    git("reset", "-q", "--hard", "main", cwd=task.path)
    recorder.record(*where, task.worktree)
    tidy(git), store_limit.shrink(*where)
    assert task.seen.resolve(old.base) == [""]
    assert task.seen.text("show", f"{old.tree}:deep/draft", f"{old.tree}:work") == "draft\nwork"


def test_the_oldest_turns_go_when_the_store_is_over_its_limit(new_task, monkeypatch):
    monkeypatch.setattr(store_limit, "MAX_SIZE", 500_000)
    task, contents = new_task(), {}
    where, before = (task.layout, "s"), task.take()
    for number in range(1, 9):
        contents[number] = os.urandom(100_000)
        write(task.path, {"deep/data": contents[number]})
        after = task.take()
        write_turn(*where, TurnFiles(number=number, turn_id="t", before=before, after=after))
        write_workspace(*where, Workspace(turns=number, latest=(before := after)))
        if store_limit.is_due(*where):
            store_limit.shrink(*where)
        files = objects.directory(*where).rglob("*")
        assert sum(path.stat().st_size for path in files if path.is_file()) < 500_000
    turns = [read_turn(*where, number) for number in contents]
    assert turns[0].before and "dropped" in turns[0].error and turns[-1].before
    for turn in (turn for turn in turns if turn.after):
        assert task.seen.bytes("show", f"{turn.after.tree}:deep/data") == contents[turn.number]


def test_old_snapshots_are_moved_with_their_lfs_files_and_a_killed_forks_refs_go(
    site, git, lfs, new_task
):
    task, trees = new_task(), []
    for files in ({"undone": "by hand\n"}, {"undone": None, "model.bin": "weights\n"}):
        write(task.path, files), git("add", "-A", cwd=task.path)
        trees.append(tree := git("write-tree", cwd=task.path).strip())
        for name in ("s", "killed", "foreign"):
            git("update-ref", f"refs/longwatch/{name}/{tree}", tree)
    git("reset", "-q", "--hard", cwd=task.path), git("branch", "longwatch/foreign")
    latest = replace(task.take(), tree=trees[1])
    write_workspace(task.layout, "s", Workspace(latest=latest))

    old_refs.move_out(task.layout, "s", task.worktree)
    assert {ref.split("/")[2] for ref in git("for-each-ref", "refs/longwatch").split()[2::3]} == {
        "foreign"
    }
    old_refs.delete(Git(site.work), old_refs.of_session(Git(site.work), "foreign"))
    tidy(git), git("lfs", "prune"), store_limit.shrink(task.layout, "s")
    assert task.seen.text("show", f"{trees[0]}:undone") == "by hand"
    assert task.seen.text("show", objects.true_files(task.seen, latest)["model.bin"]) == "weights"


@pytest.mark.torture
def test_forks_in_a_stuck_hook_hold_up_no_other_session(site, git):
    original, other = (site.start().session(id="s", worktree=True), site.session(worktree=True))
    original.ask("hello"), other.ask("hello")
    (stuck := site.root / "stuck").mkdir()
    hook(site, "post-checkout", f"touch {stuck}/$$; while [ -e {stuck} ]; do sleep 1; done")
    with ThreadPoolExecutor(45) as pool:
        fork = partial(site.http.post, f"{original.path}/fork", timeout=None)
        forks = [pool.submit(fork, json={"id": f"f{n}", "at": 1}) for n in range(45)]
        try:
            for count in range(1, 46):
                eventually(lambda count=count: len(os.listdir(stuck)) >= count)
            site.cli("status"), other.ask("sh touch made")
            assert "made" in site.cli("diff", other.id, "--stat").stdout
            other.send("gate /never"), other.until_text("before"), site.cli("stop", other.id)
        finally:
            shutil.rmtree(stuck)
    assert all(future.result().is_success for future in forks)
