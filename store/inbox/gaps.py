"""Works out what an inbox lacks, from the conversation. Nothing here writes."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ..records import ConversationTurn, as_moment
from .inbox_log import Message, Progress, digest_of
from .statuses import OPEN_STATUSES


def progress_after(turn: ConversationTurn, before: Progress) -> Progress:
    """What a stored turn that names a message says of it."""
    if turn.status:
        return Progress(before.id, turn.status, turn_id=turn.id, digest=before.digest)
    if before.status in ("queued", "sent"):
        return Progress(before.id, "running", before.token, before.run)
    return before


def missing_records(
    turns: Iterable[ConversationTurn],
    known: Mapping[str, Progress],
    open_messages: Mapping[str, Message],
    agent: str,
) -> list[Message | Progress]:
    """The records that make the inbox agree with all of the conversation."""
    found: dict[str, Progress] = {}
    unanswered: dict[str, Message] = {}
    for turn in turns:
        for key in turn.message_ids:
            before = found.get(key) or known.get(key) or Progress(key, "queued")
            if turn.role != "assistant" and key not in known and not turn.text_blob:
                before = replace(before, digest=digest_of(turn.text))
            found[key] = after = progress_after(turn, before)
            if after.status not in OPEN_STATUSES:
                unanswered.pop(key, None)
            elif turn.role != "assistant" and key not in open_messages:
                unanswered[key] = Message(
                    id=key, at=as_moment(turn.ts), agent=agent, text=turn.text
                )
    changes = [now for key, now in found.items() if now != known.get(key) or key in unanswered]
    return [*unanswered.values(), *changes]
