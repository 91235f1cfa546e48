"""Thirty tasks, and everything that can end a night, with nobody there."""

import contextlib
import json
import os
import signal
import time

import pytest

from tests.supervisor.recovery.helpers import causes
from tests.support.site import eventually

TASKS, STEPS = 30, 4


@pytest.mark.slow
def test_a_backlog_finishes_through_a_limit_an_outage_kills_and_a_power_cut(site):
    site.configure(pool={"max_agents": 4}).provider("quick", recover="all")
    site.start()
    sessions, prompt = [], f"task {STEPS} 150"
    for number in range(TASKS):
        (folder := site.work / str(number)).mkdir()
        sessions.append(site.session(cwd=str(folder)))
    for session in sessions:
        session.send(prompt, until={"command": f"cat steps | sed -n {STEPS}p | (read last)"})

    def after(count):
        """So many tasks have begun, and so some are in the middle of their steps."""
        eventually(lambda: len([*site.work.glob("*/steps")]) >= count)

    def met():
        return {cause for session in sessions for cause in causes(session)}

    def strike(cause, seconds, *error):
        """On a busy machine, it may be over before any turn has met it."""
        site.trouble(seconds, *error)
        over = time.monotonic() + seconds
        eventually(lambda: cause in met() or time.monotonic() > over)
        return cause in met()

    after(3), eventually(lambda: strike("usage_limit", 2))
    after(10), eventually(lambda: strike("outage", 1, "server_error"))
    for count in (14, 17, 20):
        after(count)
        for summary in site.get("/sessions", state="running")["sessions"]:
            with contextlib.suppress(ProcessLookupError):
                summary["pid"] and os.kill(summary["pid"], signal.SIGKILL)
    after(24), site.end_processes(), site.start()

    site.cli("wait", *(session.id for session in sessions))
    for number, session in enumerate(sessions):
        assert (site.work / f"{number}/steps").read_text().split() == [
            *map(str, range(1, STEPS + 1))
        ]
        assert site.prompts_run(session).count(prompt) <= 1
        assert [t["check"]["outcome"] for t in session.turns() if "check" in t] == ["passed"]
    assert met() == {"usage_limit", "outage", "death", None}
    lines = b"".join(path.read_bytes() for path in site.state.glob("events/*")).splitlines()
    events = [*map(json.loads, lines)]
    assert sorted(e["session"] for e in events if e.get("final")) == sorted(s.id for s in sessions)
    assert [e.get("type") for e in events].count("paused") == 1
