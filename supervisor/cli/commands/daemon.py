"""Commands about the daemon and its state directory."""

import contextlib
import gc
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import click

from ...client.autostart import ALREADY_RUNNING, ensure_daemon
from ...client.reconnect import retrying
from ...client.transport import STALE_CONFIG, Json, NotRunningError
from ...config.api_level import API_LEVEL
from ...config.locations import UNSENT_NOTICES
from ...config.quantities import Size
from ...errors import LongwatchError
from ...wording import health_facts
from ...wording.text import plural
from ..connection import Client
from ..group import client_command, complete_file, json_option
from ..output.terminal import age, note, print_json, say, usage_text

LEAVE_SECONDS = 60
REPAIRS_SHOWN = 20
# structlog and starlette load these if they are installed, for features that the daemon never uses.
UNUSED_EXTRAS = ("rich", "greenlet", "python_multipart", "multipart")


@contextlib.contextmanager
def quick_imports() -> Iterator[None]:
    """A quarter of a boot went on collecting no garbage, and on libraries' optional imports."""
    modules: dict[str, object] = cast(Any, sys.modules)
    hidden = [name for name in UNUSED_EXTRAS if name not in modules]
    modules.update(dict.fromkeys(hidden))
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # a full collection stops every stream, so the libraries stay out of it
        gc.enable()
        for name in hidden:
            del modules[name]


@client_command()
@click.option("--check", is_flag=True, help="Only check the config, and print its state directory.")
@click.option(
    "--log-file",
    metavar="FILE",
    shell_complete=complete_file,
    help="Log here, with rotation, and not to stderr.",
)
def serve(client: Client, check: bool, log_file: str | None) -> None:
    """Run the daemon in the foreground."""
    with quick_imports():
        from ...daemon import lifecycle
    from ...daemon.lock import INHERITED, DaemonRunningError

    config = client.load_config()
    if check:
        print(config.state_dir)
        return
    try:
        if client.is_an_agents and INHERITED not in os.environ:  # A restart is not a new daemon.
            if not client.is_running():
                raise client.not_running()
            raise DaemonRunningError(f"another daemon is already running on {config.state_dir}")
        lifecycle.serve(config, log_file)
    except DaemonRunningError as error:
        click.ClickException(str(error)).show()
        sys.exit(ALREADY_RUNNING)


@client_command()
def start(client: Client) -> None:
    """Start the daemon in the background, unless it is running.

    Commands that need it do so themselves. This is for Slack, schedules and notifications.
    """
    ensure_daemon(client)
    if not client.has_started_daemon:
        note("the daemon is running already")


@client_command()
@json_option
def status(client: Client, as_json: bool) -> None:
    """Show what the daemon is doing, and what it repaired since it started."""
    try:
        report = client.get("/v1/status")
    except NotRunningError:
        client.load_config()  # a mistake in it may be why
        raise
    if client.config_warning(client.get("/v1/ready")) == STALE_CONFIG:
        note(STALE_CONFIG)
    if as_json:
        print_json(report)
        return
    counts = report["counts"]
    lines = [
        f"longwatch {report['version']}, pid {report['pid']}, started {age(report['started_at'])}",
        f"state:    {report['state_dir']}",
        f"config:   {report['config'] or 'none'} (default provider: {report['default_provider']})",
        "sessions: {sessions} ({running} running, {waiting} waiting for you)".format(**counts),
        f"agents:   {counts['agents']} of {report['max_agents']}, "
        f"using {counts['cpu_percent']:.0f}% CPU and {Size(counts['memory_bytes'])}",
        f"queued:   {plural(counts['queued'], 'message')}",
        f"usage:    {usage_text(report)} since it started",
        f"repairs:  {len(report['repairs']) or 'none'}",
    ]
    shown = report["repairs"][-REPAIRS_SHOWN:]
    lines += map(_repair_line, shown)
    known, unseen = {*map(_repair_line, shown)}, report["unseen_repairs"]
    if earlier := [line for line in map(_repair_line, unseen) if line not in known]:
        lines += [f"earlier:  {plural(len(earlier), 'repair')} that nobody has seen", *earlier]
    if unseen and sys.stdout.isatty():  # What a script reads, no person has seen.
        with contextlib.suppress(LongwatchError):
            client.post("/v1/repairs/seen", until=unseen[-1]["at"])
    lines += [f"faulty:   {session}: {fault}" for session, fault in report["faults"].items()]
    if to_land := report["to_land"]:
        held_up = f"{report['held_up'] or 'none'} held up; see `longwatch queue`"
        lines += [f"to land:  {plural(to_land, 'session')}, {held_up}"]
    if failed := counts["failed"]:
        lines += [f"failed:   {plural(failed, 'recent session')}; see `longwatch ls --failed`"]
    for part in report["health"]:
        state, *faults = health_facts.lines(part)
        lines += [f"{part['name'] + ':':9} {state}", *(f"  {fault}" for fault in faults)]
    say(*lines)


