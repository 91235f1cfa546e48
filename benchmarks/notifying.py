"""How soon a turn's end reaches a webhook on this machine."""

import base64
import os
import statistics
from datetime import datetime

from benchmarks.rig import new_site, report
from tests.support.receiver import Receiver

TURNS = 100


def webhook_delay():
    """From the time that is stamped on the turn, before it is synced, to the whole request."""
    with Receiver() as receiver, new_site() as site:
        (site.root / "secret").write_bytes(b"whsec_" + base64.b64encode(os.urandom(32)))
        site.configure(notify={"hook": {"webhook": receiver.url, "secret_file": "secret"}})
        session = site.start().session()
        for count in range(1, TURNS + 1):
            session.send("hello")
            receiver.notices(count)
    delays = [
        1000 * (post.at - datetime.fromisoformat(post.json["at"]).timestamp())
        for post in receiver.taken
    ]
    found = f"p50 {statistics.median(delays):.0f} ms, longest of {TURNS} {max(delays):.0f} ms"
    report("a turn's end to a signed local webhook", found, "", "100 ms", max(delays) <= 100)
