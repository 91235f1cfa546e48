"""A program on a pty, and the screen that a person would see."""

import contextlib

import pexpect
import pyte

from tests.support.site import LONGWATCH, eventually

CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"


class Terminal:
    def __init__(self, site, *arguments, **environment):
        self.raw = b""
        self._screen = pyte.Screen(100, 60)
        self._stream = pyte.ByteStream(self._screen)
        environment = site.env | {"TERM": "xterm-256color"} | environment
        self.child = pexpect.spawn(
            LONGWATCH,
            list(arguments),
            env=environment,
            cwd=site.work,
            dimensions=(60, 100),
        )
        self.child.delaybeforesend = None
        self._screen.write_process_input = self.child.send  # it answers queries, as terminals do

    @property
    def screen(self):
        with contextlib.suppress(pexpect.TIMEOUT, pexpect.EOF):
            while data := self.child.read_nonblocking(65536, 0):
                self.raw += data
                self._stream.feed(data)
        return "\n".join(line.rstrip() for line in self._screen.display).rstrip()

    def sees(self, text, times=1):
        try:
            eventually(lambda: self._count(text) >= times, repr(text))
        finally:
            print(self.screen, end="\n-----\n")
        return self

    def _count(self, text):
        """A word that the screen's edge has cut in two is still there."""
        whole = self.screen.count(text)
        return max(whole, "".join(self._screen.display).count(text))

    def type(self, keys):
        self.child.send(keys)
        return self

    def exit_status(self):
        eventually(lambda: self.screen is not None and not self.child.isalive(), "its exit")
        return self.child.exitstatus


def last_line_becomes(terminal, text):
    eventually(lambda: terminal.screen.rpartition("\n")[2] == text, f"{text!r} as the last line")
