"""Several sessions side by side, as `compare` shows them."""

from collections.abc import Sequence
from datetime import timedelta

from ...client.transport import Json
from ...wording.text import one_line, plural
from . import summary_text
from .terminal import print_table, usage_text

HEADING = ("SESSION", "AGENT", "STAGE", "CHECK", "REVIEW", "CHANGES", "TURNS", "TIME", "USAGE")
_VERDICTS = {"changes_requested": "rejected", "failed": "no verdict"}


def print_scorecards(cards: Sequence[Json]) -> None:
    problems = [[(summary_text.problem(card["session"]), "33")] for card in cards]
    print_table(HEADING, [*map(_row, cards)], problems)


def _row(card: Json) -> list[str]:
    session = card["session"]
    return [
        session["id"],
        session["provider"].partition("/")[2],
        session["stage"],
        _check(card),
        _review(session["review"]),
        summary_text.changes_text(session["changes"]) or ("none" if session["changes"] else "-"),
        str(card["answers"]),
        str(timedelta(seconds=round(card["seconds"]))),
        usage_text(session) or "-",
    ]


def _check(card: Json) -> str:
    if not card["check"]:
        return "-"
    outcome = card["check"]["outcome"].replace("_", " ")
    return (
        f"{outcome} (round {card['until']['round']})"
        if card["is_checked"]
        else f"{outcome} earlier"
    )


def _review(review: Json | None) -> str:
    if not review:
        return "-"
    if review["objects"] and review["verdict"] != "changes_requested":
        return "rejected"
    verdict = _VERDICTS.get(review["verdict"]) or str(review["verdict"])
    verdict += " in part" * bool(review["focus"] and verdict == "approved")
    found = f" ({plural(review['findings'], 'finding')})" * bool(review["findings"])
    return one_line(verdict + " earlier" * (review["is_current"] is False) + found)
