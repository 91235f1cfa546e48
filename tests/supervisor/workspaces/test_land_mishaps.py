"""A landing meets a full disk, a user who runs git meanwhile, a kill, or a restored backup."""

import os
import re
import shutil

import pytest

from longwatch.store.worktrees import landings
from longwatch.supervisor.errors import ConflictError
from longwatch.supervisor.workspaces.landing_steps import Wish
from longwatch.supervisor.workspaces.landing_terms import NeedsForceError
from tests.supervisor.workspaces.landing_kit import any_git as any_git
from tests.supervisor.workspaces.landing_kit import (
    commit,
    hook,
    picture,
    refusal,
    script,
    subjects,
    write,
)
from tests.supervisor.workspaces.landing_kit import task as task
from tests.support.disks import mounted

BIG = bytes(range(256)) * 4096 * 3


class Killed(BaseException):
    pass


def small_disk(site, size):
    for tool in ("mount", "umount"):  # The test's own PATH is the site's.
        (site.bin / tool).symlink_to(shutil.which(tool, path=os.defpath) or tool)
    return mounted(site, "small", "-t", "tmpfs", "-o", f"size={size}", "tmpfs")


def killed_at(monkeypatch, one, step, *, is_written):
    real = landings.write_intent

    def write_intent(layout, session_id, intent):
        if intent.step != step or is_written:
            real(layout, session_id, intent)
        if intent.step == step:
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(landings, "write_intent", write_intent)
        one.landing().land(Wish("work"))
    return landings.read_intent(one.layout, one.id)


def test_a_full_disk_leaves_no_half_of_a_file_in_the_worktree(site, git, task):
    with small_disk(site, "4m") as point:
        site.state = point / "state"
        one = task()
        commit(git, site.work, {"big": BIG}), write(point, {"filler": BIG})
        with pytest.raises(ConflictError, match="checkout-index failed"):
            one.land()
        assert sorted(picture(git, one.path)[2]) == [".gitignore", "file", "new"]
        (point / "filler").unlink(), one.recover(one.landing())
        assert one.land().outcome == "nothing" and (one.path / "big").read_bytes() == BIG


def test_a_full_disk_leaves_the_users_checkout_as_it_was(site, git, task):
    commit(git, site.work, {"grows": "small"})
    one = task({"a": "fits", "grows": BIG, "later/new": BIG})
    with small_disk(site, "1m") as point:
        git("switch", "-qd"), git("worktree", "add", "-q", checkout := point / "main", "main")
        before = picture(git, checkout)
        assert "nothing was landed" in refusal(one) and picture(git, checkout) == before


@pytest.mark.parametrize(("start", "end"), [("other", "main"), ("main", "other")])
def test_the_user_switches_branches_while_the_commit_is_signed(site, git, task, start, end):
    one = task()
    git("branch", "other"), git("switch", "-q", start)
    signer = script(
        site.bin / "signer",
        f"env -i HOME={site.home} {site.bin}/git -C {site.work} switch -q {end}\n"
        "cat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2\n"
        "printf -- '-----BEGIN PGP SIGNATURE-----\\nsigned\\n-----END PGP SIGNATURE-----\\n'",
    )
    git("config", "commit.gpgSign", "true"), git("config", "gpg.program", signer)
    one.land()
    assert (subjects(git), subjects(git, "other")) == (["work", "first"], ["first"])
    assert git("status", "-s") == "" and (site.work / "new").exists() == (end == "main")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "end", "ref"), [("other", "main", "refs/heads/main"), ("main", "other", "ORIG_HEAD")]
)
def test_the_user_switches_branches_as_the_base_moves(site, git, task, start, end, ref):
    one = task()
    git("branch", "other"), git("switch", "-q", start)
    switch = f"env -i {site.bin}/git -C {site.work} -c core.hooksPath=/dev/null switch -q {end}"
    hook(site, "reference-transaction", f'case "$1 $(cat)" in prepared*{ref}*) {switch};; esac')
    one.land()
    assert (subjects(git), subjects(git, "other")) == (["work", "first"], ["first"])
    assert git("status", "-s") == "" and (site.work / "new").exists() == (end == "main")


@pytest.mark.parametrize("command", ["reset -q --soft HEAD~1", "commit -q --amend -m amended"])
def test_recovery_knows_a_landing_that_the_user_then_changed(
    any_git, site, git, task, monkeypatch, command
):
    one = task()
    git("config", "core.logAllRefUpdates", "false")
    cut = killed_at(monkeypatch, one, "follow", is_written=False)
    git(*command.split())
    before = picture(git, site.work)
    assert one.landing().settle(cut).step == "follow" and picture(git, site.work) == before


def test_recovery_takes_back_nothing_that_its_git_did_not_write(site, git, task, monkeypatch):
    one = task({"new": "new\n", "file": "agent\n"})
    cut = killed_at(monkeypatch, one, "move", is_written=True)
    write(site.work, {"new": "new\n", "file": None}), git("add", "-A")
    before = picture(git, site.work)
    assert one.landing().settle(cut) is None and picture(git, site.work) == before


def test_files_from_a_backup_are_not_landed_on_a_newer_branch(any_git, site, git, task):
    one, backup = task(), site.root / "backup"
    shutil.copytree(site.state, backup, symlinks=True)
    commit(git, site.work, {"colleague": "x"}), one.land()
    shutil.rmtree(site.state), backup.rename(site.state), write(one.path, {"later": "x"})

    remedy = re.search("older than their branch.*`git (.*)`", refusal(one, force=True))
    git(*remedy[1].split(), cwd=one.path)
    assert one.land().changes.files == 1
    assert git("ls-files").split() == [".gitignore", "colleague", "file", "later", "new"]


def test_a_branch_that_was_reset_onto_a_newer_base_is_noticed(site, git, task):
    one = task({"file": "agent\n"})
    commit(git, site.work, {"colleague": "x", "file": "theirs\n"})
    git("reset", "-q", "--soft", "main", cwd=one.path)
    assert "take back what main has gained in colleague, file;" in refusal(one, NeedsForceError)


def test_a_worktree_that_points_at_another_git_directory_is_not_landed(site, git, task):
    one, before = task(), picture(git, site.work)
    write(one.path, {".git": f"gitdir: {site.work}/.git\n"})
    assert "is not a worktree that" in refusal(one, force=True)
    (one.path / ".git").unlink(), git("init", "-q", cwd=one.path), commit(git, one.path, {})
    assert "is not a worktree that" in refusal(one, force=True)
    assert picture(git, site.work) == before
