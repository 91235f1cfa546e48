import json
import os

import pytest

from tests.support.site import eventually

EVERY_KIND = (
    "sh mv file 'moved file'; printf '\\0\\1' >binary; ln -s binary link; echo x >./-dash; "
    "printf 'a\\r\\nb\\r\\n' >crlf; chmod +x .gitignore; mkdir -p deep/er; echo x >deep/er/:colon"
)


@pytest.fixture
def session(site, git):
    session = site.start().session(id="s", worktree=True)
    session.top = site.state / "worktrees/s"
    return session


def files(top):
    def state(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.is_file() and (path.read_bytes(), os.access(path, os.X_OK))

    return {str(path.relative_to(top)): state(path) for path in top.rglob("*")}


@pytest.mark.slow
def test_undo_goes_to_any_turn_and_back_and_touches_nothing_else(site, git, session):
    states = [files(session.top)]
    for text in (EVERY_KIND, "sh rm -r deep link; echo y >deep; git add deep; echo z >>crlf"):
        session.ask(text)
        states.append(files(session.top))
    (session.top / ".env").write_text("secret")
    looks = [("ls-files", "--stage"), ("log", "--all", "--oneline"), ("stash", "list")]
    before = [git(*look, cwd=session.top) for look in looks]

    def after(*arguments):
        said = site.cli("undo", "s", *arguments).stderr
        found = files(session.top)
        assert found.pop(".env") == (b"secret", False)
        return states.index(found), said

    assert after()[0] == 1
    number, said = after()
    assert number == 1 and "nothing to undo" in said
    assert [after(*how)[0] for how in (["--redo"], ["--to", 0], ["--redo"])] == [2, 0, 2]
    git("gc", "-q", "--prune=now")
    assert after("--to", 1)[0] == 1
    assert [git(*look, cwd=session.top) for look in looks] == before
    assert "has 2 turns" in site.cli("undo", "s", "--to", 3, ok=False).stderr
    assert "as they were after turn 1" in session.ask("context")["text"]
    assert "as they were" not in session.ask("context")["text"]


@pytest.mark.slow
def test_the_summary_counts_what_differs_from_the_base_and_not_what_the_base_gained(git, session):
    session.ask("sh echo more >>file; git commit -qam more; seq 3 >new")
    git("commit", "-qm", "empty", "--allow-empty")
    (session.site.work / "theirs").write_text("theirs\n")
    git("add", "theirs"), git("commit", "-qm", "theirs")
    session.ask("sh git merge -q --no-edit main")
    assert "no longer fit" in session.try_post("undo").text
    summary = session.site.get("/sessions")["sessions"][0]
    assert (summary["branch"], summary["base"]) == ("longwatch/s", "main")
    assert summary["changes"] == {"files": 2, "added": 4, "removed": 0}


@pytest.mark.slow
def test_what_a_person_edits_between_turns_is_not_undone_with_the_next(site, session):
    session.ask("sh echo one >one")
    session.until(lambda snapshot: snapshot["changes"]["files"] == 1)
    (session.top / "mine").write_text("by hand\n")
    message = session.send(f"sh while ! test -e {site.root}/go; do sleep 0.01; done; touch two")
    session.until(lambda snapshot: snapshot["changes"]["files"] == 2)
    assert "is busy" in site.cli("undo", "s", ok=False).stderr
    (site.root / "go").touch()
    session.answer(message)
    assert session.post("undo", id="once") == session.post("undo", id="once", to=0)
    assert {*files(session.top)} == {".git", ".gitignore", "file", "one", "mine"}


@pytest.mark.slow
def test_an_ignored_file_survives_whichever_way_the_rules_changed(session):
    (session.top / ".env").write_text("secret")
    session.ask(
        "sh printf 'built\\nfile\\n' >.gitignore; touch built; git rm -q file; echo new >file"
    )
    assert session.post("undo")["kept"] == ["file"]
    assert (session.top / ".env").read_text() == "secret" and (session.top / "built").exists()
    assert (session.top / "file").read_text() == "new\n"


@pytest.mark.slow
def test_a_file_over_the_limit_and_a_nested_repository_stay_out_and_stay(session):
    with (session.top / "huge").open("wb") as huge:
        huge.truncate(101 * 1024 * 1024)
    session.ask("sh git init -q nested; touch nested/x small")
    assert session.post("undo")["changes"]["files"] == 1
    assert (session.top / "huge").exists() and (session.top / "nested/x").exists()


@pytest.mark.slow
def test_an_undo_that_is_killed_halfway_is_finished_once(site, git, session):
    session.ask("sh echo changed >file; touch new")
    session.post("undo", to=1)
    gate = site.root / "gate"
    git(
        "config",
        "filter.slow.smudge",
        f"touch {gate}; while test -e {gate}; do sleep .01; done; cat",
    )
    (site.work / ".git/info/attributes").write_text("file filter=slow\n")
    site.spawn("undo", "s")
    eventually(gate.exists)
    site.end_processes()
    git("config", "--unset", "filter.slow.smudge")
    assert "put the files back" in site.start().cli("ask", "-s", "s", "context").stdout
    assert (session.top / "file").read_text() == "original\n" and not (session.top / "new").exists()
    assert [turn.get("notice") for turn in session.turns("system")] == ["undo"]
    assert "an undo was cut off; finished it" in site.repairs()
    site.cli("undo", "s", "--redo")
    assert (session.top / "file").read_text() == "changed\n"


@pytest.mark.slow
def test_a_slow_snapshot_delays_the_next_turn_and_not_the_answer(site, git, session):
    gate = site.root / "gate"
    git("config", "filter.slow.clean", f"while ! test -e {gate}; do sleep .01; done; cat")
    (site.work / ".git/info/attributes").write_text("one filter=slow\n")
    assert session.ask("sh echo 1 >one")["status"] == "answered"
    second = session.send("sh echo 2 >two")
    site.crash_and_start()
    assert session.status(second) == "queued"
    gate.touch()
    session.answer(second)
    session.post("undo")
    assert (session.top / "one").exists() and not (session.top / "two").exists()


@pytest.mark.slow
def test_a_worktree_that_was_deleted_by_hand_comes_back_with_the_next_message(site, session):
    session.ask("sh echo work >committed; git add .; git commit -qm work; echo more >uncommitted")
    session.post("undo", to=1)
    expected = files(session.top)
    for path in sorted(session.top.rglob("*")):
        path.unlink()
    session.top.rmdir()
    assert "unarchive s" in site.cli("undo", "s", ok=False).stderr
    assert "was made again" in session.ask("context")["text"]
    assert files(session.top) == expected


@pytest.mark.slow
def test_a_damaged_record_loses_no_turn_number(site, session):
    session.ask("sh touch one")
    session.post("undo", to=1)
    site.shut_down()
    (session.directory / "files/workspace.json").write_text("{")
    site.start()
    session.ask("sh touch two")
    site.cli("undo", "s", "--to", 1)
    assert json.loads((session.directory / "files/workspace.json").read_text())["turns"] == 2
    assert (session.top / "one").exists() and not (session.top / "two").exists()
    assert any("workspace.json is damaged" in repair for repair in site.repairs())
    (session.directory / "files/turn-2.json").write_text("{")
    for command in (("undo", "s"), ("diff", "s", "--turn", 2), ("fork", "s", "f", "--at", 2)):
        assert "turn-2.json is damaged" in site.cli(*command, ok=False).stderr


@pytest.mark.slow
def test_a_force_added_file_follows_undo_and_fork_and_hand_edits_are_named(site, session):
    def changed(name=session.id):
        return [file["path"] for file in site.get(f"/sessions/{name}/changes")["files"]]

    session.ask("sh echo 1 >.env; git add -f .env; git commit -qm forced; echo 1 >one")
    session.ask("sh git rm -q .env; git commit -qm gone")
    assert changed() == ["one"] and "edits" not in session.post("undo")["summary"]
    assert changed() == changed(session.post("fork")["id"]) == [".env", "one"]
    (session.top / "hand").write_text("mine")
    assert "since the last turn, to hand;" in session.post("undo", to=0)["summary"]
    assert changed() == [] and (session.top / ".env").exists()
    assert not session.post("undo", redo=True)["kept"]
    assert changed() == [".env", "hand", "one"]


@pytest.mark.slow
def test_undo_takes_back_one_turn_or_refuses_when_a_snapshot_has_failed(site, git, session):
    broken = site.root / "broken"
    git("config", "filter.flaky.clean", f"! test -e {broken} && cat")
    git("config", "filter.flaky.smudge", "cat"), git("config", "filter.flaky.required", "true")
    (site.work / ".git/info/attributes").write_text("one filter=flaky\n")

    def ask(text):
        session.ask(text)
        return site.get(f"{session.path}/changes/turns")["turns"][-1]

    assert ask(f"sh echo 1 >one; touch {broken}")["error"]
    ask(f"sh touch two; rm {broken}")
    assert "before turn 2 were not recorded" in site.cli("undo", "s", ok=False).stderr
    assert ask(f"sh touch three {broken}")["error"]
    broken.unlink(), ask("sh touch four"), session.post("undo")
    assert {*files(session.top)} == {".git", ".gitignore", "file", "one", "two", "three"}


def test_what_a_child_landed_outlasts_every_undo_of_its_parent(site, git, session):
    session.ask("sh echo 1 >one; git add one; git commit -qm one")
    session.ask("sh echo 2 >two")

    def land_a_child(name, command):
        site.session(id=name, base="longwatch/s", worktree=True).ask(f"sh {command}")
        site.cli("land", name)

    land_a_child("child", "echo c >childs")
    assert "what child landed here stays" in session.post("undo")["summary"]
    assert {*files(session.top)} == {".git", ".gitignore", "file", "one", "childs"}
    session.post("undo", redo=True), land_a_child("second", "echo more >>one")
    assert "second has since landed here" in session.try_post("undo", to=0).text
    assert {"one", "two", "childs"} < {*files(session.top)}
