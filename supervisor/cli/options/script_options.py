"""The flags for work that nobody watches: a check, a time limit, and not waiting for a person."""

import json
import re
import sys
from typing import IO, Any, NamedTuple

import click

from ...config.quantities import Duration
from ...errors import BadRequestError
from ..group import Take, gathered, json_option
from ..inputs import typed_text
from ..output.terminal import note

MAX_ROUNDS = 100
MAX_SCHEMA_FILE_BYTES = 2**20  # The daemon has a lower limit, which counts no white space.
LONGEST_CHECK = Duration(7 * 86400)


def as_duration(_: click.Context, option: click.Parameter, value: str | None) -> Duration | None:
    """As in the config, but a bare number is seconds, as it is for timeout(1)."""
    if value is None:
        return None
    try:
        return Duration.parse(f"{value}s" if re.fullmatch(r"[0-9.]+", value) else value)
    except ValueError as error:
        raise click.BadParameter(str(error), param=option) from None


timeout_option = click.option(
    "--timeout",
    metavar="DURATION",
    callback=as_duration,
    help="Give up after this long, such as 90s or 2h, and exit with status 124.",
)
no_input_option = click.option(
    "--no-input", is_flag=True, help="Exit with status 3 as soon as a person is needed."
)


class Attendance(NamedTuple):
    """How a command stays with the message that it sends."""

    timeout: Duration | None
    no_input: bool
    detach: bool
    as_json: bool

    @property
    def is_attended(self) -> bool:
        """Whether a person is watching, who goes ahead of a backlog and past the daily limits."""
        return not (self.detach or self.no_input) and sys.stderr.isatty()


def _attendance(take: Take) -> Attendance:
    given = Attendance(*map(take, Attendance._fields))
    if given.detach and given.timeout:
        raise click.UsageError("with --detach, nothing stays to keep a --timeout")
    if given.detach and given.no_input:
        note("warning: --no-input is ignored, because of --detach; `longwatch wait` takes it")
    return given


attendance_options = gathered(
    "attendance",
    _attendance,
    timeout_option,
    no_input_option,
    click.option("--detach", is_flag=True, help="Print the session's id, and do not wait."),
    json_option,
)


def _until(take: Take) -> dict[str, Any] | None:
    """The check in the API's form, or None."""
    command, rounds, limit = take("until"), take("rounds"), take("check_timeout")
    if command is None and not (rounds or limit):
        return None
    if command is not None and not command.strip():  # An unset variable must not always pass.
        raise click.UsageError("--until is empty; give the command that must pass")
    if limit and limit > LONGEST_CHECK:
        raise click.UsageError(f"--check-timeout may be at most {LONGEST_CHECK}")
    given = {
        "command": command and typed_text(command, "--until"),
        "rounds": rounds,
        "timeout": limit,
    }
    return {name: value for name, value in given.items() if value is not None}


check_options = gathered(
    "until",
    _until,
    click.option(
        "--until",
        metavar="COMMAND",
        help="Run this after each answer. While it fails, the agent is told to try again. "
        "Default: the project's check, in a worktree.",
    ),
    click.option(
        "--rounds",
        metavar="N",
        type=click.IntRange(1, MAX_ROUNDS),
        help="The most answers that a check may take, and the most returns from a landing. "
        "Default: 5.",
    ),
    click.option(
        "--check-timeout",
        metavar="DURATION",
        callback=as_duration,
        help="The time limit of one check. Default: 30m.",
    ),
)


def _as_schema(_: click.Context, __: click.Parameter, file: IO[bytes] | None) -> object:
    if file is None:
        return None
    if len(data := file.read(MAX_SCHEMA_FILE_BYTES + 1)) > MAX_SCHEMA_FILE_BYTES:
        raise BadRequestError(f"the schema {file.name} is far too large")
    try:
        schema = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadRequestError(f"the schema {file.name} is not JSON: {error}") from None
    if not isinstance(schema, dict):
        raise BadRequestError(f"the schema {file.name} is not a JSON object")
    return schema


def _aims(take: Take) -> dict[str, Any]:
    """The fields of a message that are asked for."""
    aims = {name: True for name in ("land", "no_check") if take(name)}
    return aims if (schema := take("schema")) is None else aims | {"schema": schema}


aim_options = gathered(
    "aims",
    _aims,
    click.option(
        "--land", is_flag=True, help="Land the work once it has passed. It implies --worktree."
    ),
    click.option(
        "--no-check", is_flag=True, help="Have neither the project's check nor its review."
    ),
    click.option(
        "--schema",
        metavar="FILE",
        type=click.File("rb"),
        callback=_as_schema,
        help="The answer must be JSON that fits this JSON Schema. Only that is printed.",
    ),
)
