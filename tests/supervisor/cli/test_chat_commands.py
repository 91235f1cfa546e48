"""The commands and keys of `longwatch chat`."""

import threading

import pytest

from longwatch.supervisor.cli.chat.slash_commands import Completer
from longwatch.supervisor.cli.connection import Client
from tests.support.site import Session, eventually, trace
from tests.support.terminal import UP, Terminal, last_line_becomes

ESC, CLEAR_LINE = "\x1b", "\x05\x15"


@pytest.mark.slow
def test_tab_completes_and_the_status_line_follows_the_settings(site):
    site.settings["providers"] = {"quick": site.settings["providers"]["quick"]}
    site.scripted_acp().start().get("/providers")
    chat = Terminal(site, "chat", "s", "--provider", "acp", "--permission-mode", "auto")
    chat.sees("acp · default model · auto mode").type("/pl\tof\t")
    last_line_becomes(chat, "> /plan off")
    chat.type(CLEAR_LINE + "/plan\r").sees("Plan mode is on").sees("default model · plan mode")
    chat.type("/mo\t\t").sees("large  reset  small").type("l\t\r").sees("acp · large · plan mode")

    chat.type("/model huge\r").sees("the choices are small, large").sees("Up key").type(UP)
    last_line_becomes(chat, "> /model huge")
    chat.type(CLEAR_LINE + "/agent q\t\r").sees("quick · default model")
    chat.type("//help\r").sees("You said:")
    assert Session(site, "s").turns("user")[-1]["text"] == "/help"


def test_an_agents_commands_are_completed_once_they_are_known(monkeypatch):
    commands = [{"id": name} for name in ("memory", "help")]
    has_answered = threading.Event()

    def providers(_, path):
        assert path == "/v1/hosts/box/providers"  # The session's own host knows its agents.
        has_answered.wait()
        return {"providers": [{"name": "g", "commands": commands}]}

    monkeypatch.setattr(Client, "get", providers)
    completer = Completer(Client(None), lambda: {"id": "box:s", "provider": "acp/g"})
    completer.prepare()
    assert completer.candidates("/m") == ["/model"] and completer.is_incomplete
    has_answered.set()
    eventually(lambda: not completer.is_incomplete)
    assert completer.candidates("/m") == ["/memory", "/model"]
    assert completer.candidates("//") == ["//help"]


@pytest.mark.slow
def test_only_a_lone_escape_stops_the_turn(site):
    session = site.scripted_acp().start().session("acp", id="s")
    chat = Terminal(site, "chat", "s").sees(">").type("gate go\r").sees("before")
    # An arrow, Alt-b, and Alt-z, to which nothing is bound.
    chat.type(f"draft{ESC}[D{ESC}b{ESC}z{CLEAR_LINE}/steer go left\r")
    chat.sees("acp cannot be steered").sees("Enter queues it")
    last_line_becomes(chat, "> go left")
    (site.work / "go").touch()
    assert session.until(lambda snapshot: snapshot["state"] == "idle")["last_status"] == "answered"

    session.send("ask")
    chat.sees("Allow?").type("y" + ESC).sees("interrupted: stopped by")
    last_line_becomes(chat, "> go left")
    assert trace(session.turns()[-1], "approval_decision") == []

    session.send("gate never")
    chat.sees("before", 2).type(ESC).sees("interrupted: stopped by", 2).type("!")
    last_line_becomes(chat, "> go left!")


@pytest.mark.slow
def test_the_work_is_shown_and_landed_without_asking_the_model(site, git):
    session = site.start().session(id="s", worktree=True)
    session.ask("sh echo changed >file")
    chat = Terminal(site, "chat", "s").sees("/help").type("/diff\r").sees("+changed")
    chat.type("/land Change it\r")
    eventually(lambda: chat.screen and git("log", "-1", "--format=%s") == "Change it\n")
    assert len(site.prompts_run(session)) == 1
