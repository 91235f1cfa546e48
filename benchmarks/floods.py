"""How fast a flood of deltas gets from an agent's stdout to a client."""

import statistics

from benchmarks import agent, peers, rig
from benchmarks.rig import new_site, peer, report, send
from longwatch.client import Client, Text
from longwatch.parsers import PARSERS
from longwatch.store import Layout, catalog
from longwatch.store.ledger import Ledger
from longwatch.store.records import utc_now

LINES = 100_000


def flood(session, lines, clients=1):
    streams = [rig.subscribe(session) for _ in range(clients)]
    seconds = rig.timed(lambda: (send(session, f"flood {lines}"), rig.read_until(streams)))
    for stream in streams:
        stream.close()
    [turn] = session.site.get(f"{session.path}/turns", order="newest", limit=1)["turns"]
    assert len(turn["text"]) == 5 * lines
    return seconds


def flood_to_the_client(session, lines):
    """`longwatch.client` decodes every event, and makes an object of it."""
    client = Client(session.site.config, start_daemon=False)

    def read():
        events = client.stream(client.send(session.id, f"flood {lines}"))
        assert sum(len(event.text) for event in events if isinstance(event, Text)) == 5 * lines

    return rig.timed(read)


def throughput():
    """Turn about with each SDK, so that both meet the same load on the machine."""
    with new_site() as site:
        site.start()
        for kind, name in (("claude", "claude"), ("codex", "codex"), ("acp", "ACP")):
            session = site.session(f"load-{kind}")
            session.ask("warm")
            rounds = [
                (
                    flood(session, LINES),
                    flood_to_the_client(session, LINES),
                    float(peer(site, f"{kind}_sdk", site.agent, LINES).communicate()[0]),
                )
                for _ in range(5)
            ]
            raw, typed, theirs = map(statistics.median, zip(*rounds, strict=True))
            beside = f"its SDK: {LINES / theirs:,.0f}"
            rows = (f"{name} flood", raw, 10), ("the same, read by `longwatch.client`", typed, 7)
            for what, ours, target in rows:
                rate = f"{LINES / ours:,.0f} lines/s, {theirs / ours:.1f}x"
                report(what, rate, beside, f"{target}x", theirs / ours >= target)
        before = rig.megabytes(site)
        tenfold = statistics.median(flood(session, 10 * LINES) for _ in range(3))
        grown = f"{tenfold / raw:.1f}x the time, {rig.megabytes(site) - before:+.0f} MB"
        report("10x the flood, and so the turn (5 MB)", grown, "", "about 10x", tenfold / raw < 12)
        ten, hundred = flood(session, LINES, 10), flood(session, LINES, 100)
        figure = f"{hundred / ten:.1f}x the time"
        report("100 clients of a flood", figure, "10 clients", "10x", hundred / ten < 10)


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
                    events = parser.feed_joined(data[start : start + (1 << 18)])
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
