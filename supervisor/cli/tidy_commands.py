"""Commands that put sessions away."""

import click

from ..client.autostart import ensure_daemon
from .client import Client, session_path
from .group import session_argument
from .naming import Caution
from .terminal import note


@click.command()
@session_argument
@click.option(
    "--force", is_flag=True, help="Discard uncommitted and unmerged work in its worktree."
)
@click.pass_obj
def rm(client: Client, session: str, force: bool) -> None:
    """End a session's agent, and delete the session."""
    ensure_daemon(client)
    session = client.resolve(session, Caution.STRICT)
    client.call("DELETE", session_path(session), force=int(force))
    note(f"removed session {session}")


COMMANDS = (rm,)
