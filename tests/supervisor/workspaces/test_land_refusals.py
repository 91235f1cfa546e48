"""What lands is what was shown, with nothing left behind and no secret. These need no daemon."""

import shutil
import subprocess

import pytest

from longwatch.store.worktrees.snapshots import Changes
from longwatch.supervisor.config.keys import ForgeSettings
from longwatch.supervisor.errors import ConflictError
from longwatch.supervisor.workspaces import copied_secrets, ignored_copies, pull_routes
from longwatch.supervisor.workspaces.copied_secrets import Copied
from longwatch.supervisor.workspaces.landing_terms import NeedsForceError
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
from tests.support.needs import need

LFS = shutil.which("git-lfs")
SECRET = "DEBUG=false\nTOKEN=sk-0123456789abcdefgh\n"


def fails(git, *arguments, **options):
    with pytest.raises(subprocess.CalledProcessError):
        git(*arguments, stderr=subprocess.DEVNULL, **options)


def test_the_agents_own_conflicts_and_stashes_do_not_land(any_git, site, git, task):
    one = task({"file": "stashed\n"})
    git("stash", "-q", cwd=one.path)
    assert "the session's stash@{0} would not land" in refusal(one, NeedsForceError)
    commit(git, one.path, {"file": "committed\n"}), fails(git, "stash", "pop", cwd=one.path)
    assert "middle of a conflict; resolve file" in refusal(one, force=True)
    git("add", "file", cwd=one.path), git("stash", "drop", "-q")
    assert refusal(one, NeedsForceError).endswith("there are conflict markers in file")

    git("reset", "-q", "--hard", cwd=one.path), commit(git, site.work, {"file": "user\n"})
    fails(git, "cherry-pick", "main", cwd=one.path), git("add", "file", cwd=one.path)
    assert "middle of a cherry-pick" in refusal(one, force=True)
    assert subjects(git) == ["theirs", "first"]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["at once", "resolve", "the agent's merge"])
def test_each_conflict_with_no_markers_needs_a_choice(any_git, site, git, task, way):
    commit(git, site.work, {"a": b"\0", "b": b"\0\0", "we delete": "1\n", "they delete": "2\n"})
    one = task({"a": b"\0ours", "b": b"\0ours", "we delete": None, "they delete": "ours\n"})
    theirs = {"a": b"\0theirs", "b": b"\0theirs", "we delete": "theirs\n", "they delete": None}
    commit(git, site.work, theirs)
    if way == "resolve":
        one.land(resolves=True)
    elif way != "at once":
        commit(git, one.path, {}), fails(git, "merge", "main", cwd=one.path)
        commit(git, one.path, {})

    choices = one.land(force=True).choices
    assert {c.path: (c.in_session, c.in_base) for c in choices} == {
        "a": (True, True),
        "b": (True, True),
        "they delete": (True, False),
        "we delete": (False, True),
    }
    keep = {"a": "session", "b": "base", "we delete": "session"}
    assert [choice.path for choice in one.land(keep=keep).choices] == ["they delete"]
    one.land(keep=keep | {"they delete": "base"})
    files = picture(git, site.work)[2]
    assert {name: files.get(name) for name in theirs} == {
        "a": b"\0ours",
        "b": b"\0theirs",
        "we delete": None,
        "they delete": None,
    }
    assert picture(git, one.path) == picture(git, site.work)


@pytest.mark.slow
def test_a_conflict_in_a_large_file_keeps_a_whole_side(site, git, task):
    need(LFS, "git-lfs")
    (site.bin / "git-lfs").symlink_to(LFS), git("lfs", "install"), git("lfs", "track", "big")
    commit(git, site.work, {"big": "old"})
    one = task({"big": "ours"})
    commit(git, site.work, {"big": "theirs", "other": "x"}), one.land(resolves=True)
    assert (one.path / "big").read_text() == "ours" and one.land().choices[0].path == "big"
    one.land(keep={"big": "session"})
    assert (site.work / "big").read_text() == "ours"


def test_what_git_does_not_look_at_is_named(site, git, task):
    pointer = f"160000,{git('rev-parse', 'HEAD').strip()},sub"
    git("update-index", "--add", "--cacheinfo", pointer), git("commit", "-qm", "a submodule")
    one = task({"sub/deep/patch": "x", "new": "x"})
    assert refusal(one, force=True).startswith("sub/deep/patch would not land")
    shutil.rmtree(one.path / "sub/deep")

    git("switch", "-qc", "aside", cwd=one.path), commit(git, one.path, {})
    git("switch", "-q", "longwatch/s", cwd=one.path)
    assert "commits on aside would not land" in refusal(one, NeedsForceError)
    git("merge", "-q", "aside", cwd=one.path)

    hook(site, "pre-commit", "echo x > extra; git add extra")
    assert "a hook added extra" in refusal(one, NeedsForceError)
    assert one.land(keeps_commits=True, force=True).changes.files == 2

    git("update-index", "--assume-unchanged", "file", cwd=one.path), write(one.path, {"file": "y"})
    assert "told to overlook file" in refusal(one, force=True)


@pytest.mark.slow
def test_commits_that_are_not_the_sessions_are_named(site, git, task):
    bare = add_remote(site, git)
    git("branch", "release"), commit(git, site.work, {"mine": "x\n"}, "unpushed")
    one = task()
    commit(git, one.path, {}, "by the agent")
    named = f"1 commit from outside the session:\n    {git('rev-parse', 'main')[:12]} unpushed"
    assert refusal(one, NeedsForceError, onto="release", keeps_commits=True).endswith(named)
    assert refusal(one, NeedsForceError, "propose").endswith(named)
    assert git("branch", "--format=%(refname:short)", cwd=bare) == "main\n"
    assert one.propose(force=True).changes == Changes(2, 2, 0)
    write(one.path, {"more": "x\n"})
    assert one.propose().changes.files == 3  # That commit is published by now.

    git("switch", "-qc", "feature"), commit(git, site.work, {"f": "x"}, "half a feature")
    git("merge", "-q", "--no-edit", "feature", cwd=one.path)
    assert refusal(one, NeedsForceError, keeps_commits=True).endswith(" half a feature")


