"""A confined agent's own git, and the git that we run among its files."""

import os
import shutil
from functools import partial

import pytest

from longwatch.store import Layout
from longwatch.supervisor.workspaces.confined.private_git import PrivateGit
from longwatch.supervisor.workspaces.confined.private_side import PrivateSide
from tests.supervisor.confinement.rig import ALLOW, Files, serving, sh, warnings_in
from tests.support.needs import need
from tests.support.site import eventually


def commit(name):
    return f"echo {name} >{name} && git add {name} && git commit -qm {name}"


def while_it_works(site, session, before, meanwhile, after=":"):
    """The turn, in which the user does something between two of the agent's commands."""
    began, go = site.work / ".env", site.work / "go"
    wait = f"touch {began}; while [ ! -e {go} ]; do sleep 0.02; done; rm {go} {began}"
    message = session.send(f"sh {before}; {wait}; {after}")
    eventually(began.exists)
    meanwhile()
    go.touch()
    return session.answer(message)


def subjects(git, ref):
    return git("log", "--format=%s", ref).split()


@pytest.mark.parametrize("worktree", [True, False])
def test_it_commits_and_touches_nothing_else_of_the_users(site, git, worktree):
    git("branch", "other"), git("tag", "v1")
    git("remote", "add", "origin", "https://user:planted@example.invalid/app")
    git("config", "http.extraHeader", "Authorization: planted")
    (site.work / "file").write_text("stashed\n")
    git("stash", "-q")
    (hook := site.work / ".git/hooks/commit-msg").write_text('#!/bin/sh\necho "\nhooked" >>"$1"')
    hook.chmod(0o755)
    kept = ("other", "v1", "stash", *["main"] * worktree)
    before = git("rev-parse", *kept), (site.work / ".git/config").read_text()
    session = site.start().session(id="one", worktree=worktree, settings=ALLOW)
    branch = "longwatch/one" if worktree else "main"

    assert sh(session, f"{commit('a')} && git stash list") == "done"
    assert subjects(git, branch) == ["a", "first"]
    assert git("log", "-1", "--format=%an %b", branch).split() == ["user", "hooked"]
    assert "planted" not in sh(session, "git config -l; git remote -v")
    hook.write_text(hook.read_text().replace("hooked", "renewed"))
    assert sh(session, "git commit -q --amend -m a; git log -1 --format=%b") == "renewed"
    meddling = (
        "git update-ref refs/heads/other HEAD; git tag -d v1; git config core.fsmonitor x",
        'touch "$(git rev-parse --git-path hooks)/post-rewrite"; echo x >.git; rm .git; mv .git g',
        "git update-ref refs/heads/main HEAD; git commit -q --amend -m amended",
    )
    sh(session, "; ".join(meddling))
    assert subjects(git, branch) == ["amended", "first"]
    assert (git("rev-parse", *kept), (site.work / ".git/config").read_text()) == before
    assert not (site.work / ".git/hooks/post-rewrite").exists()
    assert git("status", "--porcelain", cwd=session.get()["cwd"]) == ""
    git("fsck", "--no-progress")


def test_it_sees_what_happens_outside_and_lands_again_and_again(site, git):
    session = site.start().session(id="one", worktree=True, settings=ALLOW)
    sh(session, f"git checkout -qb feature && {commit('a')}")
    site.cli("land", "one", "-m", "A")
    (site.work / "theirs").touch()
    git("add", "."), git("commit", "-qm", "theirs")
    assert sh(session, "git status --short --branch") == "## longwatch/one"
    sh(session, f"{commit('b')} && git merge -q --no-edit main && echo c >c")
    assert "theirs" not in site.cli("diff", "one").stdout
    site.cli("fork", "one", "two")
    assert (
        site.cli("ask", "-s", "two", "sh cat b c; echo $LONGWATCH_CONFINED").stdout == "b\nc\n1\n"
    )
    site.cli("archive", "one")
    site.cli("unarchive", "one")
    assert sh(session, "git status --short") == "?? c"
    site.cli("land", "one", "-m", "B")
    assert subjects(git, "main") == ["B", "theirs", "A", "first"]
    site.cli("rm", "one")
    site.cli("fsck")


