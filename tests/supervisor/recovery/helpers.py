"""What the tests of pauses and recoveries share."""

import json

from tests.support.site import eventually

HOUR = 3600
CARRY_ON = "[longwatch] The work on the last request was cut off by "


def paused(session):
    return session.until(lambda now: now["paused"] and not now["pid"])


def causes(session):
    return [turn.get("error_cause") for turn in session.turns("assistant")]


def keep_notices(site):
    """It returns a function that waits for so many notices, and gives all that have come."""
    path = site.root / "notices"
    site.configure(notify={"log": {"command": ["sh", "-c", f"cat >> {path}; echo >> {path}"]}})

    def notices(count):
        def read():
            lines = path.read_text().split("\n")[:-1] if path.exists() else []
            return len(found := [*map(json.loads, filter(None, lines))]) >= count and found

        return eventually(read, f"{count} notices")

    return notices
