import contextlib

from tests.support.site import read_events


@contextlib.contextmanager
def all_events(site, after=None):
    headers = {"Last-Event-ID": after} if after else {}
    with site.http.stream("GET", "/events", headers=headers) as response:
        assert response.is_success, response.read()
        yield read_events(response)


def told(site, after="0"):
    """Every event so far, with its id. A turn of another session marks the end."""
    marker = site.session()
    marker.ask("/plan")
    found = []
    with all_events(site, after) as events:
        for position, event in events:
            if event["session"] == marker.id:
                return found
            if event.get("source") != "longwatch":
                found.append((position, event))
