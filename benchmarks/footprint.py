"""Boot, memory, idleness, long histories, and the command line."""

import contextlib
import statistics
import subprocess
import sys
import time
from datetime import datetime

from benchmarks import rig
from benchmarks.rig import new_site, report, send
from tests.support.site import LONGWATCH, Session


def boot_time(site, times=3):
    def once():
        if site.daemon.poll() is None:
            site.kill()
        started = time.time()
        site.start()
        return datetime.fromisoformat(site.logs("ready")[-1]["timestamp"]).timestamp() - started

    return statistics.median(once() for _ in range(times))


def indexed(site):
    while site.get("/usage", since="2100-01-01")["indexing"]:
        pass


def ratio(what, seconds, base, beside, target):
    figure = f"{1000 * seconds:.1f} ms, {seconds / base:.2f}x"
    report(what, figure, f"{beside}: {1000 * base:.1f} ms", f"{target}x", seconds / base <= target)


def commands(site, when):
    def run(*command):
        return rig.timed(
            lambda: subprocess.run(command, env=site.env, capture_output=True, check=True)
        )

    lines = [(sys.executable, "-c", "pass"), *((LONGWATCH, w) for w in ("ls", "status", "--help"))]
    rounds = [[run(*line) for line in lines] for _ in range(15)]  # turn about, against drift
    base, *ours = map(statistics.median, zip(*rounds, strict=True))
    extra = [1000 * (seconds - base) for seconds in ours]
    figure = ", ".join(f"+{milliseconds:.0f}" for milliseconds in extra) + " ms"
    report(
        f"`ls`, `status`, `--help`, {when}",
        figure,
        f"python: {1000 * base:.0f} ms",
        "+100 ms",
        max(extra) < 100,
    )


def agents():
    with new_site() as site:
        site.start()
        time.sleep(3)  # By then its index is open.
        idle = rig.megabytes(site)
        report("memory, idle", f"{idle:.0f} MB", "", "55 MB", idle <= 55)
        commands(site, "no sessions")
        for _ in range(200):
            (session := site.session("load-claude")).ask("warm")
        each = (rig.megabytes(site) - idle) / 200
        report("memory for each of 200 agents", f"{each:.2f} MB", "", "0.5 MB", each < 0.5)
        time.sleep(3)
        before = rig.cpu_seconds(site.daemon.pid)
        time.sleep(30)
        share = (rig.cpu_seconds(site.daemon.pid) - before) / 30
        report("CPU with 200 idle agents, over 30 s", f"{share:.2%}", "", "0.5%", share < 0.005)
        adoption(site, session)


def adoption(site, session):
    """Turn about with an empty boot. One session is asked for from the start."""

    def first_answer():
        site.kill()
        started = time.time()
        site.launch()
        while True:
            with contextlib.suppress(ConnectionError, FileNotFoundError):
                rig.call(site, "GET", session.path)
                break
            time.sleep(0.005)
        seconds = time.time() - started
        site.get("/ready")
        return seconds

    with new_site() as other:
        other.start()
        rounds = [(boot_time(other, 1), boot_time(site, 1), first_answer()) for _ in range(5)]
    empty, adopting, answering = map(statistics.median, zip(*rounds, strict=True))
    ratio("boot, adopting 200 agents", adopting, empty, "none", 2)
    ratio("the API's first answer about one of them", answering, empty, "an empty boot", 2)


def many_sessions(count=10_000, turns=10):
    with new_site() as site:
        empty = boot_time(site.start())
        site.shut_down()
        rig.write_history(site, count, turns)
        ratio(
            f"boot, {count:,} sessions",
            boot_time(site),
            empty,
            "none",
            1.5 if count <= 10_000 else 10,
        )
        building = rig.timed(lambda: indexed(site))
        what = f"building the index of {count * turns:,} turns in {count:,} sessions"
        report(what, f"{building:.0f} s", "", "30 s", building <= 30)
        commands(site, f"{count:,} sessions")
        memory = rig.megabytes(site)
        target = 80 if count <= 10_000 else 800
        report(
            f"memory, {count:,} sessions", f"{memory:.0f} MB", "", f"{target} MB", memory <= target
        )
        queries = ["race", "test_4242.py", "race+in+the+cache&provider=claude", "race&source=slack"]
        slowest = max(
            rig.median_time(lambda q=q: rig.call(site, "GET", f"/search?q={q}"), 5) for q in queries
        )
        report(
            f"search over {count * turns:,} turns, slowest of 4",
            f"{1000 * slowest:.0f} ms",
            "",
            "50 ms",
            slowest < 0.05,
        )


def ten_times_the_sessions():
    many_sessions(100_000, 2)


def long_session():
    with new_site() as site:
        rig.write_history(site, 1, 100_000, "long")
        rig.write_history(site, 1, 10, "short")
        indexed(site.start())

        def turn(session):
            with rig.subscribe(session) as stream:
                return rig.timed(lambda: (send(session, "flood 200"), rig.read_until([stream])))

        def page(session):
            return rig.timed(
                lambda: rig.call(site, "GET", f"{session.path}/turns?order=newest&limit=10")
            )

        def resume(session):
            session.kill_agent()
            session.until(lambda snapshot: not snapshot["pid"])
            return rig.timed(lambda: turn(session))

        sessions = [Session(site, "long0"), Session(site, "short0")]
        for name, action in (("newest page", page), ("append", turn), ("resume", resume)):
            times = zip(
                *([action(session) for session in sessions] for _ in range(15)), strict=True
            )
            ratio(f"{name}, 100,000 turns", *map(statistics.median, times), "10 turns", 1.5)
