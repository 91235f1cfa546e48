"""What one agent or client that misbehaves costs the other sessions, and the daemon."""

import contextlib
import statistics

from benchmarks import rig
from benchmarks.footprint import indexed
from benchmarks.rig import new_site, report
from tests.support import misbehaving
from tests.support.misbehaving import bystander, run_to_its_end


def show(what, cost, more="", target="", met=None):
    delays = (
        f"{1000 * statistics.median(cost.delays):.0f} ms, longest {1000 * max(cost.delays):.0f}"
    )
    memory = f"peak +{cost.peak_growth:.0f} MB"
    report(what, f"others' turns {delays}; {memory}{more and '; ' + more}", "", target, met)


def bad_neighbours():
    with new_site() as site, bystander(site.start()) as cost:
        run_to_its_end(site.session(), "count 100 10")
    show("beside a well-behaved agent", cost)
    for scale in (1, 10):
        for scene in (junk, chatter, huge_turn, stalled_readers):
            with new_site() as site:
                scene(site.start(), site.session(), scale)


def junk(site, session, scale):
    with bystander(site) as cost:
        seconds = rig.timed(lambda: run_to_its_end(session, f"junk {4 * scale}"))
    show(f"{4 * scale} MB of junk", cost, f"ended after {seconds:.1f} s", "5 s", seconds < 5)


def chatter(site, session, scale):
    with bystander(site) as cost:
        session.send(f"chatter {40 * scale}")
        session.until_text("start")
        seconds = misbehaving.timed_stop(session)
    show(f"{40 * scale} MB of empty objects", cost, f"stop {seconds:.1f} s", "5 s", seconds < 5)


def huge_turn(site, session, scale):
    with bystander(site) as cost:
        status = run_to_its_end(session, f"tools {5000 * scale}")["last_status"]
    listing = rig.median_time(lambda: rig.call(site, "GET", "/sessions"), 15)
    more = f"{status}; then a listing {1000 * listing:.0f} ms"
    show(f"a turn of {5000 * scale:,} tool calls ({96 * scale} MB)", cost, more)


def stalled_readers(site, session, scale):
    run_to_its_end(session, "prose 10")
    count = 20 * scale
    with contextlib.ExitStack() as stack, bystander(site) as cost:
        readers = misbehaving.stalled_readers(session, "/events?after=0", count)
        misbehaving.wait_until_stalled(stack.enter_context(readers))
        # The search index reads the same long turn, and its memory is not the readers'.
        indexed(site)
        each = max(0, misbehaving.megabytes(site) - cost.before) / count
    show(f"{count} stalled readers of 10 MB", cost, f"{each:.2f} MB each", "1 MB", each <= 1)
