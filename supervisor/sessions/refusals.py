"""Stores work that could not start as a failed turn, so that it is told as any failure is."""

import contextlib

from trio import to_thread

from longwatch.store import ConversationTurn, catalog
from longwatch.store.errors import AlreadyExistsError
from longwatch.store.inbox import Message
from longwatch.store.ledger import Ledger

from ..errors import MissingError
from .registry import Registry


async def store_refusal(
    registry: Registry, session_id: str, meta: catalog.Meta, message: Message, reason: str
) -> None:
    """Doing it again adds nothing.

    The session is a new one, since the one that was meant may be full, damaged or gone. It has no
    agent, so a message that a crash leaves queued there can only fail.
    """
    layout, news = registry.layout, registry.news

    def write() -> list[ConversationTurn]:
        with contextlib.suppress(AlreadyExistsError):
            catalog.create_session(layout, session_id, meta, [])
        with Ledger(
            layout, session_id, record_raw=False, on_repair=news.repaired, journal=news.journal
        ) as ledger:
            ledger.open()
            if not ledger.inbox.find(message.id):
                ledger.accept(message)
            if message.id in ledger.inbox.open:
                ledger.fail([message], "failed", reason, "start")
            ledger.mark_finished()
            return ledger.finished

    registry.check_open()
    if registry.is_active(session_id):
        # It holds the files, and itself ends a message that it finds there.
        with contextlib.suppress(MissingError), registry.use(session_id) as session:
            await session.find(message.id)
            return
    for turn in await to_thread.run_sync(write):
        news.turn_stored(session_id, turn)
    news.changed(session_id)
    news.look_at_journal()