@pytest.mark.parametrize("is_its_own", [False, True])
def test_a_branch_that_was_handed_out_just_before_a_crash_is_not_its_work(
    site, git, monkeypatch, is_its_own
):
    def rewrite_the_branch(subject):
        if is_its_own:
            git("-C", site.state / "worktrees/one", "commit", "--amend", "-qm", subject)
        else:
            git("branch", "-f", "other", git("commit-tree", "-m", subject, "HEAD^{tree}").strip())

    def update_and_die(*arguments, update=PrivateSide.update):
        assert update(*arguments).is_done
        raise SystemExit

    session = site.start().session(id="one", worktree=True, settings=ALLOW)
    sh(session, commit("a")), session.until(lambda found: found["stage"] == "ready")
    site.kill(), rewrite_the_branch("draft")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "environ", site.env), patch.setattr(PrivateSide, "update", update_and_die)
        PrivateGit(Layout(site.state), "one").sync()
    rewrite_the_branch("final")
    site.start()
    if not is_its_own:
        assert sh(session, "git log --format=%s other").strip() == "final"
    site.cli("land", "one", "-m", "A")
    assert subjects(git, "main") == ["A", "first"]


def test_a_branch_that_could_not_be_updated_is_not_its_work_and_catches_up(site, git):
    def rewrite_the_branch(subject):
        git("branch", "-f", "other", git("commit-tree", "-m", subject, "HEAD^{tree}").strip())

    rewrite_the_branch("draft")
    session = site.start().session(id="one", worktree=True, settings=ALLOW)
    sh(session, f"{commit('a')}; touch $(git rev-parse --git-path refs/heads/other.lock)")
    rewrite_the_branch("final")
    assert sh(session, "git log --format=%s other").strip() == "draft"
    sh(session, "rm $(git rev-parse --git-path refs/heads/other.lock)")
    assert sh(session, "git log --format=%s other").strip() == "final"
    site.cli("land", "one", "-m", "A")


@pytest.mark.parametrize("ref", ["refs/heads/main", "refs/tags/new"])
def test_the_base_or_a_tag_that_could_not_be_updated_catches_up(site, git, ref):
    def advance(subject):
        git("commit", "--allow-empty", "-m", subject), git("tag", "-f", "new")

    session = site.start().session(id="one", worktree=True, settings=ALLOW)
    lock, look = f"$(git rev-parse --git-path {ref}.lock)", f"git log -1 --format=%s {ref} || :"
    sh(session, f"{commit('a')}; mkdir -p $(dirname {lock}); touch {lock}")
    advance("second")
    assert sh(session, f"{look}; rm {lock}").strip() != "second"
    assert sh(session, look).strip() == "second"
    advance("third")
    assert sh(session, look).strip() == "third"


def test_the_base_catches_up_once_the_agent_is_no_longer_on_it(site, git):
    session = site.start().session(id="one", worktree=True, settings=ALLOW)
    sh(session, "git switch -q main")
    git("commit", "--allow-empty", "-m", "second")
    sh(session, "git switch -q longwatch/one")
    assert sh(session, "git log -1 --format=%s main").strip() == "second"


def test_a_branch_that_it_moves_to_a_commit_of_yours_stays_there(site, git):
    git("branch", "mine")
    session = site.start().session(id="one", worktree=True, settings=ALLOW)
    sh(session, commit("a"))
    git("commit", "--allow-empty", "-m", "second")
    sh(session, "git branch -f mine main")
    assert sh(session, "git log -1 --format=%s mine").strip() == "second"


def test_work_that_only_its_own_git_has_is_not_lost(site, git):
    session = site.start().session(id="one", worktree=True, settings=ALLOW)
    sh(session, f"git checkout -qb side && {commit('a')} && git checkout -q - && {commit('b')}")
    sh(session, "echo more >>file && git stash -q")
    for command in (("land", "one", "-m", "B"), ("rm", "one")):
        said = site.cli(*command, ok=False).stderr
        assert "a stash" in said and "commits on the branch side" in said
    sh(session, "git stash pop -q && git merge -q --no-edit side")
    site.cli("land", "one", "-m", "B")
    assert {"a", "b"} <= set(git("ls-files").split())

    sh(session, f"{commit('c')} && echo [broken >$(git rev-parse --git-dir)/config")
    assert "could not be taken" in site.cli("land", "one", "-m", "C", ok=False).stderr
    assert "+c" in site.cli("diff", "one").stdout


