"""What a person saw of a text on a forge. All else in it could speak to an agent unseen."""

import re
import unicodedata
from html.parser import HTMLParser

from markdown_it import MarkdownIt

_MARKDOWN = MarkdownIt("commonmark").enable("table").disable("emphasis")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# A forge shows no footnote that nothing refers to, and draws these formulas as empty space.
_NOT_DRAWN = re.compile(r"^\[\^[^\]\n]{1,100}\]:.*|\\[hv]?phantom\{.*", re.MULTILINE)
_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0000-\U000e0fff\u3164\uffa0]")
_AT_START = {"li": "- ", "img": "[image]", "br": "\n", "td": "| ", "th": "| ", "blockquote": ">"}
_HIDING = ("script", "style", "template", "noscript", "title", "svg", "math", "rp")


def visible(markdown: str) -> str:
    """Comments, attributes, the addresses of links and unseen characters are left out."""
    text = _Text()
    text.feed(_COMMENT.sub("", _MARKDOWN.render(markdown)))
    text.close()
    return re.sub(r"\n{3,}", "\n\n", plain("".join(text.pieces))).strip()


def plain(text: str) -> str:
    """For a text that is no Markdown, such as a title."""
    kept = (c for c in text if c in "\n\t" or unicodedata.category(c) not in ("Cc", "Cf", "Co"))
    return _SELECTORS.sub("", "".join(kept))


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._hidden_in, self._is_in_block, self._is_code = "", False, False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        is_hidden = tag in _HIDING or any(name == "hidden" for name, _ in attrs)
        self._hidden_in = self._hidden_in or tag * is_hidden
        self._mark(tag, is_start=True)

    def handle_endtag(self, tag: str) -> None:
        self._mark(tag, is_start=False)
        self._hidden_in *= tag != self._hidden_in

    def handle_data(self, data: str) -> None:
        if not self._hidden_in:
            self.pieces.append(data if self._is_code else _NOT_DRAWN.sub("", data))

    def _mark(self, tag: str, *, is_start: bool) -> None:
        if tag == "pre":
            self._is_in_block, mark = is_start, "```\n"
        elif tag == "code":
            self._is_code, mark = is_start, "`" * (not self._is_in_block)
        else:
            mark = _AT_START.get(tag, "") if is_start else "\n" * (tag == "p")
        self.pieces.append(mark * (not self._hidden_in))
