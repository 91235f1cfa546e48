"""Markdown as it streams in: finished blocks are handed on once, and only the last is redrawn."""

import io
import os
import re
import shutil
from collections import Counter

from markdown_it import MarkdownIt
from rich.console import Console
from rich.markdown import Markdown

from .terminal import prose

MAX_OPEN_BLOCK_CHARS = 8000  # redrawing costs time, so a longer block is printed in parts
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
# With HTML on, rich would drop `<div>` and `List<int>` from the answer.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_UNDRAWN = re.compile(r"^[ \t]*(?:(?:`{3,}|~{3,})\w*$|\d+[.)] )|\x1b\[[\d;]*m", re.MULTILINE)


def render(text: str, margin: int = 0) -> str:
    markdown = Markdown("", hyperlinks=False, code_theme="ansi_dark")
    markdown.parsed = _PARSER.parse(text)
    output = io.StringIO()
    plain = bool(os.environ.get("NO_COLOR"))
    width = shutil.get_terminal_size().columns - 1 - margin
    console = Console(file=output, width=width, color_system=None if plain else "standard")
    console.print(markdown)
    return "\n".join(line.rstrip(" ") for line in output.getvalue().split("\n")).strip("\n")


def render_whole(text: str, margin: int) -> str:
    """The text as it was written if drawing would lose any of it, as it does in a wide table."""

    def letters(words: str) -> Counter[str]:
        return Counter(filter(str.isalnum, _UNDRAWN.sub("", words)))

    drawn = render(text, margin)
    return text if letters(text) - letters(drawn) else drawn


class Blocks:
    def __init__(self) -> None:
        self.open = ""  # the block that is still growing
        self._scanned = 0
        self._fence = ""  # the line that opened the code block that we are in

    def feed(self, text: str) -> list[str]:
        self.open += prose(text)
        finished: list[str] = []
        while (end := self.open.find("\n", self._scanned) + 1) > 0:
            line, self._scanned = self.open[self._scanned : end], end
            if fence := _FENCE.match(line):
                opening = _FENCE.match(self._fence)
                if not opening:
                    self._fence = line
                elif fence[1].startswith(opening[1]) and not line[fence.end() :].strip():
                    self._fence = ""
            if (line.isspace() and not self._fence) or end > MAX_OPEN_BLOCK_CHARS:
                finished.append(self._cut(end))
        while len(self.open) > 2 * MAX_OPEN_BLOCK_CHARS:
            finished.append(self._cut(len(self.open)))
        return [block for block in finished if block.strip()]

    def finish(self) -> list[str]:
        self._fence = ""
        block = self._cut(len(self.open))
        return [block] if block.strip() else []

    def _cut(self, end: int) -> str:
        block, self.open = self.open[:end], self._fence + self.open[end:]
        self._scanned = len(self._fence)
        return block