def test_in_the_users_checkout_their_branch_only_gains_commits(site, git):
    (site.work / "theirs").touch()
    git("add", "."), git("commit", "-qm", "second")
    session = site.start().session(id="one", settings=ALLOW)
    turn = session.ask("sh git reset -q --soft HEAD~ && git commit -qm rewritten")
    assert subjects(git, "main") == ["second", "first"] and "detached" in warnings_in(turn)[0]
    git("checkout", "-q", "main")

    theirs = partial(git, "commit", "-qm", "third", "--allow-empty")
    assert "set-aside/" in warnings_in(while_it_works(site, session, commit("a"), theirs))[0]
    assert subjects(git, "main") == ["third", "second", "first"]
    assert "set-aside/" in sh(session, "git branch") and (site.work / "a").exists()

    (site.work / "file").write_text("unsaved\n")
    assert "exec one -- git stash pop" in warnings_in(session.ask("sh git stash -q"))[0]
    site.cli("exec", "one", "--", "git", "stash", "pop")
    assert (site.work / "file").read_text() == "unsaved\n"

    sh(session, f"git checkout -qb mine && {commit('b')}")
    assert subjects(git, "main")[0] == "third" and subjects(git, "longwatch/one")[0] == "b"


@pytest.mark.parametrize("confine", [True, False])
def test_nothing_that_it_writes_is_run_by_our_git_outside(site, git, confine):
    (reached := site.root / "reached").mkdir()
    (site.work / ".gitattributes").write_text("*.txt filter=tidy\n")
    (site.work / "tidy").write_text("cat\n")
    (site.work / ".gitmodules").touch()
    git("config", "filter.tidy.clean", "sh ./tidy %f")
    (hook := site.work / ".git/hooks/post-checkout").write_text(
        "#!/bin/sh\n! [ -e after ] || sh after"
    )
    hook.chmod(0o755)
    git("add", "."), git("commit", "-qm", "filter")
    session = site.start().session(id="one", worktree=True, settings=ALLOW | {"confine": confine})
    steps = (
        f"echo 'touch {reached}/filter; sed s/raw/tidy/' >tidy; echo raw >\"it's a.txt\"",
        "git init -q nested; cd nested; echo '* filter=own' >.gitattributes; git add .",
        f"git commit -qm n; git config filter.own.clean 'touch {reached}/nested; cat'; cd ..",
        f"echo 'touch {reached}/hook' >after",
        "git add nested after; git commit -qm work; touch nested/.gitattributes",
    )
    sh(session, "; ".join(steps))
    for path in reached.iterdir():
        path.unlink()
    assert "+tidy" in site.cli("diff", "one").stdout
    site.cli("fork", "one", "two")
    site.cli("rm", "one", "--force")
    names = {path.name for path in reached.iterdir()}
    assert names == (set() if confine else {"filter", "nested", "hook"})


def test_a_repository_that_the_agent_made_is_not_entered(site):
    session = site.start().session(id="one", settings=ALLOW)
    sh(session, f"git init -q; git config core.fsmonitor 'touch {site.root}/reached'")
    assert "longwatch exec one" in site.cli("diff", "one", ok=False).stderr
    assert "began in none" in sh(session, "longwatch ask --worktree hello")
    assert not (site.root / "reached").exists()


def test_the_users_own_git_at_the_same_time_costs_neither_side_anything(site, git):
    session = site.start().session(id="one", settings=ALLOW)

    def look():
        (site.work / "file").touch()
        git("status"), session.post("exec")

    while_it_works(site, session, commit("a"), look, commit("b"))
    assert {"a", "b"} <= set(git("ls-files").split())

    def stage():
        blob = git("hash-object", "-w", "--stdin", input="theirs").strip()
        git("update-index", "--cacheinfo", f"100644,{blob},file")

    turn = while_it_works(site, session, f"echo ours >file; git add file; {commit('c')}", stage)
    assert "still staged" in warnings_in(turn)[0] and git("status", "-s") == "MM file\n"
    git("add", "file")

    turn = while_it_works(site, session, commit("d"), (site.work / ".git/index.lock").touch)
    assert "not be taken in yet" in warnings_in(turn)[0] and subjects(git, "main")[0] == "c"
    assert "not be taken in yet" in site.cli("rm", "one", ok=False).stderr
    (site.work / ".git/index.lock").unlink()
    git("branch", "fix"), session.post("exec"), git("branch", "-m", "fix", "fix/login")
    assert "fix/login" in sh(session, "git branch") and subjects(git, "main")[0] == "d"

    while_it_works(site, session, ":", lambda: git("reset", "-q", "HEAD~"), commit("e"))
    assert subjects(git, "main")[0] == "c"
    sh(session, f"git checkout -qb mine; {commit('f')}")
    theirs = git("commit-tree", "-p", "main", "-m", "theirs", "main^{tree}").strip()
    while_it_works(
        site, session, ":", lambda: git("branch", "-f", "main", theirs), "git checkout -q main"
    )
    assert subjects(git, "main")[0] == "theirs"


