"""Makes a text safe to publish: it mentions nobody, runs no bot, and closes no issue."""

import os
import re
import textwrap
from collections.abc import Iterable

from ..wording.text import code_block, one_line
from .reading import plain

MAX_QUOTED_CHARS, WIDTH = 8000, 100
MIN_SECRET_CHARS = 8
MARK = "<!-- longwatch "  # Each of our comments begins so.
# Bots and the closing of issues go by the raw text, also in a code block. A word joiner takes up no
# room, and breaks each of these.
_LIVE = re.compile(
    r"@(?=\w)|[#!](?=\d)|\bGH(?=-\d)|/(?=(?:issues|pulls?)/\d)|\A[/!.]", re.IGNORECASE
)
_PATH = re.compile(r"(?<![\w.:/~-])(?:file://)?(~|/[\w.-]+)(?:/[^\s'\"`<>()\[\]:,;]*)+")
_CLOSING = re.compile(
    r"\b(?:clos(?:e[sd]?)|fix(?:e[sd])?|resolve[sd]?|reopen(?:s|ed)?)\b[:\s]*"
    r"(?P<elsewhere>[\w./:-]{1,300}?)??(?:[#!]|GH-|/issues/|/pulls?/)(?P<number>\d+)",
    re.IGNORECASE,
)


def defused(text: str) -> str:
    return _LIVE.sub(lambda found: f"{found[0]}\N{WORD JOINER}", plain(text))


def title(text: str) -> str:
    return defused(one_line(text, 200))


def quoted(text: str) -> str:
    """No line of it begins as it did, since some bots obey a first word."""
    text = text.strip()
    cut = text if len(text) <= MAX_QUOTED_CHARS else f"{text[:MAX_QUOTED_CHARS]} […]"
    lines = (
        piece
        for line in defused(cut).splitlines()
        for piece in textwrap.wrap(line, WIDTH, break_long_words=False, break_on_hyphens=False)
        or [""]
    )
    return code_block("\n".join(f"│ {line}".rstrip() for line in lines), "text")


def without_private(text: str, own_folders: Iterable[str], secrets: Iterable[str]) -> str:
    """A path in `own_folders` becomes relative, and of any other only the last name stays."""
    text = plain(text)
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[secret]") if len(secret) >= MIN_SECRET_CHARS else text
    for folder in sorted(own_folders, key=len, reverse=True):
        text = re.sub(
            rf"(?:file://)?{re.escape(folder)}(/|(?![\w.-]))", lambda m: "" if m[1] else ".", text
        )
    return _PATH.sub(_shortened, text)


def _shortened(path: re.Match[str]) -> str:
    """A route such as /api/users is no local path."""
    if not os.path.isdir(os.path.expanduser(path[1])):
        return path[0]
    whole = os.path.expanduser(path[0].removeprefix("file://")).rstrip("/")
    return "~" if whole == os.path.expanduser("~") else f"…/{os.path.basename(whole)}"


def closes_others(message: str, own_issue: int) -> str:
    """The first words of a commit's message that would close another issue, if any do."""
    others = (
        m for m in _CLOSING.finditer(message) if m["elsewhere"] or m["number"] != str(own_issue)
    )
    return next((one_line(found[0]) for found in others), "")
