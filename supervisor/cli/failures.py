"""How a command that fails says so: in words on stderr, and with --json on stdout as well."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import NoReturn

import click

from ..errors import LongwatchError
from ..wording.text import ACTIVE, show_controls
from .output.terminal import print_json

NEEDS_PERSON, TIMED_OUT, INTERRUPTED = 3, 124, 130  # These are exit statuses.


def print_failure(code: str, detail: str, **more: object) -> None:
    """`error` holds the words, as it does in a turn that failed."""
    with contextlib.suppress(OSError):  # The failure may be that stdout cannot be written.
        print_json({"error": detail, "code": code} | more)


def fail(problem: str) -> NoReturn:
    """The problem is shown and not raised, because with --json the result is the only document."""
    click.ClickException(problem).show()
    sys.exit(1)


@contextlib.contextmanager
def reported(as_json: bool) -> Iterator[None]:
    """Turns our errors into click's, which prints them and sets the exit status."""
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has left, and click ends quietly.
    except KeyboardInterrupt:
        if as_json:
            print_failure("interrupted", "stopped with Ctrl-C")
        raise
    except click.ClickException as error:
        if as_json:
            code = "usage" if isinstance(error, click.UsageError) else LongwatchError.code
            print_failure(code, error.format_message())
        if isinstance(error, click.UsageError) and ACTIVE.search(error.format_message()):
            raise click.UsageError(show_controls(error.format_message()), error.ctx) from None
        raise
    except (LongwatchError, OSError) as raised:
        failure = _explain(raised) if isinstance(raised, OSError) else raised
        if as_json:
            print_failure(failure.code, str(failure))
        raise click.ClickException(show_controls(str(failure))) from None


def _explain(error: OSError) -> LongwatchError:
    if isinstance(error, FileNotFoundError) and not error.filename:
        try:
            os.getcwd()
        except FileNotFoundError:
            return LongwatchError(
                "the current directory has been deleted; change to another, or give absolute paths"
            )
    return LongwatchError(str(error))
