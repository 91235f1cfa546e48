"""Every command that shows a request shows its whole effect."""

import re
import sys

import pytest

from tests.support import morse
from tests.support.terminal import Terminal
from tests.support.with_morse import WITH_MORSE


@pytest.mark.slow
def test_the_diff_the_directory_and_the_risks_are_shown(site):
    site.provider("morse", command=[sys.executable, morse.__file__]).start(WITH_MORSE)
    session = site.session("morse")
    asking = Terminal(site, "ask", "-s", session.id, "Write it down").sees("Allow?")
    others = [Terminal(site, command, session.id) for command in ("chat", "tail", "show")]
    for terminal in (asking, *others):
        terminal.sees("    +zebra").sees("Directory: /school").sees("Risk: Dust.")
        assert re.search(rb"\x1b\[(0;)?32m\+zebra", terminal.raw)
    said = site.cli("approve", session.id).stderr
    assert said.startswith("allowed: scribble\n") and said.endswith("Risk: Dust.\n")
    assert asking.exit_status() == 0
    for terminal in others:
        terminal.child.close(force=True)
