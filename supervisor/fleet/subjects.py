"""The names of the server's subjects and streams, which every host must agree on."""

import hashlib

PROTOCOL = 2  # Hosts that differ in this refuse each other's commands, and say so.
OLDEST_SERVER = (2, 11)  # Before that, two hosts can both win the claim to a task.
TLS_NAME = "longwatch-fleet"  # The fleet has its own authority, so no address need be certified.

MAIL, WORK, CLAIMS = "MAIL", "WORK", "CLAIMS"
HOSTS = "hosts"  # This is a key-value bucket.
# A random value, which changes if the server loses its data. No host's entry has a dot in its key.
EPOCH = f"$KV.{HOSTS}.fleet.epoch"
MAX_PAYLOAD = 8 * 1024 * 1024


def token(text: str) -> str:
    """Any text, as one part of a subject."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def inbox(host: str) -> str:
    return f"_INBOX_{host}"


def tunnel(host: str) -> str:
    return f"lw.rpc.{host}"


def clerk(server: int | str, host: str) -> str:
    """A host asks the clerk of the server that it is connected to."""
    return f"lw.clerk.{server}.{host}"


def line(host: str, connection: str) -> str:
    """Only this one connection of the host answers here."""
    return f"lw.line.{host}.{connection}"


def rival(host: str) -> str:
    """A machine that has the host's membership, and was refused its name, answers here."""
    return f"lw.rival.{host}"


def mail(host: str) -> str:
    return f"lw.mail.{host}"


def queue(project: str, agent: str) -> str:
    """The name of the queue that all hosts with this project and this agent share."""
    return token(f"{project}\0{agent}")


def work(queue: str) -> str:
    return f"lw.work.{queue}"


def claim(letter: str, host: str) -> str:
    return f"lw.claim.{letter}.{host}"


def entry(bucket: str, key: str) -> str:
    return f"$KV.{bucket}.{key}"


def stream_of(bucket: str) -> str:
    return f"KV_{bucket}"
