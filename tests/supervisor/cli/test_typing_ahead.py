"""Only keys that are pressed while a request is on the screen decide it."""

import sys

import pytest

from tests.support.site import Session, eventually, trace
from tests.support.terminal import CTRL_D, Terminal, last_line_becomes

DRAFT = "no need to touch the docs"
# It asks to run each word of the prompt, all at once, as soon as the file `go` exists.
ASKER = """
import json, os, sys, time
def emit(**line): print(json.dumps(line), flush=True)
for line in map(json.loads, sys.stdin):
    if line["type"] == "control_request":
        emit(type="control_response",
             response={"subtype": "success", "request_id": line["request_id"]})
    elif line["type"] == "user":
        content = line["message"]["content"]
        words = (content if isinstance(content, str) else content[-1]["text"]).split()
        emit(type="command_lifecycle", command_uuid=line["uuid"], state="started")
        emit(type="system", subtype="init", session_id="conversation")
        while not os.path.exists("go"):
            time.sleep(0.005)
        for word in words:
            request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": word}}
            emit(type="control_request", request_id=word, request=request)
    else:
        emit(**line)  # claude echoes the answers that it accepts.
        if words.pop() and not words:
            emit(type="assistant", message={"content": [{"type": "text", "text": "all decided"}]})
            emit(type="result", is_error=False, terminal_reason="completed")
"""


@pytest.fixture
def session(site):
    (site.root / "asker.py").write_text(ASKER)
    command = [sys.executable, "-IS", str(site.root / "asker.py")]
    return site.provider("asker", type="claude", command=command).start().session("asker", id="s")


def let_it_ask(session):
    (session.site.work / "go").touch()


def decisions(session):
    session.until(lambda snapshot: snapshot["state"] == "idle")
    (answer,) = session.turns("assistant")
    return [(e["decision"], e.get("text", "")) for e in trace(answer, "approval_decision")]


def test_a_draft_is_put_aside_and_comes_back(site, session):
    chat = Terminal(site, "chat", "s").sees(">").type("first\r").sees("working")
    chat.type(DRAFT + "\x1b[D" * 4).sees(DRAFT)
    let_it_ask(session)
    assert DRAFT not in chat.sees("Allow?").sees("put aside").screen
    chat.type("\r").type("yes, but\r").sees("nothing was decided").type("y\r").sees("all decided")
    assert decisions(session) == [("allow", "")]
    chat.type("old ")
    last_line_becomes(chat, "> no need to touch the old docs")


def test_a_request_does_not_land_in_the_middle_of_a_sentence(site, session):
    chat = (
        Terminal(site, "chat", "s").sees(">").type("first\r").sees("working").type("hm").sees("hm")
    )
    let_it_ask(session)
    typed = []

    def types_on():
        typed.append(chat.type("m"))
        return "when you pause" in chat.screen

    eventually(types_on)
    chat.type(f" {DRAFT}\r").sees("Allow?").type(CTRL_D)
    chat.sees(f"This draft was not sent: hm{'m' * len(typed)} {DRAFT}")
    snapshot = session.get()
    assert chat.exit_status() == 0 and snapshot["approvals"] and not snapshot["queue"]


@pytest.mark.parametrize("command", ["chat", "ask"])
def test_keys_for_one_request_do_not_decide_the_next(site, session, command):
    let_it_ask(session)
    if command == "chat":
        session.send("first second")
        terminal = Terminal(site, "chat", "s")
    else:
        terminal = Terminal(site, "ask", "-s", "s", "first second")
    assert "    second" not in terminal.sees("    first").sees("Allow?").screen
    terminal.type("y\ry\r").sees("    second")
    eventually(lambda: "Allow?" in terminal.screen.rpartition("    second")[2])
    terminal.type("n not this one\r").sees("all decided")
    assert decisions(session) == [("allow", ""), ("deny", "not this one")]
    if command == "chat":
        last_line_becomes(terminal, "> y")
    else:
        assert "was discarded" in terminal.screen


def test_half_an_answer_goes_with_the_request_that_someone_else_decides(site, session):
    let_it_ask(session)
    session.send("first second")
    chat = Terminal(site, "chat", "s").sees("Allow?").type("y").sees("reason: y")
    session.decide(session.approval(), "deny")
    chat.sees("Not used: y").sees("    second").sees("Allow?").type("\r").type("n\r")
    assert decisions(session) == [("deny", ""), ("deny", "")]


def test_what_was_typed_while_ask_waited_decides_nothing(site, session):
    asking = Terminal(site, "ask", "-s", "s", "first")
    session.until(lambda snapshot: snapshot["state"] == "running")
    asking.type("y\rno need").sees("no need")
    let_it_ask(session)
    asking.sees("was discarded").sees("Allow?").type("\r").sees("Allow?", 2)
    asking.child.send(b"n caf\xe9\r")
    assert asking.exit_status() == 0 and decisions(session) == [("deny", "caf\ufffd")]


def test_a_replay_asks_what_the_first_sending_left_waiting(site, session):
    let_it_ask(session)
    session.send("first", id="job"), session.approval()
    asking = Terminal(site, "ask", "-s", "s", "--id", "job", "first").sees("this is a replay")
    assert asking.sees("Allow?").type("y\r").sees("all decided").exit_status() == 0


def test_a_terminal_that_cannot_redraw_is_still_asked(site, session):
    let_it_ask(session)
    chat = Terminal(site, "chat", "s", TERM="dumb").sees(">").type("first\r")
    chat.sees("Allow?").type("y\r").sees("all decided")
    assert decisions(session) == [("allow", "")]


def test_a_chat_whose_only_message_was_refused_leaves_no_session(site):
    site.configure(limits={"message_size": "1 KiB"}).start()
    chat = Terminal(site, "chat", "new").sees(">").type("x" * 1100 + "\r").sees("over the limit")
    assert Session(site, "new").turns() == []
    eventually(lambda: chat.screen.endswith(">"))
    assert chat.type(CTRL_D).sees("was not kept").exit_status() == 0
    assert site.get("/sessions")["sessions"] == []
