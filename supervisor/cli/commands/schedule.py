"""`longwatch schedule`: work that starts by itself at set times."""

import contextlib
import json
import math
from urllib.parse import quote

import click

from ...client.autostart import ensure_daemon
from ...client.operations import new_message_id
from ...client.reconnect import retrying
from ...client.transport import ApiError, Json
from ...config.quantities import Duration
from ...errors import BadRequestError, LongwatchError, MissingError
from ..connection import Client
from ..conversation import session_choice
from ..failures import fail
from ..group import client_command, complete_schedule, json_option
from ..inputs import read_prompt
from ..options import setting_options
from ..options.script_options import aim_options, as_duration, check_options
from ..output import schedule_text
from ..output.terminal import note, print_json

LONGEST_INTERVAL = Duration(366 * 86400)
LONGEST_TIMEOUT = Duration(30 * 86400)


def _as_interval(context: click.Context, option: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    if value.strip().isdecimal():  # Whoever meant minutes would get a run every few seconds.
        raise click.BadParameter("it needs a unit, as in 30m or 6h")
    with contextlib.suppress(click.BadParameter):
        every = as_duration(context, option, value)
        if every and every <= LONGEST_INTERVAL and not every % 1:
            return int(every)
    raise click.BadParameter(
        f"expected whole seconds from 1s to {LONGEST_INTERVAL}, such as 90s, 30m, 6h or 7d"
    )


@click.group()
def schedule() -> None:
    """Run an agent at set times, such as every night.

    Schedules run only while the daemon does. `longwatch service install` keeps it running.
    """


@client_command(of=schedule)
@click.argument("name")
@click.argument("text", nargs=-1)
@click.option("--cron", metavar="EXPR", help='Five fields, such as "0 2 * * *", or @daily.')
@click.option("--every", metavar="DURATION", callback=_as_interval, help="Such as 30m, 6h or 7d.")
@click.option("--at", metavar="TIME", help='Once, such as at 21:30 or "2031-05-17 21:30".')
@click.option("--tz", metavar="ZONE", help="Such as Europe/Berlin. Default: your local zone.")
@click.option(
    "--catch-up/--no-catch-up",
    default=True,
    help="Whether one run makes up for those missed in sleep or downtime. Default: it does.",
)
@session_choice.options
@check_options
@aim_options
@click.option(
    "--timeout", metavar="DURATION", callback=as_duration, help="Stop a run after this long."
)
@click.option("-a", "--attach", multiple=True, hidden=True)
@json_option
def add(
    client: Client,
    name: str,
    text: tuple[str, ...],
    cron: str | None,
    every: int | None,
    at: str | None,
    tz: str | None,
    catch_up: bool,
    choice: session_choice.Choice,
    until: Json | None,
    aims: Json,
    timeout: Duration | None,
    attach: tuple[str, ...],
    as_json: bool,
) -> None:
    """Add a schedule, or replace the one of this NAME. A TEXT of - is read from stdin.

    Each run has a new session, unless -s names one for all of them.
    """
    if attach:
        raise click.UsageError(
            "a schedule cannot keep --attach; name the file's path in the text, "
            "and each run reads it as it is then"
        )
    if choice.placement.branch is not None and choice.session is None:
        raise click.UsageError("each run has a branch of its own, so --branch needs -s")
    if timeout and LONGEST_TIMEOUT < timeout < math.inf:
        raise click.UsageError(f"--timeout may be at most {LONGEST_TIMEOUT}")
    body = _timing(cron, every, at, tz)
    if not (prompt := read_prompt(text, ())).strip():
        raise click.UsageError("the message is empty; give TEXT, or - to read it from stdin")
    body |= {"text": prompt, "catch_up": catch_up, "until": until, **aims}
    choice = choice._replace(lands="land" in aims)
    body["timeout"] = None if timeout == math.inf else timeout
    path = _path(name)
    setting_options.ensure_daemon_for(client, choice.wanted)
    before = _find(client, path)
    if choice.session is None:
        body["host"] = choice.host if choice.on_host(None) else None
        fields = choice.fields(choice.host or "")
        del fields["branch"]
        added = _put(client, path, body | fields)
    else:
        opened = session_choice.find_or_make(client, choice.on_host(choice.session), choice)
        body["session"] = opened.snapshot["id"]
        try:
            if not opened.is_new and (choice.provider or choice.wanted):
                _put(client, path, body, dry_run="true")  # A refusal must change no session.
                session_choice.adjusted(client, opened, choice.provider, choice.wanted)
            added = _put(client, path, body)
        except LongwatchError:
            session_choice.remove_if_unused(client, opened)
            raise
        session_choice.introduce(client, opened)
    if before:
        note(schedule_text.replaced(before))
    print_json(added) if as_json else schedule_text.print_added(added)
    _warn_unless_service(client)


@client_command(of=schedule)
@click.argument("name", required=False, shell_complete=complete_schedule)
@json_option
def ls(client: Client, name: str | None, as_json: bool) -> None:
    """List the schedules, or show one with its recent runs."""
    found = _listing(client, name)
    if name is not None:
        print_json(found) if as_json else schedule_text.print_schedule(found)
        return
    schedules = found["schedules"]
    if as_json:
        print_json(schedules)
    elif schedules:
        schedule_text.print_schedules(schedules)
    else:
        note("there are no schedules; `longwatch schedule add` makes one")


@client_command(of=schedule)
@click.argument("name", shell_complete=complete_schedule)
@click.option("--id", "run_id", help="The run's id. Sent again, it does not run again.")
@json_option
def run(client: Client, name: str, run_id: str | None, as_json: bool) -> None:
    """Start a run now, and print its session. The schedule's times stay as they are."""
    if run_id == "":
        raise click.UsageError("--id is empty")
    path, body = f"{_path(name)}/run", json.dumps({"id": run_id or new_message_id()}).encode()
    ensure_daemon(client)
    begun = retrying(client, lambda: client.patient().call("POST", path, body, compare="true"))
    begun["replayed"] &= bool(run_id)  # With an id of our own, it is only our retry.
    if begun["replayed"]:
        note("this id was used before, so nothing was started; this is the earlier run")
    if as_json:
        print_json(begun)
    if begun["status"] not in ("starting", "running", "waiting", "answered"):
        fail(schedule_text.outcome(begun))
    if begun["cause"]:
        note(begun["cause"])
    if not as_json:
        print(begun["session"])


@client_command(of=schedule)
@click.argument("name", shell_complete=complete_schedule)
@json_option
def pause(client: Client, name: str, as_json: bool) -> None:
    """Start no more runs until it is resumed."""
    paused = client.post(f"{_path(name)}/pause")
    print_json(paused) if as_json else note(f"paused {name}")
    _mention_open_run(paused)


@client_command(of=schedule)
@click.argument("name", shell_complete=complete_schedule)
@json_option
def resume(client: Client, name: str, as_json: bool) -> None:
    """Go on from now. No run is made for the time that it was paused."""
    ensure_daemon(client)
    resumed = client.patient().post(f"{_path(name)}/resume")
    print_json(resumed) if as_json else schedule_text.print_next_times(resumed)


@client_command(of=schedule)
@click.argument("name", shell_complete=complete_schedule)
@json_option
def rm(client: Client, name: str, as_json: bool) -> None:
    """Remove a schedule. The sessions of its runs stay."""
    before = client.get(_path(name))
    client.call("DELETE", _path(name))
    print_json({"removed": name}) if as_json else note(f"removed {name}")
    _mention_open_run(before)


def _timing(cron: str | None, every: int | None, at: str | None, tz: str | None) -> Json:
    from ...config.zones import local_zone_name

    if [cron, every, at].count(None) != 2:
        raise click.UsageError("give exactly one of --cron, --every and --at")
    for flag, value in (("--cron", cron), ("--at", at), ("--tz", tz)):
        if value == "":
            raise click.UsageError(f"{flag} is empty")
    # The daemon may have been started in another zone than this shell has.
    return {"cron": cron, "every": every, "at": at, "tz": tz or local_zone_name()}


def _path(name: str) -> str:
    if not name.strip(".") or "/" in name:  # These would lead to another route.
        raise BadRequestError(f"{name!r} is not a valid name for a schedule")
    return f"/v1/schedules/{quote(name, '', errors='replace')}"


def _find(client: Client, path: str) -> Json | None:
    try:
        return client.patient().get(path)
    except ApiError as error:
        if error.code != MissingError.code:
            raise
        return None


def _listing(client: Client, name: str | None) -> Json:
    if client.is_running():
        return client.get("/v1/schedules" if name is None else _path(name))
    from ..offline import stored_schedules

    config = client.load_config()
    note("no daemon is running, so no run starts; this is what is stored")
    if name is None:
        return {"schedules": stored_schedules.list_all(config)}
    return stored_schedules.get(config, name)


def _put(client: Client, path: str, body: Json, **query: str) -> Json:
    data = json.dumps({name: value for name, value in body.items() if value is not None}).encode()
    return client.patient().call("PUT", path, data, **query)


def _warn_unless_service(client: Client) -> None:
    from ...client import systemd_units

    if not systemd_units.serves(client.config_file.state_dir):
        note(
            "schedules run only while the daemon does; "
            "`longwatch service install` keeps it running, also after a reboot"
        )


def _mention_open_run(found: Json) -> None:
    if (last := found["last"]) and last["status"] in ("running", "waiting", "held"):
        note(f"a run goes on; `longwatch stop {last['session']}` ends it")
