"""Several sessions side by side, as `compare` shows them."""

from collections.abc import Sequence
from datetime import timedelta

from ...client.transport import Json
from . import summary_text
from .terminal import print_table, usage_text

HEADING = ("SESSION", "AGENT", "STAGE", "CHECK", "REVIEW", "CHANGES", "TURNS", "TIME", "USAGE")


def print_scorecards(cards: Sequence[Json]) -> None:
    problems = [[(summary_text.problem(card["session"]), "33")] for card in cards]
    print_table(HEADING, [*map(_row, cards)], problems)


def _row(card: Json) -> list[str]:
    session = card["session"]
    return [
        session["id"],
        session["provider"].partition("/")[2],
        session["stage"],
        card["check_brief"] or "-",
        card["review_brief"] or "-",
        summary_text.changes_text(session["changes"]) or ("none" if session["changes"] else "-"),
        str(card["answers"]),
        str(timedelta(seconds=round(card["seconds"]))),
        usage_text(session) or "-",
    ]
