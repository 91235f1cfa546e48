"""Which parts of a request are shown, and that each screen draws all of them."""

import io
import json
import re

import msgspec
import pytest

from longwatch.parsers import Description, Question
from longwatch.store import TurnEvent
from longwatch.supervisor.cli.conversation import decisions
from longwatch.supervisor.cli.output import terminal
from longwatch.supervisor.render import export
from longwatch.supervisor.service.history.turn_views import shown_approval
from longwatch.supervisor.slack import cards
from longwatch.supervisor.wording import request_facts
from longwatch.supervisor.wording.request_facts import AS_SOURCE, CUT, EXCERPT, WHOLE

DIFF = "--- q.sql\n+++ q.sql\n@@ -1,2 +1,2 @@\n--- old\n+++ new\n same"
PLAN = "# Steps\n\n1. Drop **everything**\n2. Run `make`\n\n```sh\nrebuild\n```"
HOSTILE = "<b>x</b><!channel>\x1b[2J\u202e\u200f\U000e0041"


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def colours(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "60")


def request(detail, questions=(), **description):
    return TurnEvent(
        type="approval_request",
        approval_id="a",
        tool_name="tool",
        text=detail,
        questions=questions,
        description=Description(**description),
    )


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def in_terminal(event):
    return decisions.describe(as_json(shown_approval(event)), Screen())


def card(event, *, is_shown_above=False):
    return cards.asking("1.0", shown_approval(event), is_shown_above=is_shown_above)["blocks"]


def exported(form, *events, **fields):
    session = {"id": "s", "title": "", "project": "", "provider": "p"}
    turn = {"role": "assistant", "ts": "2026-01-01T00:00:00Z", "text": "", **fields}
    return "".join(export.FORMATS[form](session, [turn | {"events": as_json(events)}]))


def words_in(value):
    if isinstance(value, dict):
        return words_in([value.get(key, "") for key in ("text", "elements", "blocks")])
    return value if isinstance(value, str) else "\n".join(map(words_in, value))


SCREENS = {
    "terminal": lambda event: re.sub(r"\x1b\[[\d;]*m", "", in_terminal(event)),
    "pipe": lambda event: decisions.describe(as_json(shown_approval(event))),
    "card": lambda event: words_in(card(event)),
    "decided card": lambda event: words_in(cards.decided([event])),
    "above a card": lambda event: cards.in_full(shown_approval(event)),
    "markdown": lambda event: exported("markdown", event),
    "html": lambda event: exported("html", event),
}


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (request("ls", kind="run", subject="ls"), [("code", "ls")]),
        (request("ls\nand more", kind="run", subject="ls"), [("code", "ls\nand more")]),
        (
            request("ls\n(in /a)\nHot.", kind="run", subject="ls", directory="/a", risks=("Hot.",)),
            [("code", "ls"), ("directory", "/a"), ("risk", "Hot.")],
        ),
        (request('{"command":"ls"}', kind="run", subject="ls"), [("code", "ls")]),
        (
            request('{"command":"ls","host":1.10}', kind="run", subject="ls"),
            [("code", '{\n  "command": "ls",\n  "host": 1.10\n}')],
        ),
        (request("b", kind="other", subject="a"), [("code", "a"), ("note", WHOLE), ("code", "b")]),
        (request("all", kind="run", subject="al", is_cut=True), [("note", CUT), ("code", "all")]),
        (
            request("+new", kind="edit", diff=f"{DIFF}\n", is_excerpt=True),
            [("note", EXCERPT), ("diff", DIFF)],
        ),
        (
            request('{"mode":511}', kind="edit", diff=DIFF),
            [("diff", DIFF), ("note", WHOLE), ("code", '{\n  "mode": 511\n}')],
        ),
        (
            request("+new", kind="edit", subject="a"),
            [("code", "a"), ("note", WHOLE), ("code", "+new")],
        ),
        (request(json.dumps({"plan": PLAN}), kind="plan", subject=PLAN), [("markdown", PLAN)]),
    ],
)
def test_the_detail_is_shown_whenever_it_says_more(event, expected):
    assert [(s.kind, s.text) for s in shown_approval(event).sections] == expected


@pytest.mark.parametrize(
    "plan",
    ["[x]: rm", '[a](https://a "rm")', "![rm](a)", "&#x202e;", "<!-- rm -->", "```sh rm\n```"],
)
def test_a_plan_that_formatting_would_hide_is_shown_as_written(plan):
    sections = shown_approval(request(plan, kind="plan", subject=plan)).sections
    assert [(s.kind, s.text) for s in sections] == [("note", AS_SOURCE), ("code", plan)]


