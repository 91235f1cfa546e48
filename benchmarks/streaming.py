"""Throughput and delay, from an agent's stdout to a client."""

import shutil
import statistics
import subprocess
import sys
import time
import uuid

from longwatch.parsers import PARSERS, Options, Prompt, TextDelta
from longwatch.store import Layout, catalog
from longwatch.store.ledger import Ledger
from longwatch.store.records import utc_now
from tests.support.site import LONGWATCH

from . import agent, peers, rig
from .rig import new_site, report

LINES = 100_000


def peer(site, *arguments):
    command = [sys.executable, "-m", "benchmarks.peers"]
    return site.spawn(*arguments, command=command, cwd=rig.PROJECT, stderr=None)


def send(session, text):
    rig.call(session.site, "POST", f"{session.path}/messages", {"text": text})


def flood(session, lines, clients=1):
    streams = [rig.subscribe(session) for _ in range(clients)]
    seconds = rig.timed(lambda: (send(session, f"flood {lines}"), rig.read_until(streams)))
    for stream in streams:
        stream.close()
    assert (
        len(session.site.get(f"{session.path}/turns", order="newest", limit=1)["turns"][0]["text"])
        == 5 * lines
    )
    return seconds


def throughput():
    with new_site() as site:
        site.start()
        for kind in ("claude", "codex"):
            session = site.session(f"load-{kind}")
            session.ask("warm")
            ours = statistics.median(flood(session, LINES) for _ in range(5))
            theirs = statistics.median(
                float(peer(site, f"{kind}_sdk", site.agent, LINES).communicate()[0])
                for _ in range(3)
            )
            rate = f"{LINES / ours:,.0f} lines/s, {theirs / ours:.1f}x"
            report(
                f"{kind} flood", rate, f"its SDK: {LINES / theirs:,.0f}", "5x", theirs / ours >= 5
            )
        before, tenfold = rig.megabytes(site), flood(session, 10 * LINES)
        grown = f"{tenfold / ours:.1f}x the time, {rig.megabytes(site) - before:+.0f} MB"
        report("10x the flood, and so the turn (5 MB)", grown, "", "about 10x", tenfold / ours < 12)
        ten, hundred = flood(session, LINES, 10), flood(session, LINES, 100)
        report(
            "100 clients of a flood",
            f"{hundred / ten:.1f}x the time",
            "10 clients",
            "10x",
            hundred / ten < 10,
        )


