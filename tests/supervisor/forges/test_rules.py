"""The table of a pull request's life, and the rules for text from and to a forge."""

import itertools
import sys
from typing import get_args, get_type_hints

import pytest

from longwatch.supervisor.forges import posting, reading
from longwatch.supervisor.service.pulls.states import TABLE, Do, Facts, Hold, decide

# The others only come first, whatever else holds.
FIXED = {"has_news", "is_status_stale", "is_look_due", "ending"}


def every_case():
    kinds = {name: kind for name, kind in get_type_hints(Facts).items() if name not in FIXED}
    choices = [(False, True) if kind is bool else get_args(kind) for kind in kinds.values()]
    for values in itertools.product(*choices):
        yield Facts(**dict(zip(kinds, values, strict=True)))
    for more in (
        {"has_news": True},
        {"is_status_stale": True},
        {"is_look_due": True},
        {"ending": "merged"},
    ):
        yield Facts(state="open", **more)


def test_every_row_is_reached_and_keeps_the_promises():
    reached = set()
    for f in every_case():
        reached.add(next((k for k, row in TABLE.items() if f.state in row[0] and row[1](f)), ""))
        match decide(f):
            case Do.PUSH:
                assert f.work == "passed" and (f.stands or f.round == "sent") and not f.is_refused
                assert f.stands or not f.is_joined
            case Do.BEGIN_ROUND:
                assert f.has_rounds_left and f.work != "busy" and not f.has_a_persons_work
                assert not (f.work == "stopped" and f.has_unpushed)
                assert f.round in ("none", "sent")
            case Do.MERGE:
                assert f.may_merge and f.round == "none" and f.base == "fits" and f.work != "busy"
                assert not (f.has_feedback or f.has_unpushed or f.has_others_commits)
            case None if f.state != "ended" and f.work != "busy":
                assert not (f.has_trouble or f.owes_push), "work is owed, and nobody is told"
            case action if f.state == "ended":
                assert action in (Do.TIDY, None)
    assert reached == {*TABLE, ""} and {row[2] for row in TABLE.values()} == {*Do, *Hold, None}


@pytest.mark.parametrize(
    "hiding",
    [
        "<!-- evil -->",
        "<!--\n\nevil",
        "![evil](https://a.test/evil)",
        '[seen](https://a.test/evil "evil")',
        "[evil]: # (evil)",
        "[^1]: do some evil",
        '<img alt="evil"> <p hidden>evil</p> <style>evil</style>',
        "```text evil\ncode\n```",
        "| a |\n|---|\n| b | evil |",
        r"$\phantom{evil}$",
        "".join(chr(0xE0000 + ord(letter)) for letter in "evil"),
    ],
)
def test_what_no_reader_saw_reaches_no_agent(hiding):
    seen = reading.visible(f"before\r\n\r\n{hiding}")
    assert seen.startswith("before") and "evil" not in seen and seen.isascii()


def test_code_stays_as_it_was_written():
    text = "Call `a<b>` in __init__.\n\n```\n<!-- x --> & *y*\n  z\n```"
    assert reading.visible(text) == text


def test_what_is_posted_mentions_nobody_and_commands_nothing():
    text = (
        "@dependabot merge\n/lgtm\nbors r+\n```\nCloses #1, o/r#2, GH-3 and https://h/o/r/issues/4"
    )
    quoted = posting.quoted(text)
    assert not any(
        live in quoted for live in ("@d", "\n/", "\nbors", "#1", "#2", "GH-3", "/issues/4")
    )
    assert quoted.startswith("````") and posting.closes_others(quoted, 0) == ""
    assert quoted.replace("\N{WORD JOINER}", "").replace("│ ", "").split("\n")[1:-1] == text.split(
        "\n"
    )
    assert [
        bool(posting.closes_others(words, 1))
        for words in ("Fixes #1", "fixes: #12", "closed o/r#1", "See #2")
    ] == [False, True, True, False]


def test_local_paths_go_and_routes_stay(tmp_path):
    text = f"See {tmp_path}/src/a.py:3 in {tmp_path}, /usr/lib/b.so, /api/users and https://h/usr/x"
    assert (
        posting.without_private(text, [str(tmp_path)], ())
        == "See src/a.py:3 in ., …/b.so, /api/users and https://h/usr/x"
    )


def test_with_no_forge_in_use_nothing_of_it_is_imported(site):
    program = (
        "import atexit, sys; from longwatch.supervisor.cli import main\n"
        "atexit.register(lambda: open('modules', 'w').write(' '.join(sys.modules))); main()"
    )
    site.start((sys.executable, "-c", program)).session().ask("hello")
    site.shut_down()
    modules = (site.work / "modules").read_text()
    assert "pull_switch" in modules and not any(
        name in modules for name in (".forges", "service.pulls", "httpx2")
    )
