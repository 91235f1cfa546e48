"""A page of a session's finished turns."""

import contextlib
from typing import Literal

from longwatch.store import Layout, catalog, history
from longwatch.store.errors import CorruptError

from ...errors import BadRequestError
from .. import schemas
from . import feed, turn_numbers, turn_views

MAX_PAGE_CHARS = 8 * 1024 * 1024

TurnOrder = Literal["oldest", "newest"]


def turn_page(
    layout: Layout,
    session_id: str,
    end: int,
    limit: int,
    after: str | None,
    order: TurnOrder,
    count: bool = False,
    before: int | None = None,
) -> schemas.TurnPage:
    """It blocks. `after` and `next` are offsets in the file, so any page costs the same."""
    catalog.read_meta(layout, session_id)
    if after is not None and not (after.isascii() and after.isdigit() and len(after) < 16):
        raise BadRequestError(f"after={after[:60]!r} is not the `next` of a page of turns")
    end = end if before is None else min(before, end)
    if order == "oldest":
        lines = history.forwards(layout, session_id, start := int(after or 0), end)
    else:
        lines = history.backwards(layout, session_id, start := min(int(after or end), end))
    page, weight = schemas.TurnPage([], None), 0
    for line in lines:
        if len(page.turns) == limit or weight > MAX_PAGE_CHARS:
            page.next = str(line.start if order == "oldest" else line.end)
            break
        page.turns.append(turn_views.shown_turn(layout, session_id, line.record))
        weight += feed.weigh(page.turns[-1])
    if count:
        with contextlib.suppress(CorruptError):  # Damage far back must not hide this page.
            page.answers_before = known = history.count_answers(layout, session_id, min(start, end))
            if order == "newest":
                known -= sum(turn.role == "assistant" for turn in page.turns)
            turns = page.turns if order == "oldest" else page.turns[::-1]
            turn_numbers.number_answers(layout, session_id, turns, known)
    return page
