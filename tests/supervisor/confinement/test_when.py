"""Which sessions are confined, and what happens where that cannot be done."""

import json

import pytest

from tests.supervisor.confinement.rig import ALLOW, sh
from tests.support.site import Site

IS_CONFINED = "env LONGWATCH_CONFINED"


def test_a_session_is_confined_when_nobody_decides_unless_someone_chose(site):
    site.provider("yolo", **site.settings["providers"]["quick"])
    site.provider("yolo", extra_args=["--dangerously-skip-permissions"])
    for name, confine in (("in", True), ("out", False)):
        (site.root / name).mkdir()
        site.configure(projects={name: {"cwd": str(site.root / name), "confine": confine}})
    site.start()
    cases = [
        ({}, {}, False),
        ({}, {"approvals": "deny"}, False),
        ({}, {"permission_mode": "acceptEdits"}, False),
        ({}, ALLOW | {"confine": False}, False),
        ({"project": "out", "cwd": None}, ALLOW, False),
        ({}, ALLOW, True),
        ({}, {"permission_mode": "bypassPermissions"}, True),
        ({}, {"confine": True}, True),
        ({"provider": "yolo"}, {}, True),
        ({"project": "in", "cwd": None}, {}, True),
    ]
    for place, settings, expected in cases:
        assert site.session(**place, settings=settings).get()["confined"] is expected, settings

    site.cli("ask", "-s", "one", "--approvals", "allow", "count 1")
    assert " · confined · " in site.cli("show", "one").stdout
    assert "CONFINED" in site.cli("ls").stdout
    # Its files may now hold a hook, which would run before anybody is asked.
    assert site.cli("ask", "-s", "one", "--approvals", "ask", IS_CONFINED).stdout == "1\n"
    assert site.cli("ask", "-s", "one", "--no-confine", IS_CONFINED).stdout == "unset\n"
    assert " · not confined · " in site.cli("show", "one").stdout
    site.cli("fsck")


@pytest.mark.parametrize(
    ("bwrap", "remedy"),
    [(None, "install bubblewrap"), ("echo setting up uid map: denied >&2; exit 1", "Requirements")],
)
def test_where_it_cannot_work_the_session_is_refused_with_the_way_out(model, bwrap, remedy):
    site = Site(f"http://127.0.0.1:{model.server_port}", confines=True)
    try:
        (program := site.bin / "bwrap").unlink(missing_ok=True)
        if bwrap:
            program.write_text(f"#!/bin/sh\n{bwrap}\n")
            program.chmod(0o755)
        site.settings["providers"] = {"quick": site.settings["providers"]["quick"]}
        site.configure().start()
        said = site.cli("ask", "-s", "one", "--approvals", "allow", "count 1", ok=False).stderr
        assert remedy in said and "--no-confine" in said
        assert site.get("/sessions")["sessions"] == []
        site.cli("ask", "-s", "one", "count 1")
        assert remedy in site.cli("set", "one", "--approvals", "allow", ok=False).stderr
        site.cli("ask", "-s", "one", "--approvals", "allow", "--no-confine", "count 1")
        assert remedy in site.cli("doctor").stdout.partition("confinement")[2]
    finally:
        site.close()


def test_walls_that_would_hold_nothing_and_bad_entries_are_refused(site):
    site.start()
    cases = [
        ({"cwd": str(site.home)}, {}, "holds your home"),
        ({}, {"allow_write": [str(site.state / "sessions")]}, "holds the files of sessions"),
        ({}, {"allow_read": ["/"]}, "holds your home"),
        ({}, {"allow_read": ["~/nope"]}, "does not exist"),
        ({}, {"allow_read": ["data"]}, "expected a whole path"),
        ({}, {"allow_hosts": ["https://example.org"]}, "not a URL"),
        ({}, {"allow_hosts": ["localhost"]}, "needs its port"),
        ({}, {"allow_commands": ["a; b"]}, "allow_commands"),
    ]
    for place, settings, cause in cases:
        body = {"cwd": str(site.work), "settings": ALLOW | settings} | place
        assert cause in site.http.post("/sessions", json=body).json()["detail"]


def test_allow_reaches_a_running_turn_only_inside_walls_or_by_choice(site):
    site.start()
    use = f"use Bash {json.dumps({'command': 'true'})}"
    inside, outside = site.session(settings={"confine": True}), site.session()
    message = inside.send(use)
    inside.approval()
    assert "running turn too" in site.cli("set", inside.id, "--approvals", "allow").stderr
    assert inside.answer(message)["text"] == '"allow"'

    message = outside.send(use)
    outside.approval()
    assert "is not confined" in site.cli("set", outside.id, "--approvals", "allow").stderr
    site.crash_and_start()
    snapshot = outside.get()
    assert (snapshot["state"], snapshot["confined"]) == ("waiting", False)
    outside.decide(outside.approval())
    outside.answer(message)
    assert sh(outside, "echo $LONGWATCH_CONFINED") == "1"
