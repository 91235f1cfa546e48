"""Uses the search index directly when no daemon runs."""

import contextlib
import sqlite3
import time

import msgspec

from longwatch.store import Layout
from longwatch.store.search import queries
from longwatch.store.search.index import Index, is_damage
from longwatch.store.search.words import BadQueryError

from ..config import load_config
from ..errors import BadRequestError, DiskError, LongwatchError
from .client import Client, Json

PATIENCE_SECONDS = 1.0


def ask(client: Client, route: str, query: Json) -> Json:
    """As the daemon would answer."""
    layout = Layout(load_config(client.config_name).state_dir)
    if not layout.root.is_dir():
        raise LongwatchError(f"nothing is stored yet in {layout.root}")
    try:
        with contextlib.closing(Index(layout)) as index:
            try:
                return _answer(index, route, query)
            except sqlite3.Error as error:
                if not is_damage(error):
                    raise
                index.discard()
                return _answer(index, route, query)
    except BadQueryError as error:
        raise BadRequestError(str(error)) from None
    except (sqlite3.Error, OSError) as error:
        raise DiskError(f"cannot use the search index: {error}") from None


def _answer(index: Index, route: str, query: Json) -> Json:
    index.scan()
    total, deadline = len(index.behind), time.monotonic() + PATIENCE_SECONDS
    while index.behind and time.monotonic() < deadline:
        index.update()
    if index.behind:
        return {"indexing": {"done": total - len(index.behind), "total": total}}
    filters = msgspec.convert(query, queries.Filters)
    if route == "/v1/usage":
        answer: Json = {"rows": queries.usage(index, query["by"], filters)}
    else:
        hits, following = queries.search(index, query["q"], filters, query["limit"], query["after"])
        answer = {"hits": hits, "next": following}
    return dict(msgspec.to_builtins(answer), indexing=None)
