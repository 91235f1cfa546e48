"""A child has its parent's settings and files, and can land on its parent's branch."""

import json

import pexpect
import pytest

from tests.supervisor.merge_queue.queue_kit import at_stage, files
from tests.supervisor.teams.team_kit import reviewer
from tests.support.needs import need_bubblewrap
from tests.support.site import LONGWATCH, PATIENCE, Session, Site

ALLOW = {"approvals": "allow"}


@pytest.fixture(params=["open", "walled"])
def site(request, model):
    """Each test runs with walls and without."""
    if request.param == "walled":
        need_bubblewrap()
    site = Site(f"http://127.0.0.1:{model.server_port}", confines=request.param == "walled")
    (site.bin / "longwatch").symlink_to(LONGWATCH)
    yield site
    site.close()


def test_a_child_begins_from_its_parents_files_and_its_work_reaches_main_with_them(site, git):
    settings = ALLOW | {"model": "small", "deny_commands": ["curl *"]}
    parent = site.start().session(id="top", worktree=True, settings=settings)
    steps = (
        "echo parent >file; echo new >untracked",
        "longwatch ask -s kid --land 'sh cat file untracked >seen; echo child >>file'",
        "git log --oneline",
    )
    message = parent.send("Improve it\nsh " + "; ".join(steps), land=True)
    assert parent.answer(message)["text"].count("first") == 1
    at_stage(site, "top", "landed")
    assert files(git) == [".gitignore", "file", "seen", "untracked"]
    assert (git("show", "main:seen"), git("show", "main:file")) == (
        "parent\nnew\n",
        "parent\nchild\n",
    )
    assert git("log", "--format=%s", "main") == "Improve it\nfirst\n"
    child = site.get("/sessions/kid")
    assert child["settings"].items() >= settings.items() and child["confined"] == site.confines


def test_a_child_of_another_provider_has_what_is_not_about_one_cli(site, git):
    reviewer(site, "echo done", name="other").start()
    parent = site.session(id="top", settings=ALLOW | {"model": "small"})
    said = parent.ask("sh touch new; longwatch ask -s kid --worktree --provider other hi")["text"]
    assert (site.state / "worktrees/kid/new").exists() and "does not have" not in said
    settings = site.get("/sessions/kid")["settings"]
    assert (settings["approvals"], settings["model"]) == ("allow", None)


def test_a_family_is_listed_counted_and_stopped_together(site, git):
    site.start().session(id="stranger").ask("hello")
    below = "longwatch ask -s grandchild --detach sh sleep 600; sleep 600"
    site.session(id="top", settings=ALLOW).ask(f"sh longwatch ask -s kid --detach 'sh {below}'")
    site.session(id="top2")
    Session(site, "kid").until(lambda _: site.http.get("/sessions/grandchild").is_success)
    Session(site, "grandchild").until(lambda found: found["state"] == "running")
    listed = json.loads(site.cli("ls", "--family", "top", "--json").stdout)
    assert {each["id"] for each in listed} == {"top", "kid", "grandchild"}
    assert (
        "go on: grandchild, kid; `longwatch stop top --children`"
        in site.cli("stop", "top", "--all").stderr
    )

    terminal = pexpect.spawn(LONGWATCH, ["stop", "top", "--all"], env=site.env, timeout=PATIENCE)
    terminal.expect("It started grandchild, kid. End that work too")
    terminal.sendline("y")
    terminal.expect("stopped the sessions that it started: kid, grandchild")
    terminal.close()
    for name in ("kid", "grandchild"):
        assert Session(site, name).finished()["last_status"] == "interrupted"
    rows = json.loads(site.cli("usage", "--family", "top", "--json").stdout)
    assert {row["key"] for row in rows} == {"top", "kid", "grandchild"}
    site.shut_down()
    assert json.loads(site.cli("usage", "--family", "top", "--json").stdout) == rows
    assert len(json.loads(site.cli("ls", "--family", "kid", "--json").stdout)) == 2
