"""How a session's summary reads in `ls`, `show` and `status`."""

import os
import sys
from collections.abc import Sequence

from ..quantities import Size
from ..text import one_line
from ..work import describe_work
from .client import Json
from .terminal import LONGEST_CELL, age, styled, table_lines, terminal_columns, usage_text

HEADING = (
    *("ID", "STATE", "AGENT", "LAST", "WHERE", "QUEUE"),
    *("CPU", "MEMORY", "USAGE", "ACTIVE", "TITLE"),
)
DISPENSABLE = ("CPU", "MEMORY", "USAGE", "AGENT")  # On a narrow terminal, they go in this order.
SHORTEST_TITLE = 20
LONGEST_DIRECTORY = 24  # This holds on a terminal only.


def state_text(session: Json) -> str:
    if session["error"]:
        return "faulty"
    if session["handed_off"]:
        return "handed off"
    if session["state"] == "idle" and background(session):
        return "background"
    return str(session["state"]) + (f" #{session['place']}" if session["place"] else "")


def work_text(work: Sequence[Json]) -> str:
    return describe_work([(item["kind"], item["subject"]) for item in work])


def background(session: Json) -> str:
    # A daemon that has not been restarted since an upgrade gives no such list.
    return work_text(session.get("background", ()))


def has_failed(session: Json) -> bool:
    # A daemon that has not been restarted since an upgrade gives no `last_status`.
    return session.get("last_status") in ("failed", "interrupted")


def problem(session: Json) -> str:
    """Why the session cannot work, or else why its last turn went wrong. It may be empty."""
    text = session["error"] or session["blocked"] or session.get("last_error") or ""
    return one_line(text, LONGEST_CELL)


def print_sessions(sessions: list[Json]) -> None:
    """A terminal gets a problem or background work below its row. A pipe gets them in the row."""
    rows = [*map(_cells, sessions)]
    columns = list(HEADING)
    if room := terminal_columns():
        for row in rows:
            row["WHERE"] = _shortened(row["WHERE"])
        columns = _columns_that_fit(rows, room)
    else:
        columns += [name for name in ("PROBLEM", "BACKGROUND") if any(row[name] for row in rows)]
    heading, *lines = table_lines(columns, [[row[name] for name in columns] for row in rows])
    print(styled(heading, "1", sys.stdout))
    for line, row in zip(lines, rows, strict=True):
        print(line)
        if room and row["PROBLEM"]:
            print(styled(f"  {row['PROBLEM']}", "33", sys.stdout))
        if room and row["BACKGROUND"]:
            print(styled(f"  {one_line(row['BACKGROUND'], LONGEST_CELL)}", "2", sys.stdout))


def _cells(session: Json) -> dict[str, str]:
    cells = (
        session["id"],
        state_text(session),
        session["agent"],
        session.get("last_status") or "",
        session["project"] or session["cwd"],
        str(session["queued"] or ""),
        "" if session["cpu_percent"] is None else f"{session['cpu_percent']:.0f}%",
        str(Size(session["memory_bytes"])) if session["memory_bytes"] else "",
        usage_text(session),
        age(session["last_active"]),
        session["title"],
    )
    remarks = {"PROBLEM": problem(session), "BACKGROUND": background(session)}
    return dict(zip(HEADING, cells, strict=True)) | remarks


def _shortened(directory: str) -> str:
    home = os.path.expanduser("~")
    if f"{directory}/".startswith(f"{home}/"):
        directory = "~" + directory.removeprefix(home)
    is_long = len(directory) > LONGEST_DIRECTORY
    return "…" + directory[1 - LONGEST_DIRECTORY :] if is_long else directory


def _columns_that_fit(rows: list[dict[str, str]], room: int) -> list[str]:
    widths = {
        name: 2 + max(len(name), *(len(row[name]) for row in rows))
        for name in HEADING[:-1]
        if any(row[name] for row in rows)
    }
    for name in DISPENSABLE:
        if sum(widths.values()) + SHORTEST_TITLE > room:
            widths.pop(name, None)
    return [*widths, "TITLE"]
