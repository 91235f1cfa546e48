"""What schedules cost while none is due."""

import time

from benchmarks import rig
from benchmarks.rig import new_site, report

SCHEDULES = 1000
SECONDS = 30


def idle_share(site):
    time.sleep(3)
    before = rig.cpu_seconds(site.daemon.pid)
    time.sleep(SECONDS)
    return (rig.cpu_seconds(site.daemon.pid) - before) / SECONDS


def idle_schedules():
    with new_site() as site:
        site.start()
        empty_share, empty_memory = idle_share(site), rig.megabytes(site)
        hour = (time.gmtime().tm_hour + 12) % 24
        for number in range(SCHEDULES):
            when = {"cron": f"{number % 60} {hour} * * *"} if number % 2 else {"every": 86400}
            job = {"text": "Look for flaky tests.", "cwd": str(site.work), "tz": "UTC"}
            rig.call(site, "PUT", f"/schedules/job{number}", job | when)
        site.crash_and_start()
        assert len(site.get("/schedules")["schedules"]) == SCHEDULES
        share, memory = idle_share(site), rig.megabytes(site)
        assert not site.get("/sessions")["sessions"], "a schedule was due"
        report(
            f"CPU with {SCHEDULES:,} idle schedules, over {SECONDS} s",
            f"{share:.2%}, {memory:.0f} MB",
            f"none: {empty_share:.2%}, {empty_memory:.0f} MB",
            "0.5%",
            share < 0.005,
        )
