"""What paused work costs, and how soon it goes on."""

import time
from datetime import datetime

from benchmarks import rig
from benchmarks.rig import new_site, report
from tests.support.site import eventually

SESSIONS, RESETS = 1000, 5


def began_at(session):
    session.finished()
    return datetime.fromisoformat(session.turns()[-1]["started_at"]).timestamp()


def paused_work():
    with new_site() as site:
        sessions, firsts, lasts = [site.start().session(), site.session(), site.session()], [], []
        for _ in range(RESETS):
            reset = site.trouble(2)
            for session in sessions:
                session.send("count 1"), session.until(lambda now: now["paused"])
            first, *_, last = sorted(map(began_at, sessions))
            firsts.append(first - reset), lasts.append(last - reset)
        beside = f"the two that follow it: {max(lasts):.2f} s"
        what = f"from a reset to the first turn, slowest of {RESETS}"
        report(what, f"{max(firsts):.2f} s", beside, "2 s", max(lasts) < 2)

        site.trouble(3600)
        for _ in range(SESSIONS):
            site.session().send("count 1")
        eventually(lambda: site.get("/status")["counts"]["paused"] == SESSIONS)
        time.sleep(5)  # By then the index has caught up.
        before = rig.cpu_seconds(site.daemon.pid)
        time.sleep(60)
        share = (rig.cpu_seconds(site.daemon.pid) - before) / 60
        what, ours = (
            f"CPU with {SESSIONS:,} paused sessions, over 60 s",
            f"{share:.2%}, {rig.megabytes(site):.0f} MB",
        )
        report(what, ours, "", "0.5%", share < 0.005)
