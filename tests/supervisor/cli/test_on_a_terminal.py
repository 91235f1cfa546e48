import json
import re

import psutil
import pytest

from longwatch.supervisor.cli.output.markdown import Blocks, render
from tests.support.needs import chiefly
from tests.support.site import CLAUDE, CODEX, Session, eventually
from tests.support.terminal import CTRL_C, CTRL_D, UP, Terminal

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b1m\rgone"


@pytest.mark.slow
@chiefly("claude")
def test_a_chat_from_start_to_end(site, cli):
    chat = Terminal(site, "chat", "talk", "--provider", cli).sees("/help").sees(">")
    chat.type("say Some **bold** and List<int>\r").sees("Some bold and List<int>").sees(
        "110 tokens"
    )
    assert b"\x1b[1mbold" in chat.raw
    chat.type(UP + "\r").sees("Some bold and List<int>", 2).sees("110 tokens", 2)

    chat.type("run touch made.txt\r").sees("needs approval").sees("Allow?")
    chat.type("yes I was typing something else\r").type("y\r").sees("allowed by").sees("220 tokens")
    assert (site.work / "made.txt").exists() and chat.screen.count("• ") == 1

    chat.type("count 1000 30\r").sees("1 2 3").type(CTRL_C).sees("interrupted: stopped by")
    chat.type("count 80 30\r").sees("1 2 3", 2).type(CTRL_D).sees("The turn goes on")
    assert chat.exit_status() == 0
    back = Terminal(site, "chat", "talk").sees("Some bold").sees("79 80").sees("110 tokens", 2)
    assert back.screen.count("79 80") == 1
    assert Session(site, "talk").until(lambda snapshot: snapshot["state"] == "idle")


@pytest.mark.slow
def test_chat_asks_questions_and_rides_through_a_crash(site):
    chat = Terminal(site.start(), "chat", "--provider", "claude").sees(">")
    chat.type("ask\r").sees("2. Blue: Use blue").sees("Your answer")
    site.crash_and_start()
    chat.type("2\r").sees('"Which colour?"="Blue"')


@pytest.mark.slow
def test_a_message_in_chat_starts_a_daemon_that_was_shut_down(site):
    chat = Terminal(site, "chat", "--provider", "claude").sees(">")
    site.cli("shutdown")
    chat.type("count 3\r").sees("started the daemon").sees("1 2 3")


@pytest.mark.slow
@chiefly("codex")
def test_ask_prompts_for_an_approval_and_ctrl_c_stops_the_turn(site, cli):
    asking = Terminal(site, "ask", "-s", "s", "--provider", cli, "run touch made.txt")
    asking.sees("Allow?").type("n not today\r").sees("denied by").sees("not today", 2)
    assert asking.exit_status() == 0 and not (site.work / "made.txt").exists()

    asking = Terminal(site, "ask", "-s", "s", "count 1000 30").sees("1 2 3").type(CTRL_C)
    assert asking.exit_status() == 130
    assert Session(site, "s").turns()[-1]["status"] == "interrupted"


def test_the_prompt_goes_away_when_someone_else_decides(site):
    asking = Terminal(site, "ask", "-s", "s", "--provider", "claude", "run touch x").sees("Allow?")
    site.cli("approve", "s")
    assert asking.exit_status() == 0


@pytest.mark.slow
def test_escape_sequences_from_an_agent_never_reach_the_terminal(site):
    session = site.start().session(id="s")
    session.ask(HOSTILE + " &#27;[2J [link](http://x/\x1b]8;;)")
    asking = site.session("claude", id="asking")
    content = "\u202e\rls" + HOSTILE
    asking.send("tool Write " + json.dumps({"file_path": f"{site.work}/x", "content": content}))
    asking.approval()
    commands = [
        "show s",
        "show s --json",
        "ls",
        "ls --json",
        "chat s",
        "tail asking",
        "show asking",
    ]
    for command in [*map(str.split, commands), ["ask", HOSTILE]]:
        terminal = Terminal(site, *command).sees("owned")
        for active in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\rgone", "\rls", "\u202e"):
            assert active.encode() not in terminal.raw, (command, active)


@pytest.mark.slow
def test_no_color(site):
    site.start().session(id="s").ask("**bold** `code`")
    styles = re.compile(rb"\x1b\[[0-9;]*[1-9][0-9;]*m")
    for command in (["show", "s"], ["ls"], ["chat", "s"]):
        assert styles.search(Terminal(site, *command).sees("code").raw)
        assert not styles.search(Terminal(site, *command, NO_COLOR="1").sees("code").raw)


def test_the_log_is_readable_on_a_terminal(site):
    daemon = Terminal(site, "serve").sees("ready").sees("state_dir=").type(CTRL_C)
    assert daemon.exit_status() == 0 and '{"' not in daemon.screen


@pytest.mark.slow
def test_handoff_opens_the_clis_own_screen_with_one_writer_at_a_time(site, cli):
    # What a first run of each CLI would otherwise ask.
    accepted = {"customApiKeyResponses": {"approved": ["not-a-real-key"]}}
    trusted = {"projects": {str(site.work): {"hasTrustDialogAccepted": True}}}
    (site.home / ".claude.json").write_text(
        json.dumps({"hasCompletedOnboarding": True} | accepted | trusted)
    )
    with (site.home / ".codex/config.toml").open("a") as config:
        config.write(f'\n[projects."{site.work}"]\ntrust_level = "trusted"\n')
    session = site.start().session(cli)
    session.ask("say from longwatch")
    ours = session.get()["pid"]

    screen = Terminal(site, "handoff", session.id).sees("from longwatch", 2)
    assert psutil.Process(screen.child.pid).exe() in (CLAUDE, CODEX) and not psutil.pid_exists(ours)
    assert "is open in the CLI" in site.cli("handoff", session.id, ok=False).stderr
    waiting = session.send("recall")
    site.crash_and_start()
    screen.type("say from the screen").sees("say from the screen")
    eventually(lambda: screen.type("\r").screen.count("from the screen") >= 2)
    snapshot = session.get()
    assert (snapshot["state"], snapshot["pid"], snapshot["handed_off"]) == ("queued", None, True)

    transcripts = site.home.glob(
        ".claude/projects/*/*.jsonl" if cli == "claude" else ".codex/sessions/**/*.jsonl"
    )
    (transcript,) = transcripts
    eventually(lambda: '"text":"from the screen"' in transcript.read_text())
    screen.child.close(force=True)
    assert "assistant: from the screen" in session.answer(waiting)["text"]


def test_markdown_is_handed_on_block_by_block_however_it_is_cut():
    text = "# Title\n\n```py\na = 1\n\nb = 2\n```\n\nend"
    for size in (1, 5, 100):
        blocks = Blocks()
        found = [b for n in range(0, len(text), size) for b in blocks.feed(text[n : n + size])]
        assert found + blocks.finish() == ["# Title\n\n", "```py\na = 1\n\nb = 2\n```\n\n", "end"]
    blocks = Blocks()
    parts = blocks.feed("```\n" + "*x*\n" * 5000) + blocks.finish()
    assert len(parts) > 1 and sum(render(part).count("*x*") for part in parts) == 5000
