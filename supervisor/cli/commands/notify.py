"""Commands about notifications."""

import click

from ...wording.findings import Check
from ..connection import Client
from ..group import client_command, json_option
from ..output.terminal import note
from .service import report_checks


@click.group()
def notify() -> None:
    """Try the targets of notifications."""


@client_command(of=notify)
@click.argument("name", required=False)
@json_option
def test(client: Client, name: str | None, as_json: bool) -> None:
    """Send a test notice to each [notify.NAME] of the config, or to one."""
    is_running = client.is_running()
    if is_running and not client.has_stale_config(client.get("/v1/ready")):
        # The daemon's own variables, credentials and sandbox are the ones that count.
        found = client.patient(is_quiet=True).post("/v1/notify/test", name=name)["targets"]
        report_checks([Check(**check) for check in found], as_json)
        return
    import trio

    from ...daemon.notify_trials import try_targets

    checks = trio.run(try_targets, client.load_config(), name)
    if is_running:
        note("the daemon has an older config, so this was sent from here; run `longwatch restart`")
    report_checks(checks, as_json)
