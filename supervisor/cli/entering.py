"""Runs a person's command where a session works, inside its walls if it has any."""

import contextlib
import fcntl
import os
import select
import shutil
import signal
import termios
import time
import tty

from longwatch.store import Layout, catalog, disk
from longwatch.store.errors import StoreError

from ..client.transport import Json
from ..errors import LongwatchError
from ..processes.confinement.bubblewrap import confined
from ..processes.confinement.network import refusals_since
from ..processes.confinement.walls import Folder
from ..processes.launch import SHELL, Launch
from .connection import Client
from .output.terminal import note

STDIN, BLOCK_BYTES = 0, 64 * 1024
# A shell says what is missing in its own words, and bwrap's would name no cause.
_RUN = (SHELL, "-c", 'exec "$@"', "longwatch")


def own_variables(client: Client, session: str) -> dict[str, str]:
    """The API never gives their values, so they are read from the session's files."""
    try:
        return catalog.read_meta(Layout(client.config_file.state_dir), session).env
    except StoreError as error:
        raise LongwatchError(str(error)) from None


def run_in(client: Client, session: str, way_in: Json, argv: list[str]) -> int:
    """It returns the exit status as a shell would give it."""
    terminal = {name: os.environ[name] for name in ("TERM", "COLORTERM") if name in os.environ}
    environment = way_in["env"] | terminal | own_variables(client, session)
    if not way_in["confined"]:
        os.chdir(way_in["cwd"])
        os.execve(SHELL, [*_RUN, *argv], environment)
    folder, began = Folder(Layout(client.config_file.state_dir).confined(session)), time.time_ns()
    # It gets a terminal of its own, since it could type commands into the person's.
    setsid = shutil.which("setsid", path=os.defpath) if os.isatty(STDIN) else None
    command = [*([setsid, "--ctty", "--wait"] if setsid else []), *_RUN, *argv]
    with confined(Launch(command, environment, way_in["cwd"]), folder.read_walls()) as launch:
        if setsid:
            status = _on_a_terminal(launch)
        else:
            with launch.spawn(STDIN, 1, 2) as process, contextlib.ExitStack() as stack:
                stack.callback(process.kill)
                status = process.wait()
    for refusal in refusals_since(folder, session, began):
        note(refusal)
    return status if status >= 0 else 128 - status


def _on_a_terminal(launch: Launch) -> int:
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(STDIN)
    termios.tcsetattr(theirs, termios.TCSANOW, modes)

    def pass_on_size(*_: object) -> None:
        fcntl.ioctl(ours, termios.TIOCSWINSZ, fcntl.ioctl(STDIN, termios.TIOCGWINSZ, bytes(8)))

    pass_on_size()
    signal.signal(signal.SIGWINCH, pass_on_size)
    process = launch.spawn(theirs, *(theirs if os.isatty(fd) else fd for fd in (1, 2)))
    os.close(theirs)
    screen = next((fd for fd in (1, 2) if os.isatty(fd)), STDIN)
    tty.setraw(STDIN, termios.TCSADRAIN)
    try:
        with contextlib.suppress(OSError):  # This is how a terminal says that nobody has it open.
            while True:
                for source in select.select([STDIN, ours], [], [])[0]:
                    if not (data := os.read(source, BLOCK_BYTES)):
                        return -signal.SIGHUP
                    disk.write_all(ours if source == STDIN else screen, data)
        return process.wait()
    finally:
        process.kill()
        with contextlib.suppress(termios.error):
            termios.tcsetattr(STDIN, termios.TCSADRAIN, modes)
