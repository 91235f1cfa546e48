"""`longwatch report`: what has happened while you were away."""

import contextlib

import click

from ...client.autostart import ensure_daemon
from ...config.zones import local_zone_name
from ...errors import BadRequestError
from ...wording import report_facts
from ..connection import Client
from ..group import as_text, client_command, json_option, project_filter_option
from ..output.terminal import print_json, say
from .hosts import mention_silence


@client_command()
@click.option(
    "--since",
    metavar="WHEN",
    default="",
    callback=as_text,
    help="An age like 12h or 7d, or a date or time. Default: 24h.",
)
@project_filter_option
@click.option(
    "-n", "--limit", type=click.IntRange(1), default=20, help="Tasks for each stage. Default: 20."
)
@json_option
def report(client: Client, since: str, project: str | None, limit: int, as_json: bool) -> None:
    """Show what has landed, what is stuck and why, and what it cost."""
    ensure_daemon(client)
    zone = None
    with contextlib.suppress(BadRequestError):  # If our zone has no name, the daemon's must do.
        zone = local_zone_name()
    found = client.patient().get("/v1/report", since=since, tz=zone, project=project)
    mention_silence(found)
    if as_json:
        return print_json(found)
    say(*report_facts.heading(found), *report_facts.lines(found, limit))