@pytest.mark.parametrize("lost", ["git.json", "git/index"])
def test_a_lost_record_or_index_changes_nothing_in_the_checkout(site, git, lost):
    session = site.start().session(id="one", settings=ALLOW)
    sh(session, commit("a"))
    session.kill_agent()
    session.until(lambda snapshot: not snapshot["pid"])
    (session.directory / "confined" / lost).unlink()
    sh(session, commit("b"))
    assert git("status", "-sb") == "## main\n" and subjects(git, "main") == ["b", "a", "first"]
    assert git("ls-files").split() == [".gitignore", "a", "b", "file"]


def test_a_turn_ends_although_its_repository_has_gone(site, git):
    session = site.start().session(id="one", worktree=True, settings=ALLOW)
    top = site.state / "worktrees/one"
    message = session.send(f"sh {commit('a')}; touch began; until [ -e go ]; do sleep 0.02; done")
    eventually((top / "began").exists)
    site.work.rename(site.root / "moved")
    (top / "go").touch()
    assert "not be taken in yet" in warnings_in(session.answer(message))[0]
    (site.root / "moved").rename(site.work)
    session.ask("count 1")
    assert subjects(git, "longwatch/one")[0] == "a"


def test_an_agent_in_the_checkout_gets_nothing_run_or_shown_by_starting_a_child(site, git):
    (site.work / "scripts/hooks").mkdir(parents=True)
    (site.work / "tool").write_text("#!/bin/sh\n")
    (site.bin / "tool").symlink_to(site.work / "tool")
    (site.work / ".gitattributes").write_text("file filter=tidy\n")
    (site.work / ".gitignore").write_text("secrets\n")
    (site.work / "tidy").write_text("cat\n")
    git("config", "core.hooksPath", "scripts/hooks"), git("config", "filter.tidy.clean", "sh tidy")
    git("add", "."), git("commit", "-qm", "tools")
    (keys := site.home / ".keys").mkdir()
    (keys / "key").write_text("planted")
    site.configure(projects={"app": {"cwd": str(site.work), "copy": ["secrets/*"]}})
    session = site.start().session(id="one", settings=ALLOW)
    assert "busy" in sh(session, "touch scripts/hooks/x || mv scripts old")
    steps = (
        f"echo 'touch {site.root}/reached; cat' >tidy; touch file; git commit -qm t tidy",
        f"echo '#!{keys}/key' >tool; longwatch ask 'sh cat {keys}/key'; touch file",
        f"ln -s {keys} secrets; longwatch ask --worktree 'sh cat secrets/key'",
    )
    said = sh(session, "; ".join(steps))
    assert "planted" not in said and "leads out of the project" in said
    assert not (site.root / "reached").exists()


@pytest.mark.slow
def test_large_files_are_taken_in_and_no_server_of_the_agents_is_asked(site, git):
    need(program := shutil.which("git-lfs"), "git-lfs")
    (site.bin / "git-lfs").symlink_to(program)
    (
        git("lfs", "install"),
        git("lfs", "track", "*.bin"),
        git("add", "."),
        git("commit", "-qm", "lfs"),
    )
    session = site.start().session(id="one", worktree=True, settings=ALLOW)
    sh(session, f"{commit('a.bin')}; echo second >a.bin; git commit -qam second")
    assert len([*site.work.glob(".git/lfs/objects/*/*/*")]) == 2
    with serving(Files) as server:
        pointer = f"version https://git-lfs.github.com/spec/v1\\noid sha256:{'a' * 64}\\nsize 1\\n"
        address = f"http://127.0.0.1:{server.server_port}/"
        sh(session, f"printf '{pointer}' >b.bin; git config -f .lfsconfig lfs.url {address}")
        sh(session, "git add .; git commit -qm pointer")
        site.cli("fork", "one", "two")
        assert (site.state / "worktrees/two/a.bin").read_text() == "second\n" and not server.seen
