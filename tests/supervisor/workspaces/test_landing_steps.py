"""Landing against real repositories. A daemon would add nothing to these."""

import shutil
import subprocess
from itertools import count
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from longwatch.store.worktrees.landings import Intent
from longwatch.store.worktrees.snapshots import Changes
from longwatch.supervisor.errors import BadRequestError, ConflictError
from longwatch.supervisor.processes import short_run
from longwatch.supervisor.workspaces import git as git_module
from tests.supervisor.workspaces.landing_kit import (
    add_remote,
    commit,
    hook,
    picture,
    refusal,
    script,
    subjects,
    write,
)
from tests.supervisor.workspaces.landing_kit import any_git as any_git
from tests.supervisor.workspaces.landing_kit import task as task
from tests.support.site import is_alive

LINES = "".join(f"line {number}\n" for number in range(20))


def test_every_kind_of_change_lands_on_a_base_that_has_moved_whatever_the_config(site, git, task):
    commit(git, site.work, {"long": LINES, "gone": "x", "tool": "x", "was-file": "x"}, "second")
    odd = {"-dash": "d", "a b/ü\n:*": "s", "binary": b"\0\1\2", "crlf": "a\r\nb\r\n"}
    one = task({"long": None, "renamed": LINES, "gone": None, "was-file": None, ".env": "secret"})
    commit(git, one.path, {"was-file/inside": "x"}, "by the agent")
    write(one.path, odd)
    (one.path / "tool").chmod(0o755), (one.path / "link").symlink_to("nowhere")
    commit(git, site.work, {"long": LINES + "theirs\n"})
    for setting in (
        *("merge.ff=false", "merge.renames=false", "merge.autoStash=true", "diff.renames=false"),
        *("branch.main.mergeOptions=--squash", "merge.verifySignatures=true", "color.ui=always"),
        *("commit.cleanup=strip", "diff.external=false", "status.showUntrackedFiles=no"),
        "core.splitIndex=true",
    ):
        git("config", *setting.split("="))

    landed = one.land("#7 is fixed\n\nWhy.")

    assert subjects(git) == ["#7 is fixed", "theirs", "second", "first"]
    assert git("log", "-1", "--format=%H %an %cn %b").split() == [
        *(landed.commit, "user", "user", "Why.")
    ]
    assert (site.work / "renamed").read_text() == LINES + "theirs\n"
    assert (site.work / "tool").stat().st_mode & 0o100 and not (site.work / "gone").exists()
    assert (site.work / "crlf").read_bytes() == b"a\r\nb\r\n"
    (one.path / ".env").unlink()
    assert picture(git, one.path) == picture(git, site.work)
    assert git("status", "--porcelain", "-unormal", cwd=one.path) == ""
    assert one.land().outcome == "nothing"
    write(one.path, {"later": "1\n2\n"})
    assert one.land("later").changes == Changes(1, 2, 0)


def test_merge_keeps_the_agents_commits(site, git, task):
    one = task()
    commit(git, one.path, {}, "by the agent")
    write(one.path, {"rest": "x"})
    commit(git, site.work, {"other": "x"})
    one.land(keeps_commits=True)
    assert subjects(git) == ["work", "theirs", "first"]
    assert subjects(git, "main^2") == ["work", "by the agent", "first"]
    assert picture(git, one.path) == picture(git, site.work)


