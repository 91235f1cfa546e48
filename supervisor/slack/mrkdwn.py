"""Slack's markup on the way in, and inert text in pieces that fit on the way out."""

import re
from collections.abc import Mapping

_TOKEN = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_MENTIONED = re.compile(r"<@([UW][A-Z0-9_]+)(?:\|[^<>]*)?>")
# Before what Slack would turn into a mention. HTML's own uses of "<!" are left for copying.
_LIVE = re.compile(
    r"(?<=<)(?=[@#]|!(?!--|doctype|\[CDATA))|(?<=@)(?=(?:here|channel|everyone)\b)|(?<=\]\()(?=[@!])",
    re.IGNORECASE,
)
_FENCE = re.compile(r"^ {0,3}(`{3,}|~{3,})(.*)$", re.MULTILINE)
_ADDED_SCHEMES = ("", "http://", "mailto:", "tel:")
ZERO_WIDTH_SPACE = "\u200b"
MAX_CARRIED_CHARS = 400  # of a fence's line or a table's head, repeated on the next piece


def mentioned_users(text: str) -> list[str]:
    return list(dict.fromkeys(_MENTIONED.findall(text)))


def decode(text: str, names: Mapping[str, str]) -> str:
    """What the person typed. Tokens go first, since a decoded "<" starts none."""

    def plain(match: re.Match[str]) -> str:
        target, label = match[1], match[2]
        if target.startswith("@"):
            return "@" + (names.get(target[1:]) or label or target[1:])
        if target.startswith("#"):
            return "#" + (label or target[1:])
        if target.startswith("!"):
            return label or "@" + target[1:].partition("^")[0]
        # Slack makes links of "main.py" and of addresses, and then the label is what was typed.
        is_automatic = label and target in (f"{scheme}{label}" for scheme in _ADDED_SCHEMES)
        return label if is_automatic else f"{label} ({target})" if label else target

    return _TOKEN.sub(plain, text).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def defuse(markdown: str) -> str:
    return _LIVE.sub(ZERO_WIDTH_SPACE, markdown)


def offset_before_defusing(markdown: str, offset: int) -> int:
    """Where an offset into `defuse(markdown)` lies in `markdown`."""
    added = enumerate(match.start() for match in _LIVE.finditer(markdown, 0, offset + 20))
    return offset - sum(position + earlier < offset for earlier, position in added)


def as_markup(text: str) -> str:
    """The reverse of `decode`."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def escape(text: str) -> str:
    """For `text` fields, which are not Markdown."""
    return defuse(as_markup(text))


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n({len(text) - limit:,} more characters are left out.)"


def quote(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def piece(markdown: str, start: int, budget: int) -> tuple[str, int]:
    """The piece that begins at `start`, of about `budget` bytes at most, and where the next begins.

    It ends at a paragraph if it can, else at a line, else at a word. A code block that it cuts is
    closed and opened again, and a table gets its head again.
    """
    window = markdown[start : start + budget].encode()[:budget].decode(errors="ignore")
    end = start + len(window)
    if end < len(markdown):
        for boundary in ("\n\n", "\n", " "):
            if (found := window.rfind(boundary)) > len(window) // 2:
                end = start + found + len(boundary)
                break
    body = markdown[start:end]
    opened = _fence_at(markdown, start)
    left_open = _fence_at(markdown, end)
    carried = f"{opened[0]}\n" if opened else _table_head(markdown, start)
    closing = ("" if body.endswith("\n") else "\n") + left_open[1] if left_open else ""
    return (carried if len(carried) <= MAX_CARRIED_CHARS else "") + body + closing, end


def _fence_at(markdown: str, offset: int) -> re.Match[str] | None:
    opened = None
    for fence in _FENCE.finditer(markdown, 0, offset):
        if not opened:
            opened = None if "`" in fence[2] or len(fence[0]) > MAX_CARRIED_CHARS else fence
        elif fence[1].startswith(opened[1]) and not fence[2].strip():
            opened = None
    return opened


def _table_head(markdown: str, offset: int) -> str:
    if not markdown.startswith("|", offset) or not markdown.endswith("\n", 0, offset):
        return ""
    rows = markdown[:offset].split("\n")[:-1]
    first = len(rows)
    while first and rows[first - 1].startswith("|"):
        first -= 1
    head = rows[first : first + 2]
    return "\n".join([*head, ""]) if len(head) == 2 and not head[1].strip(" :|-") else ""
