"""Reads sessions straight from disk when no daemon runs, so that looking starts no queued work."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from longwatch.store import Layout, history
from longwatch.store.errors import StoreError

from ..sessions import summaries
from ..sessions.session import explain
from .client import Json, choose_session


def sessions(state_dir: Path, limit: int) -> list[Json]:
    page = summaries.session_page(Layout(state_dir), limit, None, "", "recent")
    return [msgspec.to_builtins(summary) for summary in page.sessions]


def session(state_dir: Path, prefix: str) -> Json:
    layout = Layout(state_dir)
    name = choose_session(prefix, [key for key in layout.session_ids() if key.startswith(prefix)])
    summary: Json = msgspec.to_builtins(summaries.stored_summary(layout, name))
    return summary


def newest_turns(state_dir: Path, name: str) -> Iterator[Json]:
    layout = Layout(state_dir)
    try:
        for line in history.backwards(layout, name):
            yield msgspec.json.decode(msgspec.json.encode(history.whole(layout, name, line.record)))
    except (StoreError, OSError) as error:
        raise explain(error) from None
