"""What can become of a message: every status, and every change from one to another.

A message is `queued` when it is accepted. It is `sent` from just before it is written to an agent,
and `running` once it is in the conversation. It ends in an outcome, which nothing follows.

The table binds what the daemon chooses to do. It does not bind what is read from a file or learnt
from the conversation, since a crash or a repair can leave out any of the steps between.
"""

from typing import Literal

from ..records import Outcome

Status = Literal["queued", "sent", "running"] | Outcome
OPEN_STATUSES = ("queued", "sent", "running")

TRANSITIONS: dict[tuple[Status, Status], str] = {
    ("queued", "sent"): "It is about to be written to an agent, to begin a turn or to steer one.",
    ("queued", "running"): "It will never be sent, and enters the conversation to be told why.",
    ("queued", "cancelled"): "Someone withdrew it while no agent had it.",
    ("sent", "queued"): "There is proof that the agent never began it, so it may be sent again.",
    ("sent", "running"): "The agent began it, may have begun it, or refused it for good.",
    ("running", "answered"): "Its turn came to its end.",
    ("running", "failed"): "Its turn ended in an error or at a limit, or could not begin.",
    ("running", "interrupted"): "Its turn was stopped or cut off, or may have begun unseen.",
}


class ImpossibleTransitionError(RuntimeError):
    """This is a bug in longwatch. It is no `StoreError`, since no file or caller is at fault."""

    def __init__(self, message_id: str, before: Status | None, after: str) -> None:
        super().__init__(f"message {message_id} is {before or 'unknown'}, and cannot be {after}")
