"""`ask`, `chat` and schedules start a worktree, and `ls` and `show` describe it."""

import json

import pytest

from longwatch.supervisor.cli.output import summary_text
from tests.support.site import PATIENCE, Session, eventually
from tests.support.terminal import Terminal


@pytest.mark.slow
def test_ask_says_what_it_made_and_takes_the_same_flags_again(site, git):
    (inner := site.work / "inner").mkdir()
    (inner / "file").write_text("inner\n")
    git("add", "."), git("commit", "-qm", "second"), git("commit", "-qm", "third", "--allow-empty")
    head, parent = git("rev-parse", "HEAD", "HEAD~1").split()
    site.start()
    flags = ("-s", "fix", "--worktree", "--cwd", inner)
    first = site.cli("ask", *flags, "cwd")
    assert first.stdout == f"{site.state}/worktrees/fix/inner\n"
    assert first.stderr == f"made the branch longwatch/fix from main at {head[:12]}\n"
    for base in ((), ("--base", "main"), ("--base", head[:7])):
        again = site.cli("ask", *flags, *base, "cwd")
        assert (again.stdout, again.stderr) == (first.stdout, "")

    git("config", "status.showUntrackedFiles", "no")
    (site.work / "new").touch(), (site.work / "file").write_text("mine\n")
    older = site.cli("ask", "-s", "older", "--base", "HEAD~1", "--detach", "hi")
    assert older.stdout == "older\n" and f"from commit {parent[:12]}\n" in older.stderr
    assert f"{site.work} has uncommitted changes in 2 paths" in older.stderr
    git("commit", "-qam", "fourth")
    site.cli("ask", "-s", "older", "--base", "HEAD~1", "--detach", "the name means another by now")


@pytest.mark.slow
def test_flags_that_contradict_a_session_send_nothing(site, git):
    git("branch", "other")
    site.configure(projects={"app": {"cwd": str(site.work), "worktree": True}}).start()
    plain, fix = site.session(id="plain", worktree=False), site.session(id="fix", worktree=True)
    for flags, error in (
        (("-s", "plain", "--worktree"), f"has no worktree, and works in {site.work}"),
        (("-s", "plain", "--base", "main"), "has no worktree"),
        (("-s", "fix", "--no-worktree"), "has a worktree, on longwatch/fix"),
        (("-s", "fix", "--base", "other"), "started from main, not from other"),
        (("-s", "fix", "--cwd", site.home), f"has a worktree of {site.work}, not of {site.home}"),
        (("--base", ""), "--base is empty"),
        (("--base", "main", "--no-worktree"), "--no-worktree has none"),
        (("--base", "mian"), "no branch, tag or commit 'mian'"),
        (("--worktree", "--cwd", site.home), "needs a git repository"),
    ):
        assert error in site.cli("ask", *flags, "hi", ok=False).stderr
    assert plain.turns() == fix.turns() == [] and len(site.get("/sessions")["sessions"]) == 2
    assert site.cli("ask", "-p", "app", "--no-worktree", "cwd").stdout == f"{site.work}\n"


def test_a_setup_is_told_of_once_and_its_failure_is_the_messages(site, git):
    gate = site.root / "gate"
    setup = f"until [ -e {gate} ]; do sleep 0.02; done; echo no such package; exit 3"
    site.configure(projects={"app": {"cwd": str(site.work), "worktree": True, "setup": setup}})
    asking = site.start().spawn("ask", "-p", "app", "-s", "fix", "hi")
    chat = Terminal(site, "chat", "-p", "app", "talk").sees("made the branch longwatch/talk")
    chat.sees("/help").type("hi\r").sees("waiting, because its worktree is being set up")
    assert any(b"is being set up" in line for line in iter(asking.stderr.readline, b""))
    gate.touch()
    rest = asking.stderr.read().decode()
    assert asking.wait(PATIENCE) == 1 and "being set up" not in rest
    assert "\nno such package" in rest and site.prompts_run(Session(site, "fix")) == []
    chat.sees("no such package")


def test_ask_ends_before_the_snapshot(site, git, held_snapshots):
    session = site.start().session(id="fix", worktree=True)
    assert site.cli("ask", "-s", "fix", "sh echo new > held").stdout == "done\n"
    assert held_snapshots.wait() and session.get()["changes"]["files"] == 0
    held_snapshots.release()
    session.until(lambda snapshot: snapshot["changes"]["files"] == 1)