def test_work_in_the_users_checkout_is_never_overwritten(site, git, task):
    commit(git, site.work, dict.fromkeys(("staged", "deleted", "mine", "mine too", "d/a"), "0\n"))
    theirs = ("file", "staged", "deleted", "untracked", ".env", "plain/inside")
    one = task(dict.fromkeys(theirs, "agent\n"))
    git("add", "-f", ".env", cwd=one.path), shutil.rmtree(one.path / "d")
    write(one.path, {"d": "now a file"})
    in_the_way = ("file", "staged", "untracked", ".env", "plain", "d/.env")
    write(site.work, dict.fromkeys((*in_the_way, "mine", "mine too", "notes"), "user\n"))
    git("add", "staged", "mine too"), (site.work / "deleted").unlink()
    before = picture(git, site.work), picture(git, one.path)

    names = ".env, d, deleted, file, plain/inside, staged, untracked;"
    with pytest.raises(ConflictError, match=f"would overwrite .*: {names}"):
        one.land()
    assert (picture(git, site.work), picture(git, one.path)) == before

    write(site.work, dict.fromkeys(in_the_way))
    git("checkout", "-q", "HEAD", "--", "file", "staged", "deleted")
    one.land()
    assert git("status", "--porcelain") == ' M mine\nM  "mine too"\n?? notes\n'
    assert (site.work / "file").read_text() == "agent\n"


@pytest.mark.parametrize("place", ["nowhere", "another worktree", "a deleted worktree"])
def test_the_base_need_not_be_in_the_users_checkout(site, git, task, place):
    one, other = task(), site.root / "other"
    git("switch", "-qc", "feature")
    if place != "nowhere":
        git("worktree", "add", "-q", other, "main")
    if place == "a deleted worktree":
        shutil.rmtree(other)
    before = picture(git, site.work)
    one.land()
    assert subjects(git) == ["work", "first"] and picture(git, site.work) == before
    if place == "another worktree":
        assert picture(git, other) == picture(git, one.path)


@pytest.mark.parametrize("operation", ["merge", "rebase"])
def test_a_base_in_the_middle_of_an_operation_is_left_alone(site, git, task, operation):
    one, side = task(), task({}, "side")
    commit(git, side.path, {"file": "side\n"}), commit(git, site.work, {"file": "main\n"})
    with pytest.raises(subprocess.CalledProcessError):
        git(operation, "longwatch/side")
    before = picture(git, site.work), git("rev-parse", "main")
    with pytest.raises(ConflictError, match=f"work is in the middle of a {operation}"):
        one.land()
    assert (picture(git, site.work), git("rev-parse", "main")) == before


def test_a_base_that_is_no_local_branch_needs_onto(site, git, task):
    git("switch", "-qc", "ahead"), commit(git, site.work, {"not the agent's": "x"})
    one = task()
    git("switch", "-q", "main"), git("tag", "v1", "ahead"), git("branch", "-qD", "ahead")
    recorded = one.worktree
    for change, cause in (
        ({}, "ahead, no longer exists"),
        ({"base": "refs/tags/v1"}, "v1, is not a local branch"),
        ({"base": ""}, "began at the commit"),
        ({"base": "", "base_commit": ""}, "did not record its base"),
    ):
        one.worktree = replace(recorded, **change)
        with pytest.raises(ConflictError, match=f"{cause}.*--onto main"):
            one.land()
    one.worktree = recorded
    for onto in ("v1", "--force", "main~1", "longwatch/s", "a\nb"):
        with pytest.raises(BadRequestError):
            one.land(onto=onto)
    assert one.land(onto="main").changes == Changes(1, 1, 0)
    assert git("ls-files").split() == [".gitignore", "file", "new"]


def test_a_worktree_from_a_release_lands_where_it_is_told(site, git, task):
    one = task()
    one.worktree = replace(one.worktree, base="", base_commit="")
    commit(git, site.work, {"other": "x"})
    assert one.land(onto="main").changes == Changes(1, 1, 0)