@client_command()
def restart(client: Client) -> None:
    """Load new code and config. Running turns go on."""
    before = client.get("/v1/ready")["instance"]
    client.post("/v1/restart")
    wait_until(
        lambda: retrying(client, lambda: client.get("/v1/ready"))["instance"] != before, "restarted"
    )
    if client.get("/v1/ready").get("api_level", 0) < API_LEVEL:
        raise LongwatchError(
            "the daemon has restarted, but from an older installation than this command's; run "
            "`longwatch service install`, or `longwatch shutdown` between turns"
        )
    note("restarted")


@client_command()
def shutdown(client: Client) -> None:
    """End the agents and the daemon. Open turns and queued messages are kept."""
    try:
        client.post("/v1/shutdown")
    except NotRunningError:
        if client.socket.exists():
            raise LongwatchError(
                "the daemon is gone, and its agents may be running; "
                "start it with `longwatch start`, and then shut it down"
            ) from None
        note("no daemon is running")
        return
    wait_until(lambda: not client.socket.exists(), "shut down")
    note("shut down")
    with contextlib.suppress(OSError, LongwatchError):
        for line in Path(client.config_file.state_dir, UNSENT_NOTICES).read_text().splitlines():
            note(line)


def _repair_line(repair: Json) -> str:
    return f"  {repair['session'] or '-'}: {repair['fault']}; {repair['action']}"


@client_command()
@click.argument("directory", required=False, type=click.Path(exists=True, file_okay=False))
@click.option("--repair", is_flag=True, help="Mend what can be mended. Removed bytes are kept.")
@json_option
def fsck(client: Client, directory: str | None, repair: bool, as_json: bool) -> None:
    """Check a state directory. The exit status is 0 if no fault is left."""
    import msgspec

    from longwatch.store import Layout

    from ...daemon.lock import is_held
    from ...daemon.state_files import check

    layout = Layout(directory or client.load_config().state_dir)
    if not layout.root.is_dir():
        raise LongwatchError(f"there is no state directory at {layout.root}")
    findings = []
    for finding in check(layout, repair=repair, daemon_is_running=is_held(layout.root)):
        findings.append(finding)
        if not as_json:
            verdict = "; ".join(filter(None, ("repaired" * finding.repaired, finding.note)))
            say(f"{finding.session or '-'}: {finding.fault}" + (verdict and f" [{verdict}]"))
    if as_json:
        print_json(msgspec.to_builtins(findings))
    left = sum(not finding.repaired for finding in findings)
    advice = "; --repair mends what it can" if left and not repair else ""
    sessions, faults = plural(len(layout.session_ids()), "session"), plural(len(findings), "fault")
    note(f"{sessions}, {faults}, {left} left{advice}")
    sys.exit(1 if left else 0)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script for tab completion.

    For bash, put this in ~/.bashrc: eval "$(longwatch completion bash)"
    """
    from click.shell_completion import shell_complete

    root = ctx.find_root().command
    shell_complete(root, {}, "longwatch", "_LONGWATCH_COMPLETE", f"{shell}_source")


def wait_until(is_done: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + LEAVE_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise LongwatchError(f"the daemon has not {what} after {LEAVE_SECONDS} s")
        time.sleep(0.02)
