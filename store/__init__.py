"""Sessions as plain files. Synchronous, and usable without the daemon."""

from .blobs import MAX_ASSISTANT_TURN_BYTES
from .history import load_turns
from .inflight import load_inflight
from .layout import Layout
from .records import Attachment, ConversationTurn, InflightEntry, TurnEvent
from .repairs import Repair
from .store import Store, recover_inflight

__all__ = [
    "MAX_ASSISTANT_TURN_BYTES",
    "Attachment",
    "ConversationTurn",
    "InflightEntry",
    "Layout",
    "Repair",
    "Store",
    "TurnEvent",
    "jsonl",
    "load_inflight",
    "load_turns",
    "recover_inflight",
]