@pytest.mark.slow
def test_ls_and_show_have_the_branch_the_changes_and_the_turns_numbers(site, git):
    site.start().session(id="plain").ask("hi")
    assert "BRANCH" not in site.cli("ls").stdout
    session = site.session(id="fix", worktree=True)
    for prompt in ("one", "sh seq 3 > file", "three"):
        session.ask(prompt)
    session.until(lambda snapshot: snapshot["changes"]["files"])
    heading, row, _ = site.cli("ls").stdout.splitlines()
    assert heading.split()[-4:] == ["TITLE", "BRANCH", "CHANGES", "STAGE"]
    assert row.endswith("longwatch/fix  1 file, +3 \N{MINUS SIGN}1  ready")

    def check_show():
        shown = site.cli("show", "fix", "--role", "assistant", "-n", "1", "--skip", "1").stdout
        assert f"branch longwatch/fix from main · {site.work} · 1 file, +3" in shown
        assert "\ndone\n[turn 2" in shown and shown.count("[turn") == 1
        turns = json.loads(site.cli("show", "fix", "--json").stdout)["turns"]
        assert [turn.get("number") for turn in turns] == [None, 1, None, 2, None, 3]

    check_show()
    site.shut_down()
    check_show()

    conversation = session.directory / "conversation.jsonl"
    conversation.write_bytes(conversation.read_bytes().replace(b'"text":"one"', b'"text":?one"'))
    shown = site.cli("show", "fix", "-n", "1").stdout
    assert "You said: three" in shown and "[turn" not in shown


def test_ls_fits_a_narrow_terminal(site, git, monkeypatch, capsys):
    site.start().session(id="plain").ask("Why does the build fail?")
    session = site.session(id="4f20a9c3be71", worktree=True)
    session.ask("sh seq 40 >> file")
    session.until(lambda snapshot: snapshot["changes"]["files"])

    def listed(columns):
        for module in ("summary_text", "terminal"):
            monkeypatch.setattr(
                f"longwatch.supervisor.cli.output.{module}.terminal_columns", lambda: columns
            )
        summary_text.print_sessions(site.get("/sessions")["sessions"])
        return capsys.readouterr().out.splitlines()

    heading, fix, plain = listed(80)
    assert heading.split() == ["ID", "STAGE", "WHERE", "CHANGES", "ACTIVE", "TITLE"]
    assert "longwatch/4f20a9c3be71  +40 \N{MINUS SIGN}0   just now  sh seq 40" in fix
    assert str(site.work)[-20:] in plain and "Why does the" in plain
    assert "+40 \N{MINUS SIGN}0" in listed(58)[1]
    heading, fix, _ = listed(130)
    assert "WHERE BRANCH CHANGES" in " ".join(heading.split()) and str(site.work)[-20:] in fix


def test_an_archived_session_is_listed_on_request_and_still_found(site, git):
    site.start().session(id="finished", worktree=True).post("archive")
    assert "every session is archived" in site.cli("ls").stderr
    assert site.cli("ls", "--archived").stdout.split("\n")[1].split()[:2] == [
        "finished",
        "archived",
    ]
    assert "session finished · archived" in site.cli("show", "fini").stdout
    assert site.cli("ask", "-s", "finished", "sh cat file").stdout == "original\n"
    assert "no such sessions" in site.cli("ls", "--archived").stderr


def test_each_run_of_a_schedule_starts_from_its_base_as_that_is_then(site, git):
    git("branch", "stable")
    add = ("schedule", "add", "nightly", "--every", "1d")
    assert "'mian'" in site.start().cli(*add, "--base", "mian", "hi", ok=False).stderr
    assert "git repository" in site.cli(*add, "--worktree", "hi", cwd=site.home, ok=False).stderr
    site.session(id="plain")
    assert "no worktree" in site.cli(*add, "-s", "plain", "--worktree", "hi", ok=False).stderr
    site.cli(*add, "--base", "stable", "sh git log -1 --format=%s")
    assert "base: stable" in " ".join(site.cli("schedule", "ls", "nightly").stdout.split())
    git("commit", "-qm", "newer", "--allow-empty"), git("branch", "-f", "stable")
    run = Session(site, site.post("/schedules/nightly/run")["session"])
    (answer,) = eventually(lambda: run.turns("assistant"))
    assert (answer["text"].strip(), run.get()["base"]) == ("newer", "stable")
