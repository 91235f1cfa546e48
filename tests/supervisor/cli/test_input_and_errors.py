"""Input is used or warned of, and an error gives its true cause in the form that was asked for."""

import json
import os
import pty
import signal
import subprocess

import pytest

from tests.support.site import LONGWATCH, Session, eventually
from tests.support.terminal import Terminal

UNREAD = "stdin was not read"


def ids(site):
    return [session["id"] for session in site.get("/sessions")["sessions"]]


@pytest.mark.slow
def test_stdin_that_is_not_read_is_warned_of_and_left_alone(site):
    site.start().session(id="s")

    def warning(stdin, *more):
        process = site.spawn("ask", "-s", "s", "--detach", "Review this", *more, stdin=stdin)
        _, errors = process.communicate()
        assert process.returncode == 0, errors
        return errors.decode()

    reading, writing = os.pipe()
    with open(reading, "rb", 0) as pipe, open(writing, "wb", 0) as writer:
        assert UNREAD in warning(pipe)  # The writer is slow, and has written nothing yet.
        writer.write(b"a diff\n")
        writer.close()
        assert "add - as an argument" in warning(pipe) and pipe.read() == b"a diff\n"
        assert warning(pipe) == ""
    (site.work / "diff").write_text("a diff\n")
    with (site.work / "diff").open("rb", 0) as file:
        assert UNREAD in warning(file) and file.tell() == 0
        assert warning(file, "--attach", "diff") == ""
    terminal = pty.openpty()
    assert warning(terminal[1]) == warning(subprocess.DEVNULL) == ""
    for descriptor in terminal:
        os.close(descriptor)
    assert "which was empty" in warning(subprocess.DEVNULL, "-")
    assert UNREAD in site.cli("title", "s", input=b"A title\n").stderr


@pytest.mark.slow
def test_a_byte_that_is_not_utf8_is_replaced_and_said(site):
    site.start().session(id="s")
    for result in (
        site.cli("ask", "-s", "s", "-", input=b"caf\xe9 au lait"),
        site.cli("ask", "-s", "s", "caf\udce9 au lait"),
        site.cli("title", "s", "caf\udce9 au lait"),
    ):
        assert result.stdout.endswith("caf\ufffd au lait\n") and "were replaced" in result.stderr
    assert site.cli("ask", "-s", "s", "-", input="é\ufffd".encode()).stderr == ""
    site.shut_down()
    found = site.cli("search", "caf\udce9", "--source", "cli")
    assert "au lait" in found.stdout and "were replaced" in found.stderr


def test_options_that_have_no_effect_or_a_lasting_one_are_said(site):
    site.provider("other", **site.settings["providers"]["quick"]).start().session(id="s")
    for arguments, said in [
        (["ask", "-s", "s", "--id", "", "--cwd", "", "hi"], "--id is empty"),
        (["ask", "-s", "s", "--provider", "other", "hi"], "now talks to other"),
        (["usage", "--json", "--csv"], "--csv is ignored"),
    ]:
        assert said in site.cli(*arguments).stderr
    both = site.cli("stop", "s", "--all", "--message", "m", ok=False)
    assert "--all is ignored" in both.stderr


def test_chat_replaces_a_bad_byte_and_drops_no_text(site):
    session = site.start().session(id="s")
    chat = Terminal(site, "chat", "s").sees(">").type("/reset the database\r").sees("takes no text")
    chat.type(b"caf\xe9 au lait\r").sees("were replaced").sees("You said")
    session.until(lambda snapshot: snapshot["state"] == "idle")
    assert [turn["text"] for turn in session.turns("user")] == ["caf\ufffd au lait"]
    assert session.turns("system") == []


@pytest.mark.slow
def test_with_json_every_error_is_one_json_document(site):
    def failure(*arguments):
        result = site.cli(*arguments, "--json", ok=False)
        assert "Error: " in result.stderr
        return json.loads(result.stdout)

    assert "no daemon is running" in failure("status")["error"]
    assert failure("show", "nobody") == {"error": "there is no session nobody", "code": "not_found"}
    assert failure("--config", "missing.toml", "ls")["code"] == "bad_config"
    for arguments in ("ask", "ls --limit 0", "ask -a nothing x", "nonsense", "--nonsense ls"):
        assert failure(*arguments.split())["code"] == "usage"
    site.start()
    assert failure("ask", "--provider", "gpt", "hi")["code"] == "bad_request"
    turn = failure("ask", "die 1")
    assert turn["status"] in ("failed", "interrupted") and "out of cheese" in turn["error"]

    asking = site.spawn("ask", "-s", "s", "--json", "gate /never")
    eventually(lambda: "s" in ids(site))
    Session(site, "s").until_text("before")
    asking.send_signal(signal.SIGINT)
    assert json.loads(asking.communicate()[0])["code"] == "interrupted" and asking.returncode == 130


