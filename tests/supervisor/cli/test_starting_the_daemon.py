"""`longwatch start`, and who brings a crashed daemon back."""

import os
import signal
import sys
import time

from longwatch.supervisor.client.autostart import is_unattended
from longwatch.supervisor.client.reconnect import REVIVE_AFTER_SECONDS
from longwatch.supervisor.client.transport import Transport
from tests.support.site import NEWER_LONGWATCH


def test_start_starts_one_daemon_and_ask_replaces_it_at_once_after_a_kill(site):
    assert "`longwatch start`" in site.cli("status", ok=False).stderr
    assert "started the daemon" in site.cli("start").stderr
    pid = site.get("/ready")["pid"]
    assert "running already" in site.cli("start").stderr and site.get("/ready")["pid"] == pid
    site.cli("restart")

    asking = site.spawn("ask", f"gate {site.work}/go")
    assert asking.stdout.read(6) == b"before"
    os.kill(pid, signal.SIGKILL)
    killed_at = time.monotonic()
    (site.work / "go").touch()
    assert asking.stdout.read() == b" after\n" and asking.wait() == 0
    assert time.monotonic() - killed_at < REVIVE_AFTER_SECONDS
    assert b"pass_env" not in asking.stderr.read()


def test_only_one_of_several_starts_at_once_claims_the_daemon(site):
    said = [start.stderr.read() for start in [site.spawn("start") for _ in range(3)]]
    assert sorted(b"started the daemon" in each for each in said) == [False, False, True]
    assert sum(b"running already" in each for each in said) == 2


def test_a_daemon_that_someone_else_runs_is_left_to_them(site):
    site.cli("start")
    assert is_unattended(Transport(str(site.config)))
    site.cli("shutdown")
    site.start().kill()
    assert not is_unattended(Transport(str(site.config)))


def test_an_older_daemon_is_sent_nothing_but_the_request_to_restart(site):
    older = "from longwatch.supervisor.service import service; service.API_LEVEL -= 1\n"
    site.start([sys.executable, "-c", f"{older}from longwatch.supervisor.cli import main; main()"])
    for command in (["ask", "hello"], ["ls"], ["status"], ["schedule", "ls"], ["doctor"]):
        result = site.cli(*command, ok=False)
        assert "run `longwatch restart`" in result.stdout + result.stderr
    assert site.get("/sessions")["sessions"] == []
    site.cli("restart")
    assert site.cli("ask", "hello").stdout == "You said: hello\n"


def test_a_restart_that_leaves_the_daemon_older_says_so(site):
    site.start()
    assert "older installation" in site.cli("restart", command=NEWER_LONGWATCH, ok=False).stderr
