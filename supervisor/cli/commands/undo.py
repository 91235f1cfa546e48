"""`longwatch undo`."""

import click

from ...client.transport import session_path
from ...wording.text import exact_line
from ..connection import Client
from ..group import client_command, session_argument
from ..output.terminal import note, print_json


@client_command()
@session_argument
@click.option(
    "--to",
    type=click.IntRange(min=0),
    metavar="N",
    help="Restore the files as turn N left them. 0 is the start.",
)
@click.option("--redo", is_flag=True, help="Take back the last undo.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def undo(client: Client, session: str, to: int | None, redo: bool, as_json: bool) -> None:
    """Put a worktree's files back as they were before the last turn."""
    if redo and to is not None:
        raise click.UsageError("give --to or --redo, not both")
    session = client.resolve_to_change(session)
    undone = client.patient(is_quiet=True).post(session_path(session, "undo"), to=to, redo=redo)
    if as_json:
        return print_json(undone)
    note(undone["summary"])
    for path in undone["kept"]:
        note(f"left as it is, since no snapshot could hold it: {exact_line(path)}")
    if undone["changes"]["files"]:
        note(f"`longwatch undo {session} --redo` takes this back")
    elif to is None and not redo:
        note(f"`longwatch diff {session} --turns` lists the turns, and `undo --to N` goes to one")
