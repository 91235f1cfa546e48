"""What the server holds, and who may touch it."""

from typing import Any

from .. import subjects
from ..subjects import CLAIMS, HOSTS, MAIL, WORK

MAX_MAIL = 1000  # This many messages can wait for one host.
MAX_TASKS = 10_000  # This many tasks can wait for one project.

Json = dict[str, Any]


def streams(replicas: int) -> list[Json]:
    queue = {"retention": "workqueue", "discard": "new", "discard_new_per_subject": True}
    # A claim is never taken away. Only its verdict takes its place.
    claims = {"deny_delete": True, "deny_purge": True, "max_msgs_per_subject": 1}
    wanted: list[Json] = [
        {"name": MAIL, "subjects": ["lw.mail.*"], "max_msgs_per_subject": MAX_MAIL, **queue},
        {"name": WORK, "subjects": ["lw.work.*"], "max_msgs_per_subject": MAX_TASKS, **queue},
        {"name": CLAIMS, "subjects": ["lw.claim.*.*"], **claims},
        _bucket(HOSTS),
    ]
    return [{"storage": "file", "num_replicas": replicas, **stream} for stream in wanted]


def _bucket(name: str) -> Json:
    return {
        "name": subjects.stream_of(name),
        "subjects": [subjects.entry(name, ">")],
        "max_msgs_per_subject": 1,
    }


def permissions(host: str, *, is_control: bool) -> Json:
    """A worker must reach nothing that answers by itself, since it chooses where answers go."""
    allowed = [subjects.clerk("*", host)]
    heard = [subjects.tunnel(host), subjects.line(host, "*"), subjects.rival(host)]
    heard.append(f"{subjects.inbox(host)}.>")
    if is_control:
        allowed += [subjects.tunnel("*"), subjects.rival("*")]
        allowed.append(f"$JS.API.STREAM.MSG.GET.{subjects.stream_of(HOSTS)}")
        heard.append(subjects.entry(HOSTS, "*"))
    return {
        "publish": {"allow": allowed},
        "subscribe": {"allow": heard},
        "allow_responses": {"max": 1, "expires": "1m"},
    }
