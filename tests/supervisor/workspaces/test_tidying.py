"""`archive`, `unarchive` and `rm`, through the daemon."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from longwatch.store import Layout, Store
from tests.supervisor.workspaces.landing_kit import commit
from tests.support.disks import fill, mounted
from tests.support.site import Session, eventually, is_alive

pytestmark = pytest.mark.slow


def listed(site, **filters):
    return [session["id"] for session in site.get("/sessions", **filters)["sessions"]]


def with_work(site, name):
    session = site.session(id=name, worktree=True)
    session.ask("sh echo 1 >committed; git add .; git commit -qm one; echo 2 >file; touch new .env")
    return session, Path(session.get()["cwd"])


def test_an_archive_hides_and_frees_and_can_be_taken_back(site, git):
    session, directory = with_work(site.start(), "task")
    (directory / "by hand").write_text("3")
    pid, status = session.get()["pid"], git("status", "--porcelain", cwd=directory)
    site.session(id="plain").ask("needle")

    said = site.cli("archive", "task", "missing", "plain", ok=False).stderr
    (entry,) = site.get("/trash")["entries"]
    assert (
        f"kept in {site.state}/archives/task/files; its ignored files are in {entry['path']}"
        in said
    )
    assert "with the only copy of .env" in said and "there is no session missing" in said
    assert not is_alive(pid) and not Session(site, "plain").get()["pid"]
    assert os.listdir(directory.parent) == [] and "task" not in git("worktree", "list")
    assert listed(site) == [] and listed(site, archived=True) == ["plain", "task"]
    assert session.post("archive")["changed"] is False
    assert "plain" in site.cli("search", "needle", "-s", "pla").stdout
    assert len(site.get("/usage", by="session")["rows"]) == 2
    assert "--force" in site.cli("rm", "task", ok=False).stderr

    git("gc", "-q", "--prune=now")
    assert str(directory) in site.cli("unarchive", "task", "plain").stderr
    assert git("status", "--porcelain", cwd=directory) == status
    assert (directory / "by hand").read_text() == "3" and (directory / ".env").exists()
    assert site.get("/trash")["entries"] == os.listdir(site.state / "archives") == []
    assert listed(site) == ["plain", "task"]
    (directory / "later").touch()
    assert session.post("unarchive")["changed"] is False and (directory / "later").exists()

    shutil.rmtree(directory)
    assert session.post("unarchive")["changed"] and (directory / "file").read_text() == "2\n"


def test_a_message_brings_an_archived_session_back(site, git):
    session, _ = with_work(site.start(), "task")
    plain = site.session(id="plain")
    session.post("archive"), plain.post("archive")
    assert session.ask("sh cat file")["text"] == "2\n" and plain.ask("hi")["status"] == "answered"
    assert listed(site) == ["plain", "task"]


def test_an_archive_that_would_lose_something_disturbs_nothing(site, git):
    session, directory = with_work(site.start(), "task")
    git("bisect", "start", cwd=directory)
    refusal = session.try_post("archive")
    assert refusal.status_code == 409 and "bisection in progress" in refusal.text
    assert is_alive(session.get()["pid"]) and listed(site) == ["task"]
    for busy in (session, site.session(id="plain")):
        busy.send("gate /never"), busy.until_text("before")
        assert busy.try_post("archive", force=True).status_code == 409
    session.post("interrupt")
    assert session.post("archive", force=True)["session"]["archived"] and not directory.exists()


@pytest.mark.parametrize("command", ["archive", "rm"])
def test_a_kill_while_the_worktree_is_freed_loses_nothing_and_a_repeat_ends_it(site, git, command):
    session, directory = with_work(site.start(), "task")
    real, stopped = (site.bin / "git").resolve(), site.root / "stopped"
    (site.bin / "git").unlink()
    (site.bin / "git").write_text(
        f'#!/bin/sh\ncase "$*" in *"worktree remove"*) [ -e {stopped} ] || '
        f'{{ touch {stopped}; sleep 60; }};; esac\nexec {real} "$@"\n'
    )
    (site.bin / "git").chmod(0o755)
    site.spawn(command, "task", "--force")
    eventually(stopped.exists)
    site.end_processes(), site.start()
    site.cli(command, "task", "--force")
    assert os.listdir(directory.parent) == [] and "task" not in git("worktree", "list")
    assert site.get("/usage")["rows"][0]["turns"] == 1
    if command == "archive":
        session.post("unarchive")
        assert (directory / "file").read_text() == "2\n" and (directory / "committed").exists()
    else:
        assert "longwatch" not in git("for-each-ref")


def test_rm_goes_on_after_a_refusal_and_a_dry_run_changes_nothing(site, git):
    with_work(site.start(), "dirty")
    site.session(id="clean", worktree=True).ask("hi"), site.session(id="plain")
    names = ("missing", "dirty", "clean", "clean", "plain")
    trial = site.cli("rm", *names, "--dry-run", ok=False)
    assert trial.stdout == "would remove session clean\nwould remove session plain\n"
    assert len(listed(site)) == 3
    results = json.loads(site.cli("rm", *names, "--json", ok=False).stdout)
    assert [(r["id"], r["outcome"], r["code"]) for r in results] == [
        ("missing", "refused", "not_found"),
        ("dirty", "refused", "conflict"),
        ("clean", "removed", ""),
        ("plain", "removed", ""),
    ]
    assert listed(site) == ["dirty"] and "longwatch/clean" not in git("for-each-ref")
    for arguments in ([], ["dirty", "--older-than", "1d"], ["--older-than", "30"]):
        assert site.cli("rm", *arguments, ok=False).returncode == 2
    for body in ({}, {"older_than": 0}, {"older_than": 1, "sessions": ["dirty"]}):
        assert site.http.post("/remove", json=body).status_code == 400


def test_a_sweep_takes_the_old_and_never_the_busy(site):
    site.start().session(id="idle").ask("hi")
    site.session(id="archived").post("archive")
    site.session(id="background").ask("work build")
    (running := site.session(id="running")).send("gate /never")
    running.until_text("before")
    assert "no session is older than 1h" in site.cli("rm", "--older-than", "1h").stderr
    results = json.loads(site.cli("rm", "--older-than", "1ms", "--force", "--json").stdout)
    assert {result["id"]: result["outcome"] for result in results} == {
        "archived": "removed",
        "idle": "removed",
        "background": "in_use",
        "running": "in_use",
    }
    assert running.get()["state"] == "running" and Session(site, "background").get()["background"]


def test_retention_leaves_an_archived_session(site):
    for name in ("archived", "expired"):
        with Store(Layout(site.state), name) as store:
            store.append_user_turn("user", "cli", "hi")
    site.start().post("/sessions/archived/archive")
    site.shut_down()
    for path in site.state.glob("sessions/*/*"):
        os.utime(path, (time.time() - 7200,) * 2)
    site.configure(retention="1h").start()
    eventually(lambda: site.logs("session expired"))
    assert listed(site, include_archived=True) == ["archived"]


def test_a_full_disk_stops_an_archive_without_loss_and_stops_no_removal(site, git):
    with mounted(site, "small", "-t", "tmpfs", "-o", "size=8m", "tmpfs") as point:
        git("clone", "-q", site.work, repository := point / "repository")
        site.configure(state_dir=str(point / "state"), limits={"min_free_disk": 0}).start()
        dirty, clean = (site.session(id=n, worktree=True, cwd=str(repository)) for n in "ab")
        clean.ask("hi")
        site.shut_down(), site.start()
        (precious := site.state / "worktrees/a/new").write_text("precious")
        fill(point)
        assert "space left" in dirty.try_post("archive", force=True).text and precious.exists()
        fill(point)
        assert site.http.delete(clean.path).status_code == 204
        fill(point)
        assert site.http.delete(dirty.path).is_error and precious.exists()
        assert site.http.delete(dirty.path, params={"force": True}).status_code == 204
        assert "longwatch" not in git("for-each-ref", cwd=repository)


def test_work_that_was_landed_on_a_base_that_moved_needs_no_force(site, git):
    site.start()
    for name, flags in (("squashed", []), ("merged", ["--merge"])):
        site.session(id=name, worktree=True).ask(f"sh echo 1 >{name}")
        git("commit", "-qm", "meanwhile", "--allow-empty")
        site.cli("land", name, *flags)
    git("rm", "-q", "squashed"), git("commit", "-qm", "later")
    site.post("/sessions/merged/archive")
    site.cli("rm", "squashed", "merged")
    assert "longwatch" not in git("for-each-ref")


def test_work_is_merged_onto_a_branch_that_moved_while_it_was_archived(site, git):
    session = site.start().session(worktree=True)
    session.ask("sh echo precious >work; echo agent >file; echo 1 >.env; git add -f .env")
    top = Path(session.get()["cwd"])
    session.post("archive")
    git("switch", "-q", f"longwatch/{session.id}")
    commit(git, site.work, {"file": "user\n", "theirs": "new\n"}), git("switch", "-q", "main")

    assert "must be resolved: file." in site.cli("unarchive", session.id).stderr
    files = site.get(f"/sessions/{session.id}/changes")["files"]
    assert [file["path"] for file in files] == [".env", "file", "theirs", "work"]
    assert {"agent", "user"} <= {*(top / "file").read_text().split()}
    assert session.post("land")["has_markers"]
    assert "--force" in site.cli("rm", session.id, ok=False).stderr


def test_background_work_stops_archive_and_rm_until_they_are_forced(site, git):
    site.start()
    for name, worktree in (("task", True), ("plain", False)):
        site.session(id=name, worktree=worktree).ask("work half of the output")
    site.session(id="host", worktree=True).ask("hi")
    site.session(id="guest", cwd=str(site.state / "worktrees/host")).ask("work half of the output")
    site.crash_and_start()
    for name in ("task", "plain", "host"):
        session = Session(site, name)
        for refusal in (site.http.delete(session.path), session.try_post("archive")):
            assert refusal.status_code == 409 and "half of the output" in refusal.text, name
    assert "--force" in site.cli("rm", "task", "--dry-run", ok=False).stderr
    assert is_alive(pid := Session(site, "task").get()["pid"])
    site.cli("archive", "task", "--force"), site.cli("rm", "plain", "--force")
    assert not is_alive(pid) and is_alive(pid := Session(site, "guest").get()["pid"])
    site.cli("rm", "host", "--force")
    assert not is_alive(pid)


def test_the_trash_says_what_only_it_has_and_takes_no_more_when_it_is_full(site, git):
    project = {"cwd": str(site.work), "worktree": True, "setup": "echo example >.env"}
    site.configure(trash={"max_size": "100kB"}, projects={"app": project}).start()
    for name in ("first", "second"):
        site.session(id=name, project="app", cwd=None).ask("sh seq 50000 >.env")
    site.cli("archive", "first"), site.cli("unarchive", "first")
    assert Session(site, "first").ask("sh cat .env")["text"].endswith("50000\n")

    assert "the only copy of .env" in site.cli("rm", "first", "--dry-run").stderr
    said = site.cli("rm", "first").stderr
    (entry,) = site.get("/trash")["entries"]
    assert f"in {entry['path']} until 20" in said and "with the only copy of .env" in said
    for command in ("rm", "archive"):
        assert "trash --empty" in site.cli(command, "second", ok=False).stderr
    assert site.http.delete("/sessions/second", params={"force": True}).status_code == 204
    assert site.get("/trash")["entries"][1]["deleted_at"] is None and ".env" in site.repairs()[0]

    refusal = site.cli("trash", "--empty", ok=False)
    assert "only copy of .env" in refusal.stdout and Path(entry["path"], ".env").exists()
    assert site.http.post("/trash/empty", json={"entries": ["../sessions"]}).status_code == 404
    site.cli("trash", "first", "--empty", "--force")
    assert [entry["session"] for entry in site.get("/trash")["entries"]] == ["second"]


def test_retention_keeps_an_only_copy_past_the_age_of_the_trash(site, git):
    site.start()
    for name, command in (("clean", "true"), ("precious", "echo 1 >.env")):
        site.session(id=name, worktree=True).ask(f"sh {command}")
    site.shut_down()
    site.configure(retention="1ms", trash={"max_age": "1ms"}).start()
    eventually(lambda: len(site.logs("session expired")) == 2)
    (entry,) = site.get("/trash")["entries"]
    assert Path(entry["path"], ".env").read_text() == "1\n" and entry["path"] in site.repairs()[0]
