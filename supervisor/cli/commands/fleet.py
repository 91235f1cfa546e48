"""`longwatch fleet`: makes a fleet, runs its server, and lets hosts in and out."""

import json
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...client.autostart import ensure_daemon
from ...config.host_names import NAME_TAKEN
from ...errors import ConflictError, FleetDownError
from ..connection import Client
from ..group import client_command
from ..inputs import read_stdin
from ..output.terminal import note
from .hosts import mention_uninvited

if TYPE_CHECKING:
    from ...fleet.admin.directory import FleetDirectory

CONNECT_SECONDS = 12.0

directory_argument = click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))


def _open(directory: Path) -> "FleetDirectory":
    from ...fleet.admin.directory import FleetDirectory

    return FleetDirectory(directory)


@click.group()
def fleet() -> None:
    """Join several machines, so that one can command them all.

    On the machine that is always on, run `init`, `serve` and an `invite` for each host. On each
    host, run `join`.
    """


@fleet.command()
@directory_argument
@click.option(
    "--listen",
    metavar="HOST:PORT",
    multiple=True,
    required=True,
    help="The server's address. Give three for a fleet that outlasts the loss of one server.",
)
@click.option(
    "--address",
    metavar="HOST:PORT",
    multiple=True,
    help="Where hosts reach that server, if it is not what it listens on.",
)
def init(directory: Path, listen: tuple[str, ...], address: tuple[str, ...]) -> None:
    """Make a fleet's keys and its server's config in DIR."""
    _open(directory).create([*listen], [*address])
    where = shlex.quote(str(directory))
    note(f"made a fleet in {where}; keep that private, since it has the keys to every host")
    if len(listen) == 1:
        note(f"next: `longwatch fleet serve {where}`, and `longwatch fleet invite {where} NAME`")
    else:
        note(f"copy it to each server, and there run `longwatch fleet serve {where} --server N`")


@fleet.command()
@directory_argument
@click.option("--server", "number", type=int, metavar="N", help="Which of several this is, from 1.")
def serve(directory: Path, number: int | None) -> None:
    """Run nats-server from PATH on DIR, in the foreground."""
    from ...fleet.admin import server

    server.serve(_open(directory), number, note)


@fleet.command()
@directory_argument
@click.argument("name")
@click.option("--control", is_flag=True, help="Let it see and command every other host.")
@click.option(
    "-p",
    "--project",
    "projects",
    metavar="NAME",
    multiple=True,
    help="Let a worker take this project's tasks, which are sent to `--host any`. May be repeated.",
)
def invite(directory: Path, name: str, control: bool, projects: tuple[str, ...]) -> None:
    """Print an invitation for a host, which will be called NAME. It is a secret."""
    from ...fleet.membership import invitation

    membership = _open(directory).invite(name, is_control=control, projects=projects)
    print(invitation(membership), flush=True)
    note(f"give that to `longwatch fleet join -` on {name}, and to nobody else")
    _mention_peers(directory)


@fleet.command()
@directory_argument
@click.argument("name")
@click.option("--add", metavar="PROJECT", multiple=True, help="Let it take this project's tasks.")
@click.option("--remove", metavar="PROJECT", multiple=True, help="Give it no more of them.")
def projects(directory: Path, name: str, add: tuple[str, ...], remove: tuple[str, ...]) -> None:
    """Show or change the projects whose tasks the worker NAME may take."""
    member = _open(directory).change_projects(name, add, remove)
    named = "every project" if member.is_control else ", ".join(member.projects or ())
    print(f"{name} may take tasks of {named or 'no project'}")
    if add or remove:
        _mention_peers(directory)


@fleet.command()
@directory_argument
@click.argument("name")
def revoke(directory: Path, name: str) -> None:
    """End a host's membership. Its sessions stay on it."""
    _open(directory).revoke(name)
    note(f"{name} is no longer a member")
    _mention_peers(directory)


def _mention_peers(directory: Path) -> None:
    if len(_open(directory).read().servers) > 1:
        note("the other servers take this up from this one, once it and most of them are running")


@client_command(of=fleet)
@click.argument("source", metavar="-")
def join(client: Client, source: str) -> None:
    """Read an invitation from stdin, and join its fleet at once."""
    if source != "-":
        raise click.UsageError("give - and paste the invitation, so that no shell's history has it")
    text = read_stdin("the invitation")
    ensure_daemon(client)
    me = client.call("PUT", "/v1/fleet", json.dumps({"invitation": text}).encode())
    deadline = time.monotonic() + CONNECT_SECONDS
    role = "control host" if me["is_control"] else "worker"
    while not (me := client.get("/v1/host"))["is_connected"]:
        part = next(part for part in client.get("/v1/status")["health"] if part["name"] == "fleet")
        fault = "; ".join(fault["text"] for fault in part["faults"]) or part["state"]
        if any(fault["code"] == NAME_TAKEN for fault in part["faults"]):
            raise ConflictError(fault)
        if time.monotonic() > deadline:
            raise FleetDownError(
                f"this host is now {me['name']}, but has no connection: {fault}\n"
                "it keeps trying, and `longwatch status` shows how that goes"
            )
        time.sleep(0.05)
    note(f"joined as {me['name']}, a {role}")
    if not me["is_control"] and not me["projects"]:
        note("it has no projects in its config, so it takes no task that is sent to `--host any`")
    mention_uninvited(me)


@client_command(of=fleet)
@click.option("--force", is_flag=True, help="Leave though messages are still on their way.")
def leave(client: Client, force: bool) -> None:
    """Forget this host's membership. Its sessions stay."""
    ensure_daemon(client)
    client.call("DELETE", "/v1/fleet", force=force)
    note("left the fleet; `longwatch fleet revoke`, on its server, also ends the invitation")
