"""Reads sessions straight from disk when no daemon runs, so that looking starts no queued work."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from longwatch.store import Layout, catalog, history
from longwatch.store.errors import StoreError

from ...client.transport import Json
from ...config.loader import load_config
from ...errors import ConfigError, DamagedError
from ...service import schemas
from ...service.history import turn_views
from ...service.sessions import summaries
from ...service.sessions.listing_cache import ListingCache
from ...sessions import settings
from ...sessions.faults import explain
from ..session_names import Caution, choose_session


def sessions(state_dir: Path, filters: Json, limit: int, after: str | None) -> Json:
    layout, wanted = Layout(state_dir), msgspec.convert(filters, schemas.SessionFilter)
    found = summaries.candidates(ListingCache(layout), wanted, {}, (), "recent", after or "")
    page: Json = msgspec.to_builtins(summaries.session_page(layout, found, wanted, limit))
    return page | {"sessions": [_marked(state_dir, summary) for summary in page["sessions"]]}


def resolve(state_dir: Path, prefix: str, caution: Caution) -> str:
    matches = [name for name in Layout(state_dir).session_ids() if name.startswith(prefix)]
    return choose_session(prefix, matches, caution)


def session(state_dir: Path, prefix: str, caution: Caution = Caution.LOOKING) -> Json:
    name = resolve(state_dir, prefix, caution)
    summary: Json | None = msgspec.to_builtins(summaries.stored_summary(Layout(state_dir), name))
    if not summary:
        raise DamagedError(f"session {name} lacks some of its files; `longwatch fsck` names them")
    return _marked(state_dir, summary)


def _marked(state_dir: Path, summary: Json) -> Json:
    """Only a daemon can tell what state its work is in, so `state` is left as idle."""
    return summary | ({"unfinished": True} if is_unfinished(state_dir, summary["id"]) else {})


def settings_of(config_name: str | None, summary: Json) -> Json:
    """The field that a snapshot would have, or nothing if it cannot be worked out."""
    try:
        config = load_config(config_name)
        meta = catalog.read_meta(Layout(config.state_dir), summary["id"])
    except (ConfigError, StoreError, OSError):
        return {}
    provider = settings.resolve(config, meta, summary["agent"], summary["provider"])
    return {"settings": msgspec.to_builtins(summaries.shown_settings(meta, provider))}


def turns(state_dir: Path, name: str, *, newest_first: bool) -> Iterator[Json]:
    layout = Layout(state_dir)
    try:
        for line in (history.backwards if newest_first else history.forwards)(layout, name):
            turn = turn_views.shown_turn(layout, name, line.record)
            yield msgspec.json.decode(msgspec.json.encode(turn))
    except (StoreError, OSError) as error:
        raise explain(error) from None


def count_answers(state_dir: Path, name: str) -> int | None:
    """None if they cannot be counted. The turns after the damage can still be shown."""
    try:
        return history.count_answers(Layout(state_dir), name)
    except (StoreError, OSError):
        return None


def is_unfinished(state_dir: Path, name: str) -> bool:
    """Whether a daemon would have something to do for the session."""
    return Layout(state_dir).unfinished_mark(name).exists()
