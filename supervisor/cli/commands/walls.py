"""Commands that lead into a session's walls."""

import contextlib
import os
import sys

import click

from ...client.transport import session_path
from ...config.host_names import split
from ...errors import LongwatchError, UnsupportedError
from ..connection import Client
from ..group import client_command, session_argument
from ..output.terminal import note


@client_command("exec")
@session_argument
@click.argument("command", nargs=-1)
@click.option("--as-agent", is_flag=True, help="Also give it the variables of the agent's CLI.")
def exec_(client: Client, session: str, command: tuple[str, ...], as_agent: bool) -> None:
    """Run a command, or a shell, in a session's directory, environment and walls.

    It shares the session's own home, /tmp and ports. Its exit status is the command's.
    """
    from ..entering import run_in

    session = client.resolve_to_change(session)
    host, own = split(session)
    if host:
        raise UnsupportedError(
            f"a command runs only on its host; run `longwatch exec {own}` on {host}"
        )
    path = session_path(session, "exec")
    way_in = client.patient().post(path, as_agent=as_agent)
    status = run_in(client, session, way_in, [*command] or [os.environ.get("SHELL") or "/bin/sh"])
    if way_in["confined"]:
        with contextlib.suppress(LongwatchError):  # Otherwise the next turn takes its commits in.
            client.patient().post(path)
    sys.exit(status)


@client_command()
@session_argument
@click.argument("number", metavar="[PORT]", type=click.IntRange(1, 65535), required=False)
def port(client: Client, session: str, number: int | None) -> None:
    """Print a local URL that leads to a port of a session's own, or with no PORT list them all.

    It works for as long as any of the session's processes runs.
    """
    session = client.resolve_to_change(session)
    path = session_path(session, "ports")
    if number:
        print(client.post(path, port=number)["url"])
    elif not (numbers := client.get(path)["ports"]):
        return note(f"the agent of session {session} listens on no port")
    else:
        print(*(f"{each}\t{client.post(path, port=each)['url']}" for each in numbers), sep="\n")
    if host := split(session)[0]:
        note(f"that address is on {host}; `ssh -L` can bring it here")
