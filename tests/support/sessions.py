"""Sessions in states that several tests start from."""

import base64

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def queue_behind(site, first, **more):
    """A session whose first message waits for the file `go`, with two more behind it."""
    session = site.session()
    session.send(f"sh while ! test -e go; do sleep 0.02; done; {first}", **more)
    session.until(lambda snapshot: snapshot["turn_id"])
    return session, [session.send(text) for text in ("second", "third")]


def left_alone(session):
    """It has had a turn, and its agent has gone."""
    session.ask("count 2")
    session.kill_agent()
    session.until(lambda snapshot: not snapshot["pid"])
    return session