def test_the_users_hooks_and_signature_apply_though_the_agent_has_committed(site, git, task):
    one = task({"new": "new\n", ".env": "left by the agent"})
    commit(git, one.path, {}, "by the agent")
    commit(git, site.work, {"other": "x"})
    seen = site.root / "seen"
    script(site.work / "hooks/pre-commit", f"(git diff --cached --name-only; ls -A) > {seen}")
    script(site.work / "hooks/commit-msg", 'printf "\\nChecked: yes\\n" >> "$1"')
    signer = script(
        site.bin / "signer",
        "cat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2\n"
        "printf -- '-----BEGIN PGP SIGNATURE-----\\nsigned\\n-----END PGP SIGNATURE-----\\n'",
    )
    (site.home / "at-work").write_text(
        f"[user]\nname = at work\n[core]\nhooksPath = hooks\n"
        f"[commit]\ngpgSign = true\n[gpg]\nprogram = {signer}\n"
    )
    git("config", "--global", f"includeIf.gitdir:{site.work}/.path", "at-work")
    one.land()
    assert seen.read_text().split() == ["new", ".git", ".gitignore", "file", "new", "other"]
    made = git("cat-file", "commit", "main")
    assert "author at work <" in made and "\n signed\n" in made
    assert made.endswith("\n\nwork\n\nChecked: yes\n")


def test_a_hook_may_format_the_files_and_the_user_may_commit_meanwhile(site, git, task):
    one = task()
    as_user = f"env -i HOME={site.home} {site.bin}/git -C {site.work}"
    meanwhile = f"{as_user} commit -qn --allow-empty -m meanwhile"
    hook(site, "pre-commit", f"echo formatted > new; git add new; {meanwhile}")
    one.land()
    assert subjects(git) == ["work", "meanwhile", "first"]
    assert (site.work / "new").read_text() == "formatted\n"
    assert picture(git, one.path) == picture(git, site.work)


@pytest.mark.parametrize("swept_up", [[], ["new"]])
def test_the_user_may_commit_after_git_has_written_the_files(site, git, task, swept_up):
    commit(git, site.work, {"gone": "x"}, "second")
    one = task({"new": "new\n", "d/other": "other\n", "file": "agent\n", "gone": None})
    commit(git, site.work, dict.fromkeys(swept_up, "new\n") | {"mine": "x"}, "meanwhile")
    theirs = git("rev-parse", "HEAD").strip()
    git("reset", "-q", "--hard", "HEAD~")
    # git runs this once the index is written, and moves the branch next.
    hook(
        site,
        "post-index-change",
        f'[ "$PWD" = {site.work} -a -e new -a ! -e mine ] || exit 0; printf x > mine\n'
        f"git update-index --add mine; git update-ref refs/heads/main {theirs}",
    )
    one.land()
    assert subjects(git) == ["work", "meanwhile", "second", "first"]
    assert git("status", "--porcelain") == ""
    assert picture(git, one.path) == picture(git, site.work)


@pytest.mark.parametrize("name", ["pre-commit", "commit-msg", "reference-transaction"])
def test_a_failing_hook_shows_its_output_and_changes_nothing(site, git, task, name):
    commit(git, site.work, {"gone": "x", "mine": "x"})
    one = task({"d/new": "new\n", "file": "agent\n", "gone": None})
    write(site.work, {"mine": "staged"}), git("add", "mine")
    # The last one refuses after git has written the checkout's files.
    only_main = 'case "$(cat)" in *refs/heads/main*) ;; *) exit 0;; esac'
    hook(site, name, f"{only_main if name.startswith('ref') else ''}\necho not today; exit 1")
    before = picture(git, site.work), picture(git, one.path)
    with pytest.raises(ConflictError, match="nothing was landed:\nnot today"):
        one.land()
    assert (picture(git, site.work), picture(git, one.path)) == before


@pytest.mark.slow
def test_a_hook_that_hangs_is_ended(site, git, task, monkeypatch):
    one, pid, hours = task(), site.root / "pid", count(3600, 3600)

    def clock():
        """It stands still until the hook hangs, and then it races."""
        return next(hours) if pid.exists() and pid.read_text() else 0

    monkeypatch.setattr(short_run, "time", SimpleNamespace(monotonic=clock))
    hanging = hook(site, "pre-commit", f"echo waiting; sleep 1000 & echo $! > {pid}; wait")
    with pytest.raises(ConflictError, match="took more than 10m\nwaiting"):
        one.land()
    assert not is_alive(int(pid.read_text())) and subjects(git) == ["first"]
    pid.unlink()
    hanging.rename(hanging.with_name("post-merge"))  # This one comes too late to refuse.
    assert one.land().commit == git("rev-parse", "main").strip()


