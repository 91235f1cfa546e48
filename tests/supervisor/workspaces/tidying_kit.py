"""A stored session with a worktree, for the tests of tidying that need no daemon."""

from msgspec.structs import replace

from longwatch.store import Layout, catalog
from longwatch.store.records import utc_now
from longwatch.store.worktrees.snapshots import Workspace, write_workspace
from longwatch.supervisor.errors import ConflictError
from longwatch.supervisor.workspaces import archives, losses, removal, snapshots, worktrees

LINES = [f"line {number}\n" for number in range(30)]


class Task:
    """A stored session with a worktree."""

    def __init__(self, site, git, name, **placement):
        self.layout, self.name, self._git = Layout(site.state), name, git
        planned, cwd = worktrees.plan(self.layout, name, str(site.work), **placement)
        self.worktree, self.path = replace(planned, stage=""), self.layout.worktree(name)
        meta = replace(catalog.new_meta(utc_now(), cwd), worktree=self.worktree)
        catalog.create_session(self.layout, name, meta, [])
        worktrees.check_out(self.layout, name, self.worktree)

    def git(self, *arguments):
        return self._git(*arguments, cwd=self.path)

    def commit(self):
        self.git("add", "-A"), self.git("commit", "-qm", "work")

    def record(self):
        snapshot = snapshots.take(self.layout, self.name, self.worktree)
        write_workspace(self.layout, self.name, Workspace(latest=snapshot))
        return snapshot

    def refusal(self):
        try:
            removal.plan(self.layout, self.name, False)
        except ConflictError as error:
            return str(error)
        return ""

    def archive_loss(self):
        return losses.of_archiving(self.path, self.worktree)

    def unrecorded(self):
        return losses.beyond_snapshot(self.path, self.record())

    def archive(self):
        archives.keep(self.layout, self.name, self.worktree, self.unrecorded())

    def unarchive(self):
        account = worktrees.check_out(self.layout, self.name, self.worktree)
        archives.finish(self.layout, self.name)
        return account

    def remove(self):
        return removal.remove(self.layout, self.name, removal.plan(self.layout, self.name, True))


def new_task(site, git, monkeypatch):
    monkeypatch.setenv("HOME", str(site.home))
    (site.work / "long").write_text("".join(LINES))
    (site.work / "script").write_text("true\n")
    git("add", "."), git("commit", "-qm", "second")
    return Task(site, git, "s")
