"""Prints a stream of events as plain text: the answer on stdout, the rest on stderr."""

import sys

from ...client.transport import Json
from ...wording import check_facts
from ...wording.text import show_controls
from .terminal import note, prose, styled, trace_line


class Printer:
    def __init__(self) -> None:
        self._mid_line = False

    def show(self, event: Json) -> None:
        if event["type"] == "text_delta":
            self.text(event["text"])
        elif event["type"] == "text_withdrawn":
            self.end_line()
            note("! the stream broke, and that part of the answer starts again")
        elif line := trace_line(event):
            self.aside(line)

    def text(self, text: str) -> None:
        if text := prose(text):
            print(text, end="", flush=True)
            self._mid_line = not text.endswith("\n")

    def aside(self, line: str) -> None:
        self.make_way()
        note(line)

    def make_way(self) -> None:
        """For a line on stderr. In a pipe, the answer must get no newline that it does not have."""
        if sys.stdout.isatty():
            self.end_line()

    def end_line(self) -> None:
        if self._mid_line:
            print(flush=True)
            self._mid_line = False

    def message(self, turn: Json) -> None:
        self.end_line()
        if drawn := draw_message(turn):
            print(drawn, flush=True)


def draw_message(turn: Json) -> str:
    """A user or system turn, for stdout. It is empty if the turn only repeats a check."""
    if turn.get("check"):
        headline, output = check_facts.parts(turn)
        lines = [f"  {line}" for line in prose(output).splitlines()]
        return "\n".join([styled(f"* {prose(headline)}", "1", sys.stdout), *lines])
    if check_facts.continues(turn):
        remark = check_facts.remark(turn)
        return remark and styled(f"* {remark}", "1", sys.stdout)
    return styled(_quoted(turn), "1", sys.stdout)


def _quoted(turn: Json) -> str:
    mark = "> " if turn["role"] == "user" else "* "
    lines = prose(turn["text"]).splitlines()
    lines += [show_controls(f"[attached: {item['name']}]") for item in turn.get("attachments", ())]
    lines += ["[cancelled]"] if turn.get("status") == "cancelled" else []
    return "\n".join(mark + line for line in lines)
