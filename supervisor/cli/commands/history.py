"""Commands for finding, sharing and accounting for what was said."""

import contextlib
import csv
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

from ...client.transport import Json, session_path
from ...config.host_names import split
from ...config.zones import local_zone_name
from ...errors import BadRequestError, LongwatchError, MissingError
from ...wording.text import plural, show_controls
from ..connection import Client
from ..group import (
    as_text,
    client_command,
    complete_file,
    complete_provider,
    complete_session,
    exact_option,
    family_option,
    json_option,
    project_filter_option,
    reachable,
    session_argument,
    together,
)
from ..inputs import typed_text, working_directory
from ..output.terminal import age, note, print_json, print_table, say, styled
from .hosts import all_hosts_option, mention_silence, require_control

SUFFIXES = {".json": "json", ".html": "html", ".htm": "html"}
GROUPINGS = ("day", "project", "provider", "model", "session")
COUNTS = ("turns", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


_filters = together(
    all_hosts_option,
    click.option(
        "-s",
        "--session",
        metavar="ID",
        shell_complete=complete_session,
        callback=reachable,
        help="Only this session.",
    ),
    exact_option,
    project_filter_option,
    click.option(
        "--provider",
        metavar="NAME",
        help="Only this provider.",
        shell_complete=complete_provider,
        callback=as_text,
    ),
    click.option("--source", metavar="NAME", callback=as_text, help="Such as cli, slack or web."),
    click.option("--since", metavar="DATE", help="A date like 2030-01-31, or an age like 7d."),
    click.option("--until", metavar="DATE", help="Up to and including this day."),
    click.option(
        "--tz", metavar="ZONE", callback=as_text, help="Whose days count. Default: your zone."
    ),
)


def _session_filter(client: Client, name: str) -> str:
    """Strict, since a report does not show whose figures it has. A missing session has none."""
    try:
        return client.resolve(name) if client.is_running() else client.stored.resolve(name)
    except MissingError as error:
        note(str(error))
        return name


def _ask_index(client: Client, route: str, **query: Any) -> Json:
    """The answer from the whole history. While the index is being built, a bar shows how far."""
    if query.pop("all_hosts", False) or split(query.get("session") or "")[0]:
        require_control(client)
        query["all_hosts"] = True
    with contextlib.suppress(BadRequestError):  # If our zone has no name, the daemon's must do.
        query["tz"] = query.get("tz") or local_zone_name()

    def ask() -> Json:
        if client.is_running():
            return client.get(route, **query)
        from ..offline import stored_index

        return stored_index.ask(client, route, query)

    answer = ask()
    if answer["indexing"]:
        total = answer["indexing"]["total"]
        with click.progressbar(length=total, label="Indexing", file=sys.stderr) as bar:
            while progress := answer["indexing"]:
                bar.update(max(0, total - (progress["total"] - progress["done"]) - bar.pos))
                answer = ask()
            bar.update(total - bar.pos)
    mention_silence(answer)
    return answer


@client_command()
@click.argument("words", nargs=-1, required=True)
@_filters
@click.option(
    "-n", "--limit", type=click.IntRange(1, 1000), default=20, metavar="N", help="Default: 20 hits."
)
@click.option("--after", metavar="NEXT", help="Go on from where an earlier search ended.")
@json_option
def search(client: Client, /, words: tuple[str, ...], as_json: bool, **query: Any) -> None:
    """Find turns that have all the WORDS, in a prompt, an answer or a command. Newest first."""
    if query["session"]:
        query["session"] = _session_filter(client, query["session"])
    page = _ask_index(client, "/v1/search", q=typed_text(" ".join(words)), **query)
    if as_json:
        print_json(page["hits"])
    for hit in () if as_json else page["hits"]:
        facts = (hit["role"], hit["project"], hit["provider"], age(hit["ts"]))
        print(
            styled(hit["session"], "1", sys.stdout), show_controls(" · ".join(filter(None, facts)))
        )
        edges = [0, *(edge for mark in hit["marks"] for edge in mark), None]
        pieces = [show_controls(hit["snippet"][start:end]) for start, end in pairwise(edges)]
        pieces[1::2] = [styled(piece, "1;33", sys.stdout) for piece in pieces[1::2]]
        print("    " + "".join(pieces))
    if page["next"]:
        note(f"there are more: add --after {page['next']}")
    elif not page["hits"]:
        note("nothing found")


@client_command()
@click.option("--by", type=click.Choice(GROUPINGS), help="Default: day, or session for a family.")
@family_option
@_filters
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def usage(
    client: Client, /, by: str | None, family: str | None, as_json: bool, as_csv: bool, **query: Any
) -> None:
    """Report tokens and cost."""
    if family == "" or (family and query["session"]):
        raise click.UsageError("--family needs a session's name, and no --session beside it")
    by = by or ("session" if family else "day")
    query |= {"session": family, "family": True} if family else {}
    if as_json and as_csv:
        note("warning: --csv is ignored, because of --json")
    rows = _usage_rows(client, by=by, **query)
    if as_json:
        print_json(rows)
    elif as_csv:
        writer = csv.writer(sys.stdout)
        writer.writerow([by, *COUNTS, "cost_usd", "unpriced_turns"])
        for row in rows:
            cost = "unknown" if row["cost_usd"] is None else f"{row['cost_usd']:.6f}"
            writer.writerow(
                [_as_cell(row["key"]), *(row[k] for k in COUNTS), cost, row["unpriced_turns"]]
            )
    else:
        costs = [row["cost_usd"] for row in rows if row["cost_usd"] is not None]
        total = {key: sum(row[key] for row in rows) for key in (*COUNTS, "unpriced_turns")}
        rows = [*rows, total | {"key": "total", "cost_usd": sum(costs) if costs else None}]
        heading = (by.upper(), "TURNS", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "COST")
        print_table(
            heading, [(r["key"] or "-", *(f"{r[k]:,}" for k in COUNTS), _cost(r)) for r in rows]
        )


def _usage_rows(client: Client, /, session: str | None, **query: Any) -> list[Json]:
    def rows(**query: Any) -> list[Json]:
        return list(_ask_index(client, "/v1/usage", **query)["rows"])

    # A removed session still has figures, so its name is neither missing nor short for another.
    if session and not rows(by="session", session=typed_text(session)):
        session = _session_filter(client, session)
    return rows(session=session, **query)


def _as_cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + show_controls(text) if text.lstrip()[:1] in tuple("=+-@") else show_controls(text)


def _cost(row: Json) -> str:
    if row["cost_usd"] is None:
        return "unknown" if row["turns"] else "-"
    known = f"${row['cost_usd']:,.{4 if row['cost_usd'] < 1 else 2}f}"
    return known + (f" + {row['unpriced_turns']} unknown" if row["unpriced_turns"] else "")


@client_command()
@session_argument
@click.option(
    "-f",
    "--format",
    "kind",
    type=click.Choice(["markdown", "md", "json", "html"]),
    help="Default: by the output's name, or else markdown.",
)
@click.option(
    "-o", "--output", metavar="FILE", shell_complete=complete_file, help="Default: stdout."
)
def export(client: Client, session: str, kind: str | None, output: str | None) -> None:
    """Write a session's finished turns as Markdown, JSON, or one HTML page."""
    from ...render.export import FORMATS

    if client.is_running():
        summary = client.get(session_path(client.resolve(session)))
        turns = client.pages(session_path(summary["id"], "turns"), "turns", limit=1000)
    else:
        summary = client.stored.summary(session)
        turns = client.stored.turns(summary["id"], newest_first=False)
    kept = ("id", "title", "project", "provider", "cwd", "created_at", "usage")
    kind = kind or SUFFIXES.get(Path(output or "").suffix.lower())
    pieces = FORMATS[kind if kind in FORMATS else "markdown"]({k: summary[k] for k in kept}, turns)
    try:
        with click.open_file(output or "-", "w", encoding="utf-8", atomic=bool(output)) as file:
            file.writelines(pieces)
    except OSError as error:
        if not output:
            raise
        raise LongwatchError(f"cannot write {output}: {error.strerror}") from None


@client_command("import-wick")
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--cwd",
    type=click.Path(exists=True, file_okay=False),
    default=".",
    help="Where the sessions' agents will work. Default: the current directory.",
)
@click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")
@json_option
def import_wick(client: Client, directory: Path, cwd: str, dry_run: bool, as_json: bool) -> None:
    """Bring in wick's sessions, under the same ids. DIRECTORY is not changed."""
    import msgspec

    from longwatch.store import Layout
    from longwatch.store.wick.importer import find_sessions, import_session

    config = client.load_config()
    layout = Layout(config.state_dir)
    providers = {name: provider.type for name, provider in config.providers.items()}
    if not (found := list(find_sessions(directory))):
        raise LongwatchError(f"{directory} holds no wick sessions; try ~/.wick/agents")
    cwd, outcomes = working_directory(cwd), []
    for name, folder in found:
        outcome = import_session(
            layout, name, folder, cwd=cwd, providers=providers, dry_run=dry_run
        )
        outcomes.append(outcome)
        if not as_json:
            count = f", {plural(outcome.turns, 'turn')}" if outcome.turns else ""
            say("\n    ".join([f"{name}: {outcome.result}{count}", *outcome.notes]))
    if as_json:
        print_json(msgspec.to_builtins(outcomes))
    sys.exit(any(outcome.result in ("failed", "id taken") for outcome in outcomes))