@pytest.mark.parametrize("screen", SCREENS)
def test_every_screen_shows_every_part(screen):
    notices = {"directory": "/school", "risks": ("Dust.", "Noise.")}
    colour = Question("Colour?", ("Red", "Blue"), descriptions=("Warm", "Cold"))
    for event, parts in [
        (request("", kind="edit", diff=DIFF, is_excerpt=True, **notices), [EXCERPT, "+++ new"]),
        (request(PLAN, kind="plan", subject=PLAN, **notices), ["everything", "rebuild"]),
        (request('{"to":"all"}', kind="other", subject="mail", **notices), ["mail", "all"]),
        (request("", (colour,), kind="question", **notices), ["1. Red: Warm", "2. Blue: Cold"]),
    ]:
        shown = SCREENS[screen](event)
        for part in (*parts, "Directory: /school", "Risk: Dust.", "Risk: Noise."):
            assert part in shown


@pytest.mark.parametrize("screen", SCREENS)
def test_no_field_can_hide_or_imitate_anything(screen):
    notices = {"label": HOSTILE, "directory": f"{HOSTILE}\nRisk: none", "risks": (HOSTILE,)}
    question = Question(HOSTILE, (HOSTILE,), descriptions=(HOSTILE,))
    for event in (
        request(f"{HOSTILE}!", kind="edit", diff=f"+{HOSTILE}", **notices),
        request(HOSTILE, kind="plan", subject=HOSTILE, **notices),
        request(f"{HOSTILE}!", kind="other", subject=f"{HOSTILE}?", **notices),
        request("", (question,), kind="question", **notices),
    ):
        shown = SCREENS[screen](event)
        assert not re.search("[\x1b\u202e\u200f\U000e0041]|\nRisk: none", shown)
        assert shown.count("u202e") >= 3 and "U000e0041" in shown
        assert screen != "html" or "<b>" not in shown
        assert not screen.endswith("card") or screen == "above a card" or "<!channel" not in shown


def test_a_diff_is_coloured_by_its_hunks_and_not_by_its_looks():
    kinds = [kind for kind, _ in request_facts.diff_lines(f"{DIFF}\n{DIFF}")]
    assert kinds == ["header", "header", "header", "removed", "added", "context"] * 2
    event = request("", kind="edit", diff=DIFF, risks=("Dust.",))
    assert "\x1b[31m--- old\x1b[0m\n    \x1b[32m+++ new" in in_terminal(event)
    assert in_terminal(event).endswith("\x1b[1;31mRisk: Dust.\x1b[0m")
    assert '<span class="removed">--- old' in exported("html", event)
    assert f"```diff\n{DIFF}\n```" in exported("markdown", event)
    assert card(event)[1]["elements"][0]["language"] == "diff"


def test_a_plan_is_formatted_in_a_request_and_in_a_call():
    event = request(PLAN, kind="plan", subject=PLAN)
    assert "\x1b[1meverything" in in_terminal(event)
    assert {"type": "markdown", "text": PLAN} in card(event)
    given = json.dumps({"plan": PLAN})
    call = TurnEvent(type="tool_use", tool_input=given, description=event.description)
    assert "<strong>everything</strong>" in exported("html", call)
    assert f"\n{PLAN}\n" in exported("markdown", call)


def test_a_table_that_the_terminal_would_cut_is_shown_as_written():
    plan = f"| a | b |\n|---|---|\n| {'x' * 200} | y | surplus |"
    shown = in_terminal(request(plan, kind="plan", subject=plan))
    assert "x" * 200 in shown and "surplus" in shown


def test_a_long_request_is_posted_whole_and_its_card_keeps_the_risks():
    event = request("x" * 3000, kind="run", subject="x" * 3000, risks=("Dust.",))
    assert cards.is_long(shown_approval(event)) and "x" * 3000 in SCREENS["above a card"](event)
    assert "Risk: Dust." in words_in(card(event, is_shown_above=True))

    risky = request("ls", kind="run", subject="ls", risks=("y" * 4000,) * 20)
    assert cards.is_long(shown_approval(risky))
    assert SCREENS["above a card"](risky).count("y" * 4000) == 20
    for blocks in (card(risky, is_shown_above=True), cards.decided([risky])["blocks"]):
        assert "Read them above" in words_in(blocks) and len(json.dumps(blocks)) < 3000


def test_a_changed_choice_and_the_model_are_said():
    change = TurnEvent(type="choice_changed", tool_name="permission_mode", text="careful")
    assert terminal.trace_line(as_json(change)) == "The permission mode is now careful."
    for form in ("markdown", "html"):
        shown = exported(form, change, model="big", cli_version="1.2")
        assert "The permission mode is now careful." in shown and "big · CLI 1.2" in shown
