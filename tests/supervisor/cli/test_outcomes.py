"""A failure does not look like success in a listing."""

import json

import pytest

from tests.support.terminal import Terminal


@pytest.mark.slow
@pytest.mark.parametrize("daemon", [True, False])
def test_ls_shows_how_each_last_turn_ended_and_where(site, daemon):
    (site.work / "doomed").mkdir(), (site.root / "app").mkdir()
    site.configure(projects={"app": {"cwd": "app"}}).start()
    site.session(id="fine", project="app", cwd=None).ask("hi")
    site.session(id="died").ask("die 1")
    mended = site.session(id="mended")
    mended.ask("die 1"), mended.ask("hi")
    homeless = site.session(id="homeless", cwd=str(site.work / "doomed"))
    (site.work / "doomed").rmdir()
    homeless.ask("hi")
    site.session(id="unused")
    if daemon:
        status = site.cli("status").stdout
        assert "failed:   2 recent sessions" in status and "queued:   0 messages" in status
    else:
        site.shut_down()

    rows = {line.split()[0]: line for line in site.cli("ls").stdout.splitlines()[1:]}
    assert rows["fine"].split()[:5] == ["fine", "idle", "quick", "answered", "app"]
    assert rows["homeless"].split()[3:5] == ["failed", str(site.work / "doomed")]
    assert "die 1" in rows["died"] and "out of cheese" in rows["died"]
    assert "answered" in rows["mended"] and "cheese" not in rows["mended"]
    failed = json.loads(site.cli("ls", "--failed", "--json").stdout)
    assert sorted(session["id"] for session in failed) == ["died", "homeless"]
    assert "no such sessions" in site.cli("ls", "--failed", "-p", "app").stderr
    shown = site.cli("show", "died", "-n", "0").stdout
    assert "last turn" in shown and "out of cheese" in shown


def test_a_terminal_has_room_for_the_title_and_the_error(site):
    deep = site.home / ("long" * 10) / "app"
    deep.mkdir(parents=True)
    site.start().session("claude", cwd=str(deep)).ask("say what a title can hold")
    site.session(id="died", cwd=str(site.home)).ask("die 1")
    listing = Terminal(site, "ls").sees("out of cheese").sees("say what a title")
    assert "longlong/app" in listing.screen and " ~ " in listing.screen
