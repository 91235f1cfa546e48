"""The delay from an agent's stdout to a client, for one stream and for many."""

import shutil
import statistics
import time

from benchmarks import rig
from benchmarks.rig import new_site, peer, report, send
from tests.support.site import LONGWATCH

STREAMING_SECONDS = 8  # All but the first and the last of these are measured.


def shown(figures):
    return "p50 {:.2f} ms, p99 {:.2f} ms".format(*figures)


def crowd(streams, pid, set_off, gap, lead, disturbance=None):
    """The delays and the cores that `pid` uses, while agents all stream with `gap` ms per delta."""
    marks = []

    def drive():
        start = time.monotonic() + lead
        set_off(f"tick {1000 * STREAMING_SECONDS // gap} {gap} {start}")
        assert time.monotonic() < start, "the agents could not all be set off in time"
        time.sleep(start + 1 - time.monotonic())
        marks.append((time.monotonic(), rig.cpu_seconds(pid)))
        while time.monotonic() < marks[0][0] + STREAMING_SECONDS - 2:
            disturbance() if disturbance else time.sleep(0.5)
        marks.append((time.monotonic(), rig.cpu_seconds(pid)))

    received = rig.read_until(streams, meanwhile=drive)
    (began, cpu_before), (ended, cpu_after) = marks
    within = [[piece for piece in pieces if began < piece[0] / 1e9 < ended] for pieces in received]
    return rig.delays(within), (cpu_after - cpu_before) / (ended - began)


def through_the_daemon(site, sessions, gap, lead, disturbance=None):
    def set_off(prompt):
        for session in sessions:
            send(session, prompt)

    streams = [*map(rig.subscribe, sessions)]
    try:
        return crowd(streams, site.get("/status")["pid"], set_off, gap, lead, disturbance)
    finally:
        for stream in streams:
            stream.close()


class Relay:
    """A bare relay with so many agents, each of which has a client."""

    def __init__(self, site, agents):
        self.process = peer(site, "bare_relay", site.agent, path := site.root / f"relay{agents}")
        self.process.stdout.readline()
        self.streams = [rig.connect(path) for _ in range(agents)]
        rig.read_until(self.streams, meanwhile=lambda: self.set_off("warm"))

    def set_off(self, prompt):
        for stream in self.streams:
            stream.sendall(prompt.encode())

    def carry(self, gap):
        return crowd(self.streams, self.process.pid, self.set_off, gap, lead=2)


def one_stream():
    with new_site() as site:
        relay, session, rounds = Relay(site, 1), site.start().session("load-claude"), []
        for _ in range(3):
            relay.set_off("tick 300 20")
            bare = rig.delays(rig.read_until(relay.streams), 5)
            with rig.subscribe(session) as stream:
                send(session, "tick 300 20")
                rounds.append((*rig.delays(rig.read_until([stream]), 5)[:2], *bare[:2]))
        figures = [*map(statistics.median, zip(*rounds, strict=True))]
        ours, bare = figures[:2], figures[2:]
        met = ours[0] <= 1.5 * bare[0] and ours[1] <= 1.5 * bare[1]
        report("delay, one stream", shown(ours), f"a bare relay: {shown(bare)}", "1.5x", met)


def beside_the_relay(site, count, rate, target, is_met):
    """Turn about, three times, since the runs vary widely on a small machine."""
    site.start()
    sessions, relay = [site.session("load-claude") for _ in range(count)], Relay(site, count)
    for session in sessions:
        session.ask("warm")
    gap, lead = 1000 // rate, 2 + count / 60
    runs = [(through_the_daemon(site, sessions, gap, lead), relay.carry(gap)) for _ in range(3)]
    ours, theirs = zip(*runs, strict=True)
    mine, bare = (sorted((d for d, _ in side), key=lambda d: d[1])[1] for side in (ours, theirs))
    figure, beside = f"{shown(mine)}, {mine[1] / bare[1]:.2f}x", f"a bare relay: {shown(bare)}"
    report(f"delay, {count:,} agents at {rate}/s", figure, beside, target, is_met(mine, bare))
    return sessions


def sending_in_a_crowd(site, sessions):
    (other := site.session("load-claude")).ask("warm")

    def send_one(times):
        time.sleep(0.2)
        times.append(rig.timed(lambda: send(other, "warm")))

    idle, busy = [], []
    for _ in range(30):
        send_one(idle)
    through_the_daemon(site, sessions, 50, 5, lambda: send_one(busy))
    idle, busy = (1000 * statistics.median(times) for times in (idle, busy))
    what, found = (
        "sending a message beside 200 agents at 20/s",
        f"{busy:.1f} ms, {busy / idle:.1f}x",
    )
    report(what, found, f"an idle daemon: {idle:.1f} ms", "3x", busy <= 3 * idle)


def two_hundred_agents():
    with new_site() as site:

        def is_met(mine, bare):
            return mine[0] <= bare[0] + 3 and mine[1] <= 1.5 * bare[1]

        sessions = beside_the_relay(site, 200, 50, "p50 +3 ms, p99 1.5x", is_met)
        sending_in_a_crowd(site, sessions)

        site.kill()
        slow = ["--seccomp-bpf", "-e", "trace=fsync", "-e", "inject=fsync:delay_exit=20ms"]
        site.start([shutil.which("strace"), "-fqq", "-o", "/dev/null", *slow, LONGWATCH])
        figures, _ = through_the_daemon(site, sessions, 20, 15)
        longest = f"{shown(figures)}, longest {figures[2]:.0f} ms"
        report("200 agents, with 20 ms syncs", longest, "", "no stall (1 s)", figures[2] < 1000)


def thousand_agents():
    with new_site() as site:
        beside_the_relay(site, 1000, 10, "p99 2x", lambda mine, bare: mine[1] <= 2 * bare[1])
