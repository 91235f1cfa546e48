"""The names of the server's subjects and streams, which every host must agree on."""

import hashlib

PROTOCOL = 1  # Hosts that differ in this refuse each other's commands, and say so.
OLDEST_SERVER = (2, 11)  # Before that, two hosts can both win the claim to a task.
TLS_NAME = "longwatch-fleet"  # The fleet has its own authority, so no address need be certified.

MAIL, WORK, CLAIMS = "MAIL", "WORK", "CLAIMS"
HOSTS = "hosts"  # This is a key-value bucket.


def token(text: str) -> str:
    """Any text, as one part of a subject."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def inbox(host: str) -> str:
    return f"_INBOX_{host}"


def tunnel(host: str) -> str:
    return f"lw.rpc.{host}"


def mail(host: str) -> str:
    return f"lw.mail.{host}"


def work(project: str) -> str:
    return f"lw.work.{token(project)}"


def claim(task: str, host: str) -> str:
    return f"lw.claim.{task}.{host}"


def entry(bucket: str, key: str) -> str:
    return f"$KV.{bucket}.{key}"


def stream_of(bucket: str) -> str:
    return f"KV_{bucket}"
