"""Stores work that could not start as a failed turn, so that it is told as any failure is."""

from trio import to_thread

from longwatch.store import ConversationTurn, Layout, catalog
from longwatch.store.inbox.inbox_log import Message
from longwatch.store.ledger import Ledger
from longwatch.store.repairs import log_repair

from .registry import Registry


async def store_refusal(
    registry: Registry, session_id: str, meta: catalog.Meta, message: Message, reason: str
) -> None:
    """Doing it again adds nothing.

    The session is a new one, since the one that was meant may be full, damaged or gone.
    """
    layout, news = registry.layout, registry.news
    registry.check_open()
    for turn in await to_thread.run_sync(_write, layout, session_id, meta, message, reason):
        news.turn_stored(session_id, turn)
    news.changed(session_id)
    with registry.use(session_id) as session:
        await session.open()  # It is marked unfinished, so this tells the journal of its turn.


def _write(
    layout: Layout, session_id: str, meta: catalog.Meta, message: Message, reason: str
) -> list[ConversationTurn]:
    """It appears whole or not at all. A boot would take half of it for a turn that was cut off."""
    if layout.session(session_id).exists():
        return []
    with (
        catalog.staged_session(layout, session_id, meta, []) as staging,
        Ledger(staging, session_id, record_raw=False, on_repair=log_repair) as ledger,
    ):
        ledger.open()
        ledger.accept(message)
        ledger.fail([message], "failed", reason, "start")
    return ledger.finished