@pytest.mark.slow
def test_a_conflict_changes_nothing_and_is_resolved_by_editing_files(any_git, site, git, task):
    about_markers = "<<<<<<< HEAD\n=======\n>>>>>>> main\n"
    commit(git, site.work, {"image": b"\0a", "edited": LINES, "calm": LINES})
    one = task({"file": "agent\n", "image": b"\0b", "edited": None, "guide": about_markers})
    write(one.path, {"calm": "top\n" + LINES, "x": "a file"})
    theirs = {"file": "user\n", "image": b"\0c", "edited": "more\n", "calm": LINES + "end\n"}
    commit(git, site.work, theirs | {"x/y": "in a directory"})
    before = picture(git, site.work), picture(git, one.path)

    refused = one.land()
    assert refused.outcome == "conflict" and refused.conflicts[:3] == ("edited", "file", "image")
    assert (picture(git, site.work), picture(git, one.path)) == before

    handed = one.land(resolves=True)
    assert "modify/delete" in handed.explanation and picture(git, site.work) == before[0]
    assert (one.path / "calm").read_text() == f"top\n{LINES}end\n"
    assert (one.path / "edited").exists() and (one.path / "image").read_bytes() == b"\0b"
    marked = (one.path / "file").read_text().splitlines()
    assert marked[:2] + marked[3:] == [
        *("<<<<<<< this session", "agent", "original", "=======", "user"),
        ">>>>>>> main as it is now",
    ]
    assert len(one.land().conflicts) == len(refused.conflicts)
    [aside] = one.path.glob("x~*")
    assert aside.read_text() == "a file"
    keep = {"edited": "base", "image": "session", aside.name: "base"}
    assert [choice.path for choice in one.land().choices] == [*keep]
    (one.path / "file").rename(one.path / "moved")
    assert (again := one.land(keep=keep)).has_markers and again.conflicts == ("moved",)

    write(one.path, {"moved": f"agent\n{marked[2]}\nuser\n"})  # Only the usual three are gone.
    assert one.land(keep=keep, force=True).conflicts == ("moved",)

    write(one.path, {"moved": None, "file": "both\n"})
    with pytest.raises(ConflictError, match=r"--force:\n- there are conflict markers in guide$"):
        one.land(keep=keep)
    assert one.land(keep=keep, force=True).changes.files == 4
    assert (site.work / "file").read_text() == "both\n" and (site.work / "x/y").exists()
    assert subjects(git) == ["work", "theirs", "theirs", "first"]


def test_work_that_would_be_left_behind_is_refused(site, git, task):
    one = task()
    git("init", "-q", "inner", cwd=one.path)
    with pytest.raises(ConflictError, match="cannot commit inner/"):
        one.land()
    shutil.rmtree(one.path / "inner")
    commit(git, one.path, {}), git("switch", "-qc", "own", "main", cwd=one.path)
    with pytest.raises(ConflictError, match="has left longwatch/s"):
        one.land()
    git("merge", "-q", "longwatch/s", cwd=one.path)
    one.land()
    assert git("branch", "--show-current", cwd=one.path) == "longwatch/s\n"


def test_a_submodule_follows_the_base_and_unpushed_work_in_it_is_refused(site, git, task):
    library = site.root / "library"
    git("config", "--global", "protocol.file.allow", "always")
    git("init", "-q", library), commit(git, library, {"a": "1"})
    git("submodule", "-q", "add", library, "sub"), commit(git, site.work, {})
    one = task()
    git("submodule", "-q", "update", "--init", cwd=one.path)
    commit(git, library, {"a": "2"}), git("pull", "-q", cwd=site.work / "sub")
    commit(git, site.work, {}, "a newer library")
    one.land()
    assert (one.path / "sub/a").read_text() == "2" and one.land().outcome == "nothing"
    write(one.path, {"sub/a": "3"})
    for _ in ("uncommitted", "unpushed"):
        with pytest.raises(ConflictError, match="inside a submodule would not land: sub;"):
            one.land()
        git("commit", "-qam", "inner", "--allow-empty", cwd=one.path / "sub")


