"""Commands that show an agent's work."""

import json
import os
import sys

import click

from ...client import operations
from ...client.autostart import ensure_daemon
from ...client.patches import exact_patch
from ...client.transport import Json, session_path
from ...config.host_names import qualified, split
from ...errors import ConflictError, LongwatchError
from ...wording.text import exact_line, plural
from ..connection import Client
from ..group import client_command, complete_session, json_option, session_argument
from ..output import diff_text
from ..output.pager import page
from ..output.terminal import note, print_json, print_table

CUT_FILES_NAMED = 20


@client_command()
@session_argument
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--stat", is_flag=True, help="List the files, with their counts of lines.")
@click.option("--turn", type=click.IntRange(1), metavar="N", help="Only what this turn changed.")
@click.option("--turns", "lists_turns", is_flag=True, help="List the turns, with their numbers.")
@click.option(
    "--against",
    metavar="SESSION",
    shell_complete=complete_session,
    help="Compare with that session's files, and not with the base.",
)
@click.option("--full", is_flag=True, help="Cut no file, however large the patch is.")
@json_option
def diff(
    client: Client,
    session: str,
    paths: tuple[str, ...],
    stat: bool,
    turn: int | None,
    lists_turns: bool,
    against: str | None,
    full: bool,
    as_json: bool,
) -> None:
    """Show all that a session changed: committed, uncommitted and untracked.

    In a pipe it is a patch that `git apply` takes. A PATH is a file or a directory, and starts at
    the top of the repository.
    """
    if lists_turns and (paths or stat or turn or full):
        raise click.UsageError("--turns cannot be given with a PATH, --stat, --turn or --full")
    if full and (stat or as_json):
        raise click.UsageError("--full gives only a patch, so it cannot have --stat or --json")
    if against is not None and (lists_turns or turn):
        raise click.UsageError("--against compares all files, so it cannot have --turn or --turns")
    ensure_daemon(client)
    session = client.resolve(session)
    other = None if against is None else operations.beside(session, client.resolve(against))
    client = client.patient(is_quiet=True)  # git may have a gigabyte of new files to read.
    query = {"turn": turn, "path": [*map(_as_known, paths)], "against": other}
    if lists_turns:
        _list_turns(client, session, as_json)
    elif full:
        _show_full(client, session, query)
    elif as_json:
        print_json(client.get(session_path(session, "changes"), stat=int(stat), **query))
    else:
        show_changes(client.get(session_path(session, "changes"), stat=int(stat), **query), stat)


def _as_known(path: str) -> str:
    """The daemon spells out the bytes of a name that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def show_changes(changes: Json, stat: bool) -> None:
    files = changes["files"]
    if files and stat:
        page(diff_text.stat_lines(changes))
    elif files and sys.stdout.isatty():
        page(diff_text.file_lines(files))
    else:
        sys.stdout.buffer.writelines(exact_patch(file) for file in files if not file["is_cut"])
        sys.stdout.flush()
    for text in changes["notes"]:
        note(text)
    if cut := [file for file in files if file["is_cut"]]:
        for file in cut[:CUT_FILES_NAMED]:
            note(f"cut: {diff_text.name_of(file)}")
        if (others := len(cut) - CUT_FILES_NAMED) > 0:
            note(f"cut: {plural(others, 'more file')}, which --json names")
        advice = "--full cuts nothing, and takes a PATH if you want only that"
        if not sys.stdout.isatty():
            raise LongwatchError(f"the patch lacks {plural(len(cut), 'file')}; {advice}")
        note(advice)


def _show_full(client: Client, session: str, query: Json) -> None:
    import shutil
    import tempfile

    # A file takes it first, so that a reader who lingers holds no connection open.
    with tempfile.TemporaryFile() as file:
        headers = client.download(session_path(session, "diff"), file, full=1, **query)
        is_empty = not file.tell()
        file.seek(0)
        if sys.stdout.isatty() and not is_empty:
            lines = (line.removesuffix(b"\n").decode(errors="backslashreplace") for line in file)
            page(diff_text.patch_lines(lines))
        else:
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.flush()
    for text in json.loads(headers["Longwatch-Notes"]):
        note(text)


def _list_turns(client: Client, session: str, as_json: bool) -> None:
    turns = list(client.pages(session_path(session, "changes", "turns"), "turns", limit=1000))
    if as_json:
        print_json(turns)
    elif not turns:
        note(f"session {session} has not finished a turn")
    else:
        rows = [(str(turn["number"]), turn["id"], _counts(turn), turn["prompt"]) for turn in turns]
        print_table(("TURN", "ID", "CHANGES", "PROMPT"), rows)


def _counts(turn: Json) -> str:
    if not (changes := turn["changes"]):
        return "not recorded"
    return diff_text.totals_text(changes) if changes["files"] else "none"


def _is_freed(client: Client, session_id: str) -> bool:
    from longwatch.store import Layout

    from ...workspaces import freed_marks

    return freed_marks.is_freed(Layout(client.config_file.state_dir), session_id)


@client_command("path")
@session_argument
def print_path(client: Client, session: str) -> None:
    """Print the directory that a session works in."""
    if client.is_running():
        summary = client.get(session_path(client.resolve(session)))
    else:
        summary = client.stored.summary(session)
    directory = summary["cwd"]
    if not directory:
        raise ConflictError(summary["error"] or f"session {summary['id']} has no directory")
    if host := split(summary["id"])[0]:  # This is how scp and rsync name it, and `cd` refuses it.
        return print(exact_line(qualified(host, directory)))
    if not os.path.isdir(directory):
        advice = "; its next message makes it" if summary["branch"] else ""
        if _is_freed(client, summary["id"]):
            advice = f", since it was unused and held no work, and so was freed{advice} again"
        raise ConflictError(
            f"{directory}, where session {summary['id']} works, does not exist{advice}"
        )
    if sys.stdout.isatty():
        print(exact_line(directory))
    else:
        sys.stdout.buffer.write(os.fsencode(directory) + b"\n")
        sys.stdout.flush()