def test_a_usage_error_quotes_no_escape_sequence(site):
    refusal = site.cli("ls", "\x1b]0;owned\x07", ok=False).stderr
    assert "owned" in refusal and "\x1b" not in refusal and "\x07" not in refusal


@pytest.mark.slow
def test_a_refused_first_message_leaves_no_session_and_removes_no_other(site):
    site.configure(
        limits={"message_size": "1 KiB", "upload_size": "1 KiB"},
        pool={"max_agents": 1, "max_waiting": 1},
    ).start()
    site.session(id="empty")
    (site.work / "big").write_bytes(bytes(2000))
    for arguments, cause in [
        (["-s", "new", "x" * 2000], "over the limit"),
        (["-s", "new", "-a", "big", "hi"], "over the limit"),
        (["--id", "x" * 300, "hi"], "length <= 200"),
        (["-s", "empty", "x" * 2000], "over the limit"),
    ]:
        assert cause in site.cli("ask", *arguments, ok=False).stderr
    assert ids(site) == ["empty"]

    busy, waiting = site.session(id="busy"), site.session(id="waiting")
    busy.send("gate /never"), busy.until_text("before")
    waiting.send("hi"), waiting.until(lambda snapshot: snapshot["place"])
    assert "max_waiting" in site.cli("ask", "-s", "new", "hi", ok=False).stderr
    assert ids(site) == ["busy", "empty", "waiting"]


def test_a_session_that_another_client_has_used_outlives_its_makers_refusal(site):
    site.configure(limits={"message_size": "1 KiB"}).start()
    os.mkfifo(site.work / "slow")  # It holds `ask` between making the session and sending.
    asking = site.spawn("ask", "-s", "shared", "-a", "slow", "x" * 2000)
    eventually(lambda: ids(site))
    Session(site, "shared").ask("mine")
    (site.work / "slow").write_text("at last")
    assert b"over the limit" in asking.communicate()[1] and asking.returncode == 1
    assert len(Session(site, "shared").turns()) == 2


@pytest.mark.slow
def test_a_current_directory_that_was_deleted_or_has_an_odd_name(site):
    def from_nowhere(*arguments, ok=True):
        script = f'mkdir gone && cd gone && rmdir ../gone && exec {LONGWATCH} "$@"'
        script = f"PATH={os.defpath}; {script}"
        return site.cli("-c", script, "sh", *arguments, command=["/bin/sh"], ok=ok)

    assert from_nowhere("ask", "-s", "s", "--cwd", site.work, "hi").stdout == "You said: hi\n"
    assert from_nowhere("ask", "-s", "s", "again").stdout == "You said: again\n"
    for arguments in ("ask hi", "adopt abc", "--config config.toml ls"):
        refusal = from_nowhere(*arguments.split(), ok=False).stderr
        assert "the current directory has been deleted" in refusal
    assert (
        "has a name that is not UTF-8" in site.cli("ask", "--cwd", "\udce9", "x", ok=False).stderr
    )
    assert ids(site) == ["s"]


def test_a_message_id_runs_once_and_a_replay_says_that_it_is_one(site):
    site.provider("other", **site.settings["providers"]["quick"]).start()
    racing = [site.spawn("ask", "--id", "job7", "X") for _ in range(3)]
    outputs = [process.communicate() for process in racing]
    assert [answer for answer, _ in outputs] == [b"You said: X\n"] * 3
    assert sorted(b"this is a replay" in notes for _, notes in outputs) == [False, True, True]
    assert not any(b"another text" in notes for _, notes in outputs)

    (session,) = (Session(site, name) for name in ids(site))
    (site.work / "file").touch()
    other = site.cli("ask", "--id", "job7", "--provider", "other", "-a", "file", "Y", ok=False)
    assert other.stdout == "You said: X\n" and "first sent with another text" in other.stderr
    for more in (["--detach"], ["-s", session.id]):
        replay = json.loads(site.cli("ask", "--id", "job7", "--json", "Y", *more, ok=False).stdout)
        assert replay["replayed"] and replay["text_differs"] and replay["session"] == session.id
    assert replay["status"] == "failed"
    assert site.prompts_run(session) == ["X"] and session.get()["agent"] == "quick"
    assert not list(session.directory.glob("uploads/*"))

    first, again = (site.cli("ask", "--id", "job8", "die 1", ok=False).stderr for _ in range(2))
    assert "out of cheese" in again and "replay" in again and "replay" not in first
    assert len(ids(site)) == 2
