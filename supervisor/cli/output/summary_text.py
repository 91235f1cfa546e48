"""How a session's summary reads in `ls`, `show` and `status`."""

import os
from collections.abc import Sequence

from ...client.transport import Json
from ...config.quantities import Size
from ...config.session_settings import SETTINGS, shown_value
from ...wording import check_facts
from ...wording.text import one_line, plural
from ...wording.turn_facts import held_advice
from ...wording.work_facts import describe_work
from .terminal import LONGEST_CELL, Remarks, age, print_table, terminal_columns, usage_text

PAGE = 1000
SCREENFUL = 50
HEADING = (
    *("ID", "STATE", "AGENT", "LAST", "WHERE", "QUEUE"),
    *("CPU", "MEMORY", "USAGE", "ACTIVE", "TITLE"),
)
OCCASIONAL = (
    "PROBLEM",
    "BACKGROUND",
    "CHECK",
    "PARENT",
    "PULL",
)  # A pipe gets those that have a value.
OF_WORKTREES = ("BRANCH", "CHANGES")  # So does it with these, and so does a terminal.
# On a narrow terminal, they go in this order.
DISPENSABLE = ("CPU", "MEMORY", "LAST", "USAGE", "AGENT", "PARENT", "CONFINED", "STATE")
SHORTEST_TITLE = 20
SHORTEST_CUT_ID = 20
SHORTEST_TITLE_BESIDE_A_BRANCH = 12
LONGEST_DIRECTORY = 24  # This holds on a terminal only.
UNFINISHED = (
    "an unfinished session has work or an agent that the next daemon takes up; "
    "`longwatch wait`, `approve`, `deny` or `stop` for it starts one"
)


def state_text(session: Json) -> str:
    if session["error"]:
        return "faulty"
    if session.get("unfinished"):
        return "unfinished"
    if session["archived"] and session["state"] == "idle":
        return "archived"
    if session["handed_off"]:
        return "handed off"
    if session["paused"]:
        return "paused"
    if session["state"] == "idle" and session["held"]:
        return "held"
    if session["state"] == "idle" and background(session):
        return "background"
    if session["state"] == "running" and session["checking"]:
        return "checking"
    return str(session["state"]) + (f" #{session['place']}" if session["place"] else "")


def work_text(work: Sequence[Json]) -> str:
    return describe_work([(item["kind"], item["subject"]) for item in work])


def background(session: Json) -> str:
    return work_text(session["background"])


def held_text(session: Json) -> str:
    """It is empty if no message is held."""
    if not (count := session["held"]):
        return ""
    return f"{plural(count, 'message')} held; {held_advice(session['id'])}"


def check_text(session: Json) -> str:
    """The check that is running. It may be empty."""
    if not (until := session["checking"]):
        return ""
    step = check_facts.step_name(until, session["step"])
    return one_line(f"check {until['round']} of {until['rounds']}: {step}", LONGEST_CELL)


def changes_text(changes: Json | None, *, is_short: bool = False) -> str:
    """It is empty if no file has changed. Changes that are in no line are never shortened away."""
    if not changes or not changes["files"]:
        return ""
    files = plural(changes["files"], "file")
    lines = f"+{changes['added']:,} \N{MINUS SIGN}{changes['removed']:,}"
    if is_short:
        return lines if changes["added"] or changes["removed"] else files
    return f"{files}, {lines}"


def worktree_text(session: Json) -> str:
    """It is empty for a session that has no worktree."""
    if not (branch := session["branch"]):
        return ""
    start = f" from {session['base']}" if session["base"] else ""
    changes = session["changes"] and (changes_text(session["changes"]) or "no changes")
    facts = f"branch {branch}{start}", session["repository"], changes, session["stage"]
    return " · ".join(dict.fromkeys(filter(None, facts)))


def has_failed(session: Json) -> bool:
    return session["last_status"] in ("failed", "interrupted")


def problem(session: Json) -> str:
    """Why the session cannot work, or else why its last turn went wrong. It may be empty."""
    text = session["error"] or session["blocked"] or session["last_error"] or ""
    if not text and session["landing"] and session["stage"] == "needs you":
        text = session["landing"]["detail"]
    if not text and session["pull_request"]:
        text = session["pull_request"]["detail"]
    return one_line(text, LONGEST_CELL)


