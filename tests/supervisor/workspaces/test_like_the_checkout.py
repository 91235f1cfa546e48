"""A worktree has the submodules, the encrypted files and the ignored files of the checkout."""

import shutil
import subprocess

import pytest

from longwatch.supervisor.errors import ConflictError
from longwatch.supervisor.processes.confinement.walls import Folder
from longwatch.supervisor.workspaces import copied_secrets, freeing, git_crypt, submodules, trash
from longwatch.supervisor.workspaces.confined import guard
from longwatch.supervisor.workspaces.copied_secrets import Copied, Secrets
from longwatch.supervisor.workspaces.git import Git
from longwatch.supervisor.workspaces.user_commands import UserCommands
from tests.supervisor.confinement.rig import ALLOW, sh
from tests.supervisor.workspaces.daemon_kit import lfs as lfs
from tests.supervisor.workspaces.landing_kit import commit, hook, write
from tests.supervisor.workspaces.tidying_kit import Task
from tests.support.needs import need, need_bubblewrap
from tests.support.site import eventually

FROM_A_PATH = ("-c", "protocol.file.allow=always")


@pytest.fixture(autouse=True)
def home(site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.home))


def add_submodules(site, git):
    """`lib` holds `lib/deep`. Their origins are gone, so only the user's clones have them."""
    for name in ("deep", "lib"):
        git("init", "-q", "-b", "main", origin := site.root / name)
        if name == "lib":
            git(*FROM_A_PATH, "submodule", "-q", "add", site.root / "deep", cwd=origin)
        commit(git, origin, {"code": name, ".gitignore": "*.local\n"})
    git(*FROM_A_PATH, "submodule", "-q", "add", site.root / "lib")
    git(*FROM_A_PATH, "submodule", "-q", "update", "--init", "--recursive")
    git("commit", "-qm", "submodules")
    shutil.rmtree(site.root / "lib"), shutil.rmtree(site.root / "deep")


def encrypt(site, git):
    need(program := shutil.which("git-crypt"), "git-crypt")
    (site.bin / "git-crypt").symlink_to(program)
    subprocess.run([program, "init"], cwd=site.work, env=site.env, check=True, capture_output=True)
    write(site.work, {".git/info/attributes": "vault filter=git-crypt diff=git-crypt\n"})
    commit(git, site.work, {"vault": "plain\n"})


def test_submodules_come_from_the_users_clones_and_are_no_work(site, git):
    add_submodules(site, git)
    task = Task(site, git, "s")
    assert (task.path / "lib/deep/code").read_text() == "deep"
    assert task.git("status", "--porcelain") == task.refusal() == ""
    states = task.git("submodule", "status", "--recursive").splitlines()
    assert [line[0] for line in states] == [" ", " "]
    objects = (site.work / ".git/worktrees/s/modules").rglob("objects/*/*")
    assert {file.stat().st_nlink for file in objects} == {1}

    for inner in ("lib/deep", "lib", "."):  # The base moves on, in the submodules too.
        commit(git, site.work / inner, {"newer": inner})
    task.git("merge", "-q", "main")
    submodules.lend_commits(Git(task.path), Git(site.work), "HEAD")
    task.git("submodule", "-q", "update", "--recursive")
    assert (task.path / "lib/deep/newer").exists() and task.refusal() == ""

    write(task.path, {"lib/deep/notes.local": "only here"})
    assert freeing.holds_nothing(task.layout, "s", task.worktree, task.record())
    kept = freeing.free(task.layout, "s", task.worktree)
    assert [entry.record.only_here for entry in trash.entries(task.layout)] == [
        ("lib/deep/notes.local",)
    ]
    assert str(kept) in task.unarchive() and (task.path / "lib/deep/code").exists()

    shutil.rmtree(site.work / ".git/modules/lib/modules"), shutil.rmtree(task.path)
    assert "The submodule lib/deep is not checked out: your checkout" in task.unarchive()


