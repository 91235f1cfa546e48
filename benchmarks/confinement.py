"""What confinement adds to an agent's start, to its memory and to a flood."""

import statistics
import time

from benchmarks import rig
from benchmarks.floods import LINES, flood
from benchmarks.rig import PROJECT, new_site, report
from tests.supervisor.confinement.rig import fetch
from tests.support.needs import has_bubblewrap

AGENTS = 21


def added_to_a_start(site, where):
    """From a message to its answer, with no agent running. It returns a session of each kind."""
    starts, sessions = {False: [], True: []}, {}
    for _ in range(AGENTS):
        for confine, times in starts.items():
            session = sessions[confine] = site.session("load-claude", settings={"confine": confine})
            session.ask("warm")
            session.kill_agent()
            session.until(lambda snapshot: not snapshot["pid"])
            time.sleep(0.1)  # By then its gate has gone too.
            times.append(rig.timed(lambda session=session: session.ask("warm")))
    plain, walled = (1000 * statistics.median(times) for times in starts.values())
    what, beside = f"confinement, added to a start {where}", f"unconfined: {plain:.0f} ms"
    report(what, f"{walled - plain:.0f} ms", beside, "50 ms", walled - plain < 50)
    return sessions


def confinement():
    """Turn about with and without it, so that both meet the same load on the machine."""
    if not has_bubblewrap():
        return report("confinement", "not measured, for want of bubblewrap")
    with new_site() as site:
        site.provider("load-claude", allow_read=[str(PROJECT / "benchmarks")]).start()
        sessions = added_to_a_start(site, "in a plain directory")
        # A real agent uses the proxy, which then loads its library.
        request = fetch("http://example.invalid/")
        for summary in site.get("/sessions")["sessions"]:
            if summary["confined"]:
                site.cli("exec", summary["id"], "--", "sh", "-c", request)
        ours = [
            p
            for p in site.processes()
            if {"confined", "--args"} & {*p.cmdline()} or "gate.main" in str(p.cmdline())
        ]
        each = sum(process.memory_full_info().pss for process in ours) / AGENTS / 1e6
        report("confinement, memory for each agent (PSS)", f"{each:.1f} MB", "", "10 MB", each < 10)

        rounds = [[flood(session, LINES) for session in sessions.values()] for _ in range(15)]
        plain, walled = map(statistics.median, zip(*rounds, strict=True))
        beside = f"unconfined: {LINES / plain:,.0f} lines/s"
        report(
            "confinement, time of a flood",
            f"{walled / plain:.2f}x",
            beside,
            "1.05x",
            walled / plain < 1.05,
        )

        commit = (
            "git init -q && git -c user.name=a -c user.email=a@b.invalid commit -qm a --allow-empty"
        )
        site.cli("-c", commit, command=["sh"])
        added_to_a_start(site, "in a repository")
