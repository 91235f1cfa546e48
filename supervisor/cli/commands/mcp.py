"""`longwatch mcp`."""

import os

import click

from ...client.placement import Placement, repository_of
from ...client.transport import Json
from ...errors import BadRequestError
from ..connection import Client
from ..conversation.session_choice import Choice
from ..group import client_command, complete_project, cwd_option, provider_option
from ..options import setting_options


@client_command()
@cwd_option
@click.option(
    "-p",
    "--project",
    metavar="NAME",
    shell_complete=complete_project,
    help="As named in the config.",
)
@provider_option
@click.option(
    "--worktree/--no-worktree",
    default=None,
    help="Whether each task has its own worktree. Default: it has, in a project or a repository.",
)
@click.option("--land", is_flag=True, help="Let the client ask for a task's work to land.")
@setting_options.options
@click.option("--of-agent", metavar="SESSION", default="", hidden=True)
def mcp(
    client: Client,
    cwd: str | None,
    project: str | None,
    provider: str | None,
    worktree: bool | None,
    land: bool,
    wanted: Json,
    of_agent: str,
) -> None:
    """Let your own agent or editor start and follow tasks, as an MCP server on stdio.

    Its tasks have the place and the settings that are given here. The client can approve nothing,
    and reaches no other session.
    """
    from ...mcp_server.server import serve
    from ...mcp_server.tasks import Tasks

    session = Choice(None, None, provider, cwd, project, Placement(worktree), wanted).fields("")
    if not of_agent:  # A mistake would otherwise show only to the client's model.
        _check(client, session)
    if worktree is None and (project or repository_of(session["cwd"])):
        session["worktree"] = True
    serve(Tasks(client.config_name, session, may_land=land, parent=of_agent))


def _check(client: Client, session: Json) -> None:
    from ...config.loader import explain_unknown

    config = client.load_config()
    if session["project"] not in (None, *config.projects):
        raise BadRequestError(explain_unknown(config, "project", session["project"]))
    if session["provider"] not in (None, *config.providers):
        raise BadRequestError(explain_unknown(config, "provider", session["provider"]))
    if session["cwd"] and not os.path.isdir(session["cwd"]):
        raise BadRequestError(f"{session['cwd']} is not a directory")
