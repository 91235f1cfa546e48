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


def consumers(host: str, *, is_control: bool) -> list[tuple[str, Json]]:
    """Each with its stream. With only one message unacknowledged, a redelivery keeps the order."""
    in_order = {"durable_name": host, "max_ack_pending": 1, **subjects.CONSUMING}
    wanted: list[tuple[str, Json]] = [
        (MAIL, {"filter_subject": subjects.mail(host), **in_order}),
        (CLAIMS, {"filter_subject": subjects.claim("*", host), **in_order}),
    ]
    news = {"durable_name": subjects.news(host), "deliver_policy": "new", **subjects.CONSUMING}
    return [*wanted, (CLAIMS, news)] if is_control else wanted


def permissions(host: str, *, is_control: bool) -> Json:
    own = [f"{MAIL}.{host}", f"{CLAIMS}.{host}", f"{WORK}.*"]
    own += [f"{CLAIMS}.{subjects.news(host)}"] if is_control else []
    heard = [subjects.tunnel(host), f"{subjects.inbox(host)}.>"]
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
        allowed += [f"$JS.API.STREAM.MSG.DELETE.{queue}" for queue in (MAIL, WORK)]
        heard.append(subjects.entry(HOSTS, "*"))
    return {
        "publish": {"allow": allowed},
        "subscribe": {"allow": heard},
        "allow_responses": {"max": 1, "expires": "1m"},
    }