def test_a_checkout_that_git_does_not_list_is_filled_again_and_again(site, git):
    need_bubblewrap()
    add_submodules(site, git), encrypt(site, git)
    write(site.work, {".env": "secret", ".worktreeinclude": ".env\n"})
    task, top, own = Task(site, git, "s"), site.root / "scratch", site.root / "scratch.git"
    write(own, {"commondir": str(site.work / ".git"), "HEAD": git("rev-parse", "HEAD")})
    write(top, {".git": f"gitdir: {own}\n"})
    git_crypt.share_keys(own, site.work / ".git")
    git("reset", "-q", "--hard", cwd=top)
    guard.put_up(task.layout, "s", top, Git(top))
    scratch = Git(top).guarded_by(Folder(task.layout.confined("s")))
    for _ in range(2):
        assert submodules.check_out(UserCommands("mark"), scratch, Git(site.work)) == []
        assert copied_secrets.copy_into(site.work, scratch, ["none"], True) == ["none"]
        found = [(top / name).read_text() for name in ("lib/deep/code", "vault", ".env")]
        assert found == ["deep", "plain\n", "secret"]
        assert not (top / "lib/stray").exists() and not (site.root / "ran").exists()
        # This is what a check could leave behind.
        write(top, {"lib/deep/code": "changed", "lib/stray": "", ".env": "changed"})
        git("config", "core.fsmonitor", f"touch {site.root}/ran #", cwd=top / "lib")


def test_worktreeinclude_is_copied_and_kept_out_of_landings(site, git):
    commit(git, site.work, {".gitignore": ".env\n*.pem\n", "app/code": ""})
    files = {".env": "KEY=abcdefgh\n", "app/a.pem": "a", "app/b.pem": "b", "draft": "not ignored"}
    write(site.work, files | {".worktreeinclude": "# mine\n/.env\n*.pem\n!b.pem\ndraft\nfile\n"})
    task = Task(site, git, "s")
    write(task.path, {".worktreeinclude": "b.pem\n"})  # An agent's has no say.
    places = site.work / "app", task.path / "app"
    assert copied_secrets.copy_in(task.layout, "s", *places, []) == []
    assert [name for name in files if (task.path / name).exists()] == [".env", "app/a.pem"]

    write(task.path, {"leak": files[".env"]}), task.commit(), (site.work / ".env").unlink()
    for patterns in (None, []):
        secrets = Secrets(task.layout, "s", Copied(*places, patterns))
        with pytest.raises(ConflictError, match=r"bytes of \.\./\.env, and \.worktreeinclude"):
            secrets.check(Git(task.path), ["HEAD"], "main")


@pytest.mark.slow
@pytest.mark.parametrize("is_confined", [True, pytest.param(False, marks=pytest.mark.torture)])
def test_an_agent_works_with_all_of_them(site, git, lfs, is_confined):
    need_bubblewrap()
    site.provider("quick", confine=is_confined)
    add_submodules(site, git), encrypt(site, git), commit(git, site.work, {"large.bin": "large\n"})
    write(site.work, {".env": "included\n", ".worktreeinclude": ".env\n"})
    session = site.start().session(id="s", worktree=True, settings=ALLOW if is_confined else {})
    said = sh(session, "cat vault large.bin .env lib/deep/code; git status --porcelain")
    assert said.split() == ["plain", "large", "included", "deep"]
    assert session.get()["confined"] == is_confined
    sh(session, "echo more >>vault; git commit -qam more; git branch -m better")
    session.until(lambda now: now["branch"] == "better")
    assert git("cat-file", "blob", "better:vault", errors="replace").startswith("\0GITCRYPT")
    fork = session.post("fork", id="f")
    assert (site.state / "worktrees/f/lib/deep/code").exists() and fork["changes"]["files"] == 1
    commit(git, site.work / "lib", {"code": "newer"}), git("commit", "-qam", "a newer lib")
    session.post("land", message="more")
    assert (site.work / "vault").read_text() == "plain\nmore\n"
    assert (site.state / "worktrees/s/lib/code").read_text() == "newer"
    assert session.get()["stage"] == "landed"


@pytest.mark.torture
def test_a_confined_worktree_that_has_landed_is_freed_and_comes_back_whole(site, git, lfs):
    need_bubblewrap()
    add_submodules(site, git), encrypt(site, git), commit(git, site.work, {"large.bin": "large\n"})
    session = site.provider("quick", confine=True).start().session(id="s", branch="fix")
    sh(session, "echo more >>vault"), session.post("land", message="more")
    site.configure(free_worktrees_after=0.1).crash_and_start()
    eventually(lambda: site.logs("worktree freed"))
    assert site.get("/trash")["entries"] == []
    said = sh(session, "cat vault large.bin lib/deep/code; echo; git status --porcelain -b")
    assert said.split() == ["plain", "more", "large", "deep", "##", "fix"]


@pytest.mark.parametrize(("own", "used"), [("", "4"), ("1", "1")])
def test_a_checkout_is_parallel_unless_the_user_has_chosen(site, git, own, used):
    hook(site, "post-checkout", f"git config checkout.workers > {site.root}/workers")
    if own:
        git("config", "checkout.workers", own)
    site.start().session(worktree=True).ask("hello")
    assert (site.root / "workers").read_text().strip() == used