def print_sessions(sessions: list[Json]) -> None:
    """A terminal gets a problem or ongoing work below its row. A pipe gets them in the row."""
    rows = [*map(_cells, sessions)]
    columns = list(HEADING)
    below: list[Remarks] = []
    if room := terminal_columns():
        for row, session in zip(rows, sessions, strict=True):
            # A worktree's own path is in the state directory, and tells a person nothing.
            where = session["project"] or session["repository"] or session["cwd"]
            row["WHERE"], row["BRANCH"] = _shortened(where), _shortened(row["BRANCH"])
            row["CHANGES"] = changes_text(session["changes"], is_short=True)
            remarks = row["BACKGROUND"], row["CHECK"], row["PULL"], held_text(session)
            work = [(one_line(remark, LONGEST_CELL), "2") for remark in remarks]
            if len(row["ID"]) > (longest := max(SHORTEST_CUT_ID, room // 5)):
                work.insert(0, (row["ID"], "2"))  # One long id must not widen every row.
                row["ID"] = row["ID"][: longest - 1] + "…"
            below.append([(row["PROBLEM"], "33"), *work])
        columns = _make_fit(rows, room)
    else:
        extra = (*OCCASIONAL, *OF_WORKTREES, "CONFINED")
        columns += [name for name in extra if any(row[name] for row in rows)] + ["STAGE"]
    print_table(columns, [[row[name] for name in columns] for row in rows], below)


def _cells(session: Json) -> dict[str, str]:
    cells = (
        session["id"],
        state_text(session),
        session["agent"],
        session["last_status"] or "",
        session["project"] or session["cwd"],
        str(session["queued"] + session["held"] or ""),
        "" if session["cpu_percent"] is None else f"{session['cpu_percent']:.0f}%",
        str(Size(session["memory_bytes"])) if session["memory_bytes"] else "",
        usage_text(session),
        age(session["last_active"]),
        session["title"],
    )
    remarks = (
        problem(session),
        background(session),
        check_text(session),
        session["parent"] or session["reviewer_of"],
        (session["pull_request"] or {}).get("brief", ""),
        session["branch"],
        changes_text(session["changes"]),
    )
    row = dict(zip((*HEADING, *OCCASIONAL, *OF_WORKTREES), (*cells, *remarks), strict=True))
    return row | {"CONFINED": "yes" * session["confined"], "STAGE": session["stage"]}


def _shortened(directory: str) -> str:
    home = os.path.expanduser("~")
    if f"{directory}/".startswith(f"{home}/"):
        directory = "~" + directory.removeprefix(home)
    is_long = len(directory) > LONGEST_DIRECTORY
    return "…" + directory[1 - LONGEST_DIRECTORY :] if is_long else directory


def _make_fit(rows: list[dict[str, str]], room: int) -> list[str]:
    """The columns to show. With no room for both, a branch takes the place of its repository."""
    split = HEADING.index("WHERE") + 1
    every = (
        "ID",
        "STAGE",
        *HEADING[1:split],
        *OF_WORKTREES,
        *HEADING[split:-1],
        "PARENT",
        "CONFINED",
    )
    columns = [name for name in every if any(row[name] for row in rows)]

    def room_for_title() -> int:
        widths = (max(len(name), *(len(row[name]) for row in rows)) for name in columns)
        return room - sum(2 + width for width in widths)

    for name in DISPENSABLE:
        if name in columns and room_for_title() < SHORTEST_TITLE:
            columns.remove(name)
    if "BRANCH" in columns and room_for_title() < SHORTEST_TITLE:
        columns.remove("BRANCH")
        for row in rows:
            row["WHERE"] = row["BRANCH"] or row["WHERE"]
        if "ACTIVE" in columns and room_for_title() < SHORTEST_TITLE_BESIDE_A_BRANCH:
            columns.remove("ACTIVE")
        if room_for_title() < len("TITLE"):  # A count that is cut would read as a smaller one.
            columns.remove("WHERE")
    return [*columns, "TITLE"]


def described_settings(settings: Json) -> dict[str, str]:
    """Each setting's name and value, in words for a person. An unset one is empty."""
    words = {each.words: shown_value(settings[name]) for name, each in SETTINGS.items()}
    return words | {"env": ", ".join(settings["env"])}