def acp_throughput():
    """Turn about with claude's flood, so that both meet the same load on the machine."""
    with new_site() as site:
        site.start()
        sessions = [site.session("load-acp"), site.session("load-claude")]
        for session in sessions:
            session.ask("warm")
        rounds = [[flood(session, LINES) for session in sessions] for _ in range(7)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        rate = f"{LINES / ours:,.0f} lines/s, {theirs / ours:.2f}x"
        beside = f"the claude flood: {LINES / theirs:,.0f}"
        report("ACP flood", rate, beside, "0.5x", theirs / ours >= 0.5)


def parser_and_store():
    data = (agent.CLAUDE_DELTA % b"word ") * LINES + b'{"type":"result"}\n'
    with new_site() as site:
        layout = Layout(site.state)
        catalog.create_session(layout, "s", catalog.new_meta(utc_now()), [])

        def store():
            with Ledger(layout, "s", record_raw=False, on_repair=print) as ledger:
                ledger.open()
                parser = PARSERS["claude"]()
                for start in range(0, len(data), 1 << 18):
                    events = parser.feed_positioned(data[start : start + (1 << 18)])
                    ledger.ingest_text(events) or ledger.ingest(events)
                assert ledger.finished

        ours = rig.median_time(store, 5)
        bare = rig.median_time(lambda: peers.bare_store(site.root / "bare", data[:-18]), 5)
        rate = f"{LINES / ours:,.0f} lines/s, {bare / ours:.2f}x"
        report(
            "parser and store alone",
            rate,
            f"a bare loop: {LINES / bare:,.0f}",
            "0.5x",
            bare / ours >= 0.5,
        )


def shown(figures):
    return "p50 {:.2f} ms, p99 {:.2f} ms".format(*figures)


def crowd(site, sessions, disturbance=None, lead=4):
    """All stream for the same 8 s, of which the middle 6 are measured."""
    streams, pid, marks = [*map(rig.subscribe, sessions)], site.get("/status")["pid"], []

    def drive():
        start = time.monotonic() + lead
        for session in sessions:
            send(session, f"tick 400 20 {start}")
        assert time.monotonic() < start, "the agents could not all be set off in time"
        time.sleep(start + 1 - time.monotonic())
        marks.append((time.monotonic(), rig.cpu_seconds(pid)))
        while time.monotonic() < marks[0][0] + 6:
            disturbance() if disturbance else time.sleep(0.5)
        marks.append((time.monotonic(), rig.cpu_seconds(pid)))

    received = rig.read_until(streams, meanwhile=drive)
    for stream in streams:
        stream.close()
    (began, cpu_before), (ended, cpu_after) = marks
    within = [[piece for piece in pieces if began < piece[0] / 1e9 < ended] for pieces in received]
    return rig.delays(within), (cpu_after - cpu_before) / (ended - began)


def delay():
    with new_site() as site:
        relay = peer(site, "bare_relay", site.agent, site.root / "relay", "tick 400 20")
        relay.stdout.readline()
        bare = rig.delays(rig.read_until([rig.connect(site.root / "relay")]), 5)
        first = site.start().session("load-claude")
        with rig.subscribe(first) as stream:
            send(first, "tick 400 20")
            one = rig.delays(rig.read_until([stream]), 5)
        met = one[0] <= 1.5 * bare[0] and one[1] <= 1.5 * bare[1]
        report("delay, one stream", shown(one), f"a bare relay: {shown(bare)}", "1.5x", met)

        sessions = [site.session("load-claude") for _ in range(200)]
        for session in sessions:
            session.ask("warm")
        target = f"15x one stream's p99: {15 * one[1]:.1f} ms"
        runs = [crowd(site, sessions) for _ in range(5)]  # they vary widely on a small machine
        figures = sorted((delays for delays, _ in runs), key=lambda delays: delays[1])
        spread = f"{shown(figures[2])} ({figures[0][1]:.1f} to {figures[4][1]:.1f})"
        report("delay, 200 agents at 50/s", spread, "", target, figures[2][1] <= 15 * one[1])
        cores = sorted(cores for _, cores in runs)
        spread = f"{cores[2]:.2f} cores ({cores[0]:.2f} to {cores[4]:.2f})"
        report("the daemon's CPU meanwhile", spread, "", "0.5", cores[2] < 0.5)
        figures, _ = crowd(site, sessions, lambda: (send(first, f"flood {LINES}"), time.sleep(1)))
        report(
            "the same, with a flood each second",
            shown(figures),
            "",
            target,
            figures[1] <= 15 * one[1],
        )

        site.kill()
        slow = ["--seccomp-bpf", "-e", "trace=fsync", "-e", "inject=fsync:delay_exit=20ms"]
        site.start([shutil.which("strace"), "-fqq", "-o", "/dev/null", *slow, LONGWATCH])
        figures, _ = crowd(site, sessions, lead=15)
        longest = f"{shown(figures)}, longest {figures[2]:.0f} ms"
        report("200 agents, with 20 ms syncs", longest, "", "no stall (1 s)", figures[2] < 1000)


def first_text():
    """Turn about, with the same history on both sides."""
    for kind in ("claude", "codex"):
        with new_site() as site:
            session, settings = site.start().session(kind), site.settings["providers"][kind]
            parser = PARSERS[kind](Options(cwd=str(site.work), sandbox=settings.get("sandbox")))
            direct = site.spawn(
                *parser.arguments(),
                command=settings["command"],
                env=site.env | settings["env"] | dict(parser.environment),
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )

            def read_until(done, parser=parser, direct=direct):
                while not done(parser.feed(direct.stdout.read(65536))):
                    pass

            direct.stdin.write(parser.handshake())
            if not parser.ready:
                read_until(lambda _, parser=parser: parser.ready)
            ours, theirs = [], []
            for _ in range(25):
                started = time.perf_counter()
                direct.stdin.write(parser.prompt(Prompt(str(uuid.uuid4()), "count 2 20")))
                read_until(lambda events: any(isinstance(event, TextDelta) for event in events))
                theirs.append(time.perf_counter() - started - 0.02)
                read_until(lambda _, parser=parser: not parser.in_turn)
                time.sleep(0.05)
                with rig.subscribe(session) as stream:
                    started = time.perf_counter()
                    send(session, "count 2 20")
                    rig.read_until([stream], b"text_delta")
                    ours.append(time.perf_counter() - started - 0.02)  # less the model's own pause
                session.until(lambda snapshot: snapshot["state"] == "idle")
                time.sleep(0.05)
            mine, base = (1000 * statistics.median(times[3:]) for times in (ours, theirs))
            figure = f"{mine:.1f} ms, {mine / base:.2f}x"
            report(
                f"first text, warm {kind}",
                figure,
                f"directly: {base:.1f} ms",
                "1.2x",
                mine / base <= 1.2,
            )
