"""Long output, a screen at a time."""

import contextlib
import os
import shutil
import signal
import sys
from collections.abc import Iterable

from ...errors import LongwatchError

CANNOT_RUN = (126, 127)  # The shell exits with these.


def page(lines: Iterable[str]) -> None:
    """Through $PAGER or less on a terminal, and otherwise straight to stdout."""
    import subprocess

    text = (line + "\n" for line in lines)
    command = os.environ.get("PAGER", "less" if shutil.which("less") else "").strip()
    if not command or not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
        sys.stdout.writelines(text)
        sys.stdout.flush()
        return
    # less shows colours with -R. With -F and -X it leaves a short text on the screen, and exits.
    environment = os.environ | {"LESS": "-R " + os.environ.get("LESS", "-FX")}
    pager = subprocess.Popen(
        command,
        shell=True,
        stdin=subprocess.PIPE,
        env=environment,
        encoding=sys.stdout.encoding,
        errors="backslashreplace",
    )
    assert pager.stdin
    # Ctrl-C is the pager's. If we left first, it would share the terminal with the shell.
    usual = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with contextlib.suppress(BrokenPipeError), pager.stdin:
            pager.stdin.writelines(text)
    finally:
        pager.wait()
        signal.signal(signal.SIGINT, usual)
    if pager.returncode in CANNOT_RUN:
        raise LongwatchError(f"cannot run the pager {command!r}; change PAGER, or set it to cat")