class Killed(BaseException):
    pass


@pytest.mark.torture
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("keeps_commits", [False, True])
def test_a_kill_before_any_git_command_lands_once(site, git, task, monkeypatch, keeps_commits):
    real = git_module.Git.command

    def command(*arguments):
        if next(calls) == fatal:
            raise Killed
        return real(*arguments)

    monkeypatch.setattr(git_module.Git, "command", command)
    for number in count():
        calls, fatal = count(), None
        one = task({f"new {number}": "x", "file": f"{number}\n"}, f"s{number}")
        commit(git, site.work, {"other": f"{number}\n"})
        calls, fatal = count(), number
        try:
            one.land(f"work {number}", keeps_commits=keeps_commits)
            break
        except Killed:
            one.recover(one.landing())
        assert git("status", "--porcelain") == ""
        one.land(f"work {number}", keeps_commits=keeps_commits)
        assert subjects(git)[:2] == [f"work {number}", "theirs"]
        assert picture(git, one.path) == picture(git, site.work)
    assert number > 30


def test_an_earlier_releases_cut_checkout_is_taken_back_around_the_users_edits(site, git, task):
    commit(git, site.work, dict.fromkeys(("written", "unlinked", "edited", "gone"), "old\n"))
    before = picture(git, site.work)
    new = dict.fromkeys(("written", "unlinked", "edited", "file", "d/new"), "new\n")
    one = task(new | {"gone": None})
    commit(git, one.path, {})
    tip, made = git("rev-parse", "main", "longwatch/s").split()
    cut = Intent(id="cut", kind="land", step="move", branch="main", tip=tip, commit=made)
    write(site.work, {"written": "new\n", "d/new": "new\n", "unlinked": None, "gone": None})
    write(site.work, {"edited": "the user's\n"})
    assert one.landing().settle(cut) is None
    before[2]["edited"] = b"the user's\n"
    assert picture(git, site.work) == before


@pytest.mark.slow
def test_a_push_replaces_only_what_the_session_itself_has_pushed(site, git, task):
    one = task()
    with pytest.raises(ConflictError, match="has no remote"):
        one.propose()
    bare = add_remote(site, git)

    def pushed():
        return git("log", "--format=%s", "longwatch/s", cwd=bare).splitlines()

    assert one.propose("--title\n\nThe body.").commit == one.propose().commit
    write(one.path, {"more": "x\n"})
    assert one.propose("more").changes == Changes(2, 2, 0) and pushed() == [
        "more",
        "--title",
        "first",
    ]
    assert subjects(git) == ["first"] and git("status", "--porcelain", cwd=one.path) == ""

    git("commit", "-q", "--amend", "-m", "reworded", cwd=one.path)
    one.propose()
    assert pushed()[0] == "reworded"
    git("switch", "-qd", "longwatch/s"), commit(git, site.work, {"r": ""}, "reviewer")
    git("push", "-q", "origin", "HEAD:longwatch/s"), git("switch", "-q", "main")
    one.propose()
    (
        git("reset", "-q", "--soft", "main", cwd=one.path),
        git("commit", "-qm", "squashed", cwd=one.path),
    )
    write(one.path, {"last": ""}), one.propose()
    assert {"reviewer", "squashed"} <= {*pushed()} and (one.path / "r").exists()

    (
        commit(git, site.work, {"other": ""}),
        git("push", "-q", "origin", "main:refs/heads/longwatch/t"),
    )
    git("reset", "-q", "--hard", "HEAD^")
    assert "with other work" in refusal(task(name="t"), how="propose")


def test_a_pull_request_goes_to_the_remote_of_its_base(site, git, task):
    add_remote(site, git)
    upstream = add_remote(site, git, "upstream")
    assert task(base="upstream/main").propose().branch == "main"
    assert "longwatch/s" in git("branch", cwd=upstream)
