"""What the server holds, and who may touch it."""

from typing import Any

from .. import subjects
from ..subjects import CLAIMS, HOSTS, MAIL, WORK

MAX_MAIL = 1000  # This many messages can wait for one host.
MAX_TASKS = 10_000  # This many tasks can wait for one project.
_SECOND = 10**9

Json = dict[str, Any]


def streams(replicas: int) -> list[Json]:
    queue = {"retention": "workqueue", "discard": "new", "discard_new_per_subject": True}
    queue |= {"duplicate_window": 86400 * _SECOND}
    wanted: list[Json] = [
        {"name": MAIL, "subjects": ["lw.mail.*"], "max_msgs_per_subject": MAX_MAIL, **queue},
        {"name": WORK, "subjects": ["lw.work.*"], "max_msgs_per_subject": MAX_TASKS, **queue},
        # A claim is never taken away, since a silent host may still be working.
        {"name": CLAIMS, "subjects": ["lw.claim.*.*"], "deny_delete": True, "deny_purge": True},
        _bucket(HOSTS),
    ]
    return [{"storage": "file", "num_replicas": replicas, **stream} for stream in wanted]


def _bucket(name: str) -> Json:
    return {
        "name": subjects.stream_of(name),
        "subjects": [subjects.entry(name, ">")],
        "max_msgs_per_subject": 1,
        "discard": "new",
    }


def consumers(host: str) -> dict[str, Json]:
    """By stream. With only one message unacknowledged, the order holds after a redelivery too."""
    in_order = {"durable_name": host, "ack_policy": "explicit", "max_ack_pending": 1}
    in_order |= {"ack_wait": 10 * _SECOND}
    return {
        MAIL: {"filter_subject": subjects.mail(host), **in_order},
        CLAIMS: {"filter_subject": subjects.claim("*", host), **in_order},
    }


def permissions(host: str, *, is_control: bool) -> Json:
    own = [f"{MAIL}.{host}", f"{CLAIMS}.{host}", f"{WORK}.*"]
    allowed = [
        subjects.entry(HOSTS, host),
        subjects.claim("*", host),
        *(f"$JS.API.CONSUMER.MSG.NEXT.{consumer}" for consumer in own),
        # The subject of an acknowledgement has two forms, which differ in length.
        *(f"$JS.ACK.{consumer}.*.*.*.*.*" for consumer in own),
        *(f"$JS.ACK.*.*.{consumer}.*.*.*.*.>" for consumer in own),
    ]
    if is_control:
        allowed += ["lw.>", "$JS.API.STREAM.MSG.GET.*", f"$JS.API.CONSUMER.CREATE.{WORK}.>"]
    return {
        "publish": {"allow": allowed},
        "subscribe": {"allow": [subjects.tunnel(host), f"{subjects.inbox(host)}.>"]},
        "allow_responses": {"max": 1, "expires": "1m"},
    }
