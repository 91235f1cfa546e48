"""Reads the terminal without a buffer, so that no key typed earlier can hide in one."""

import os
import select
import termios
import tty

from ..inputs import STDIN, decoded

READ_BYTES = 65536


def has_input(seconds: float) -> bool:
    return bool(select.select([STDIN], [], [], seconds)[0])


def read_line() -> str:
    """It is empty after Ctrl-D."""
    return decoded(os.read(STDIN, READ_BYTES), "that line")


def discard_typing(pause_seconds: float) -> bool:
    """Drop keys until none has come for that long. Returns whether there were any."""
    settings, has_typed = termios.tcgetattr(STDIN), False
    tty.setcbreak(STDIN, termios.TCSADRAIN)  # Otherwise half a line cannot be read.
    try:
        while has_input(pause_seconds) and (keys := os.read(STDIN, READ_BYTES)):
            has_typed = has_typed or not keys.isspace()
    finally:
        termios.tcsetattr(STDIN, termios.TCSAFLUSH, settings)
    return has_typed
