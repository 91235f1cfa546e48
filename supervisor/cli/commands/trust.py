"""The command that says whose code an agent may load."""

import click

from ...client.autostart import ensure_daemon
from ...wording.text import exact_line
from ..connection import Client
from ..group import client_command, complete_directory, json_option
from ..inputs import working_directory
from ..output.terminal import note, print_json, print_table


@client_command()
@click.argument("directory", required=False, shell_complete=complete_directory)
@click.option("--list", "lists", is_flag=True, help="List the trusted repositories.")
@click.option("--revoke", is_flag=True, help="Take the trust back.")
@json_option
def trust(client: Client, directory: str | None, lists: bool, revoke: bool, as_json: bool) -> None:
    """Let agents load a repository's hooks, MCP servers and instructions.

    DIRECTORY is anywhere in the repository, and is the current one by default. Its worktrees are
    trusted too. A project is trusted already, and so is what the agent's own CLI trusts.
    """
    if lists and (revoke or directory is not None):
        raise click.UsageError("--list takes no directory, and no --revoke")
    if directory == "":  # An unset shell variable must not trust the current directory.
        raise click.UsageError("DIRECTORY is empty")
    ensure_daemon(client)
    if lists:
        answer = client.get("/v1/trust")
    elif revoke:
        answer = client.call("DELETE", "/v1/trust", directory=working_directory(directory))
    else:
        answer = client.post("/v1/trust", directory=working_directory(directory))
    if as_json:
        print_json(answer)
    elif lists and answer["trusted"]:
        rows = [(exact_line(t["directory"]), ", ".join(t["trusted_by"])) for t in answer["trusted"]]
        print_table(("DIRECTORY", "TRUSTED BY"), rows)
    elif lists:
        note("only what each agent's own CLI trusts is trusted")
    elif not revoke:
        note(f"{answer['directory']} and its worktrees are trusted, from each session's next turn")
    elif answer["trusted_by"]:
        note(f"{answer['directory']} is still trusted by {' and '.join(answer['trusted_by'])}")
    else:
        note(f"{answer['directory']} is no longer trusted, from each session's next turn")
