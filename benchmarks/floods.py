"""How fast a flood of deltas gets from an agent's stdout to a client."""

import statistics

from benchmarks import rig
from benchmarks.rig import new_site, peer, report, send
from longwatch.client import Client, Text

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
