"""Uses the search index directly when no daemon runs."""

import contextlib
import time

import msgspec

from longwatch.store import Layout
from longwatch.store.search import queries
from longwatch.store.search.index import Index
from longwatch.store.search.indexer import PATIENCE_SECONDS, Indexer, UnusableIndexError
from longwatch.store.search.words import BadQueryError

from ...client.transport import Json, Transport
from ...config.loader import load_config
from ...errors import BadRequestError, DiskError, LongwatchError


def ask(client: Transport, route: str, query: Json) -> Json:
    """As the daemon would answer."""
    layout = Layout(load_config(client.config_name).state_dir)
    if not layout.root.is_dir():
        raise LongwatchError(f"nothing is stored yet in {layout.root}")
    try:
        with contextlib.closing(Indexer(layout, on_repair=lambda repair: None)) as indexer:
            # Until the index has caught up, the command shows only progress and asks again.
            answer, backlog = indexer.ask(
                lambda index: {} if index.behind else _answer(index, route, query),
                deadline=time.monotonic() + PATIENCE_SECONDS,
            )
    except BadQueryError as error:
        raise BadRequestError(str(error)) from None
    except UnusableIndexError as error:
        raise DiskError(str(error)) from None
    return answer | {"indexing": backlog._asdict() if backlog else None}


def _answer(index: Index, route: str, query: Json) -> Json:
    filters = msgspec.convert(query, queries.UsageFilters)
    if route == "/v1/usage":
        answer: Json = {"rows": queries.usage(index, query["by"], filters)}
    else:
        hits, following = queries.search(index, query["q"], filters, query["limit"], query["after"])
        answer = {"hits": hits, "next": following}
    return dict(msgspec.to_builtins(answer))
