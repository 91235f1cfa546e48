"""How schedules and their runs read in the terminal. Times are in each schedule's own zone."""

from collections.abc import Iterable
from datetime import datetime

from ...client.transport import Json
from ...config.quantities import Duration
from ...wording.text import one_line, show_controls
from . import summary_text
from .terminal import LONGEST_CELL, age, print_table, terminal_columns

HEADING = ("NAME", "STATE", "WHEN", "NEXT", "LAST", "SKIPPED", "MISSED", "TEXT")


def outcome(run: Json) -> str:
    return one_line(": ".join(filter(None, (run["status"], run["cause"]))), 2 * LONGEST_CELL)


def print_next_times(schedule: Json) -> None:
    if not schedule["next"]:
        print(f"{schedule['name']} has no more runs")
        return
    heading = f"{schedule['name']} runs {_when(schedule)} ({schedule['tz']})"
    times = "".join(f"\n  {time}" for time in _next_times(schedule))
    print(heading if schedule["at"] else f"{heading}, next at:{times}")


def print_added(schedule: Json) -> None:
    """The text is shown, since with NAME forgotten its first word has become the name."""
    print_next_times(schedule)
    if host := schedule["host"]:
        print(f"its host: {host}")
    if base := schedule["base"]:
        print(f"its base: {one_line(base, LONGEST_CELL)}")
    print(f"its text: {one_line(schedule['text'], LONGEST_CELL)}")


def _status(run: Json) -> str:
    """Only a run that is held up by another host has a cause before it has ended."""
    return "waits for its host" if run["status"] == "running" and run["cause"] else run["status"]


def replaced(old: Json) -> str:
    if old["state"] == "damaged":
        return f"replaced {old['name']}, which was damaged"
    state, text = "paused, and " * (old["state"] == "paused"), one_line(old["text"], LONGEST_CELL)
    return f"replaced {old['name']}, which was {state}set to run {_when(old)} ({old['tz']}): {text}"


def print_schedules(schedules: list[Json]) -> None:
    """A terminal gets a problem below its row. A pipe gets it in the row."""
    form = _form(due for schedule in schedules for due in schedule["next"][:1])
    rows, problems = [_cells(each, form) for each in schedules], [*map(_problem, schedules)]
    if not terminal_columns() and any(problems):
        rows = [[*row, problem] for row, problem in zip(rows, problems, strict=True)]
        print_table([*HEADING, "PROBLEM"], rows)
    else:
        print_table(HEADING, rows, [[(problem, "33")] for problem in problems])


def print_schedule(schedule: Json) -> None:
    until, timeout = schedule["until"], schedule["timeout"]
    facts = {
        "name": schedule["name"],
        "state": schedule["state"],
        "problem": schedule["error"],
        "when": _when(schedule),
        "zone": schedule["tz"],
        "catch-up": "" if schedule["catch_up"] else "off",
        "next": ", ".join(_next_times(schedule)),
        "host": schedule["host"],
        **{key: schedule[key] for key in ("session", "provider", "cwd", "project")},
        "worktree": {True: "yes", False: "no", None: ""}[schedule["worktree"]],
        "base": schedule["base"],
        **summary_text.described_settings(schedule["settings"]),
        "until": until and f"{until['command'] or 'its project check'} (rounds: {until['rounds']})",
        "schema": "" if schedule.get("schema") is None else "each answer must fit one",
        "land": "once it has passed" if schedule["land"] else "",
        "timeout": timeout and str(Duration(timeout)),
        "added by": schedule["added_by"] and f"the agent of session {schedule['added_by']}",
        "so far": ", ".join(f"{kind} {n:,}" for kind, n in schedule["totals"].items() if n),
        "text": schedule["text"],
    }
    shown = {f"{label}:": value for label, value in facts.items() if value}
    width = max(map(len, shown))
    print(show_controls("\n".join(f"{label:{width}} {value}" for label, value in shown.items())))
    if runs := schedule["runs"]:
        print()
        heading = ("DUE", "TRIGGER", "OUTCOME", "SESSION", "CAUSE")
        form = _form(run["due"] for run in runs)
        print_table(heading, [_run_cells(run, schedule, form) for run in reversed(runs)])


def _cells(schedule: Json, form: str) -> list[str]:
    last, totals = schedule["last"], schedule["totals"]
    return [
        schedule["name"],
        schedule["state"],
        "once" if schedule["at"] else _when(schedule),
        _time(schedule["next"][0], schedule, form) if schedule["next"] else "",
        f"{_status(last)}, {age(last['started_at'] or last['due'])}" if last else "",
        str(totals["skipped"] or ""),
        str(totals["missed"] or ""),
        one_line(schedule["text"], 40),
    ]


def _run_cells(run: Json, schedule: Json, form: str) -> list[str]:
    status = _status(run) + (f" {run['count']:,} times" if run["count"] > 1 else "")
    trigger = run["trigger"].replace("_", "-")
    return [_time(run["due"], schedule, form), trigger, status, run["session"], run["cause"]]


def _problem(schedule: Json) -> str:
    last = schedule["last"] or {"cause": "", "status": ""}
    waits = last["status"] == "waiting" and f"session {last['session']} waits for a person"
    return one_line(schedule["error"] or waits or last["cause"], LONGEST_CELL)


def _when(schedule: Json) -> str:
    if schedule["every"]:
        return f"every {_interval(schedule['every'])}"
    if schedule["at"]:
        return f"once, at {_time(schedule['at'], schedule, _form([schedule['at']]))}"
    return f"cron {schedule['cron']}" if schedule["cron"] else ""


def _interval(seconds: int) -> str:
    """Unlike a `Duration`, it is never rounded."""
    units = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
    return next(f"{seconds // length}{unit}" for unit, length in units if seconds % length == 0)


def _next_times(schedule: Json) -> list[str]:
    return [_time(due, schedule, _form(schedule["next"])) for due in schedule["next"]]


def _form(timestamps: Iterable[str]) -> str:
    """The times of one list all have seconds, or none has."""
    has_seconds = any(datetime.fromisoformat(timestamp).second for timestamp in timestamps)
    return "%a %Y-%m-%d %H:%M:%S %Z" if has_seconds else "%a %Y-%m-%d %H:%M %Z"


def _time(timestamp: str, schedule: Json, form: str) -> str:
    from ...config.zones import find_zone

    time = datetime.fromisoformat(timestamp).astimezone(find_zone(schedule["tz"]))
    return time.strftime(form)
