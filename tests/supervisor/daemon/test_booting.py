"""What the API says while a boot is still recovering sessions."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import trio
from trio.testing import MockClock

from longwatch.store import Layout
from longwatch.supervisor.config.keys import Config
from longwatch.supervisor.sessions.registry import BOOT_PATIENCE_SECONDS, Registry
from longwatch.supervisor.sessions.session_core import SessionCore
from tests.support.site import eventually

# This daemon's boot lasts until the file "go" exists.
HELD = """
import os, trio
from longwatch.supervisor.sessions.registry import Registry
boot = Registry.boot
async def held(self):
    while not os.path.exists("go"):
        await trio.sleep(0.01)
    await boot(self)
Registry.boot = held
from longwatch.supervisor.cli import main
main()
"""


def test_one_session_answers_at_once_and_the_whole_picture_waits_until_it_is_true(site):
    asked, other = site.start().session(), site.session()
    for session in (asked, other):
        session.send(f"gate {site.work}/never")
        session.until_text("before")
    pid = asked.get()["pid"]
    site.kill()
    site.launch((sys.executable, "-c", HELD))

    def look():
        with contextlib.suppress(httpx2.TransportError):
            return asked.get()

    now = eventually(look)
    assert (now["state"], now["pid"], now["partial_text"]) == ("running", pid, "before")
    assert asked.status(asked.send("next")) == "queued" and len(site.logs("ready")) == 1
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(site.get, "/sessions")
        assert asked.turns() and not listing.done()
        (site.work / "go").touch()
        assert [session["state"] for session in listing.result()["sessions"]] == ["running"] * 2


def test_sessions_that_are_stuck_hold_a_boot_up_only_once(tmp_path, monkeypatch):
    begun = []

    async def stuck(session):
        begun.append(session.id)
        await trio.sleep_forever()

    async def boot():
        async with trio.open_nursery() as nursery:
            await Registry(Config(state_dir=str(tmp_path)), nursery).boot()
            assert trio.current_time() < BOOT_PATIENCE_SECONDS + 1
            await trio.sleep(1)
            nursery.cancel_scope.cancel()

    monkeypatch.setattr(SessionCore, "open", stuck)
    monkeypatch.setattr(SessionCore, "run", lambda *_: trio.sleep_forever())
    monkeypatch.setattr(Layout, "unfinished_session_ids", lambda _: [f"s{n}" for n in range(200)])
    trio.run(boot, clock=MockClock(autojump_threshold=0.01))
    assert len(set(begun)) == 200