def test_a_pull_request_names_the_tracked_branch_and_the_real_host(site, git, task):
    bare = add_remote(site, git)
    add_remote(site, git, "other"), git("switch", "-qc", "work", "origin/main")
    git("remote", "set-url", "origin", "git@github-work:o/r.git")
    git("config", f"url.{bare}.insteadOf", "git@github-work:o/r.git")
    script(
        site.bin / "ssh", '[ "$*" = "-G github-work" ] && printf "user git\\nhostname git.test\\n"'
    )
    site.env["GH_TOKEN"] = "token"
    hook(site, "pre-commit", '[ -z "$GH_TOKEN" ]')
    one = task()
    assert "origin has no branch gone" in refusal(one, how="propose", onto="origin/gone")
    assert one.propose().branch == "main"
    for address, url in (
        ("git@github-work:o/r.git", "https://git.test"),
        ("https://user:word@forge.test:8443/below/o/r.git/", "https://forge.test:8443/below"),
        ("http://forge.test/o/r", "https://forge.test"),
    ):
        git("remote", "set-url", "origin", address)
        place = pull_routes.of(ForgeSettings(), one.worktree).place
        assert (place.type, place.url, place.repo) == ("github", url, "o/r")


@pytest.mark.slow
def test_the_bytes_of_a_copied_file_land_by_no_route(site, git, task):
    commit(git, site.work, {".env.example": "DEBUG=false\n"})
    bare, one = add_remote(site, git), task({".env.example": "DEBUG=false\nPORT=1\n"})
    write(site.work, {".env": SECRET})
    copied_secrets.copy_in(one.layout, one.id, site.work, one.path, [".env"])
    write(site.work, {".env": "TOKEN=rotated since\n"})
    wish = {"copied": Copied(site.work, one.path, [".env"]), "force": True}

    for content in (SECRET, SECRET.replace("\n", "\r\n"), f"# settings\n{SECRET}MORE=1\n"):
        write(one.path, {"renamed": content})
        assert refusal(one, **wish).startswith("renamed would be landed, but it has the bytes of")
    write(one.path, {"renamed": 'key = "sk-0123456789abcdefgh"\n'})
    assert "renamed has a part of .env" in refusal(one, NeedsForceError, copied=wish["copied"])
    write(one.path, {"renamed": None})

    staging = hook(site, "pre-commit", f"cp {one.path}/.env .; git add -f .env")
    assert refusal(one, **wish).startswith(".env would be landed")
    staging.unlink()
    assert refusal(one, message=f"Add\n\n{SECRET}", **wish).startswith("a commit message would")

    git("add", "-f", ".env", cwd=one.path), git("commit", "-qm", "oops", cwd=one.path)
    git("rm", "-q", "--cached", ".env", cwd=one.path), git("commit", "-qm", "undo", cwd=one.path)
    for way in ({"keeps_commits": True}, {"how": "propose"}):
        assert ".env would be landed in the session's commits" in refusal(one, **wish, **way)
    one.land(copied=wish["copied"])
    assert "sk-0" not in git("log", "-p", "main") + git("log", "-p", "--all", cwd=bare)


def test_a_copy_runs_the_worktrees_code_and_keeps_its_edits(site, git, task):
    commit(git, site.work, {".gitignore": ".env\n.venv\nmodules\n", "pyproject.toml": ""})
    one = task({})
    write(
        site.work, {".venv/pyvenv.cfg": "", ".venv/bin/python": "", ".env": "1", "modules/a": "1"}
    )
    for pattern in (".venv", ".venv/bin/*", ".*v"):
        with pytest.raises(ConflictError, match=r'setup = "python3 -m venv .venv && .* -e \."'):
            ignored_copies.copy_ignored(site.work, one.path, [pattern])

    (site.work / "modules/own").symlink_to(site.work / "file")
    arguments = (one.layout, one.id, site.work, one.path, [".env", "modules"])
    copied_secrets.copy_in(*arguments)
    assert (one.path / "modules/own").samefile(one.path / "file")
    write(one.path, {".env": "by hand"}), write(site.work, {".env": "2", "modules/a": "2"})
    copied_secrets.copy_in(*arguments)
    assert [(one.path / name).read_text() for name in (".env", "modules/a")] == ["by hand", "2"]


@pytest.mark.slow
def test_what_a_filter_keeps_out_of_git_is_not_overwritten(site, git, task):
    git("config", "filter.strip.clean", 'read -r first; echo "$first"; cat >/dev/null')
    commit(git, site.work, {".gitattributes": "*.nb filter=strip\n", "a.nb": "1\n", "b.nb": "1\n"})
    one = task({"a.nb": "2\n", "b.nb": "1\nthe agent's output\n"})
    commit(git, site.work, {"a.nb": "1\nthe user's output\n", "b.nb": "2\n"})
    assert ": a.nb; commit, stash or move" in refusal(one, force=True)
    commit(git, site.work, {"a.nb": "1\n", "other": ""})
    assert "the worktree's b.nb would be replaced" in refusal(one, NeedsForceError)
    assert one.land(force=True).changes.files == 1
