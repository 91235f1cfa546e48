"""An agent's Markdown as HTML that can run no script and fetches nothing."""

import contextlib
import re

import pygments
from markdown_it import MarkdownIt
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

# Some lexers take quadratic time on odd input.
MAX_HIGHLIGHTED_CHARS = 20_000
MAX_HIGHLIGHTED_LINE_CHARS = 500


def _highlight(code: str, language: str, _: str) -> str:
    is_tame = max(map(len, code.split("\n"))) <= MAX_HIGHLIGHTED_LINE_CHARS
    with contextlib.suppress(ClassNotFound):
        if language and is_tame and len(code) <= MAX_HIGHLIGHTED_CHARS:
            lexer = get_lexer_by_name(language, stripnl=False)
            return pygments.highlight(code, lexer, HtmlFormatter(nowrap=True))
    return ""  # then it is only escaped


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return re.match(r"https?://|mailto:", url, re.IGNORECASE) is not None


# With no rule for images, one is shown as a link, which the reader may choose to follow.
_MARKDOWN = _Markdown("commonmark", {"html": False, "breaks": True, "highlight": _highlight})
_MARKDOWN.enable(["table", "strikethrough"]).disable("image")
_PERMISSIVE = MarkdownIt("commonmark")


def to_html(markdown: str) -> str:
    html: str = _MARKDOWN.render(markdown)
    # Text cannot hold these, as its "<" is escaped. An inline style would break the page's policy.
    html = re.sub(r'(<t[hd]) style="text-align:(\w+)"', r'\1 class="\2"', html)
    return html.replace("<a href=", '<a target="_blank" rel="noopener noreferrer" href=')


def is_harmless(markdown: str) -> bool:
    """Whether it can go into a Markdown file as it is: no HTML, no image, and nothing left open."""
    tokens = _PERMISSIVE.parse(f"{markdown}\n\n---")
    kinds = {part.type for token in tokens for part in (token, *(token.children or ()))}
    return tokens[-1].type == "hr" and not kinds & {"html_block", "html_inline", "image"}


def highlighting_css() -> str:
    def rules(style: str) -> str:
        formatter: HtmlFormatter[str] = HtmlFormatter(style=style)
        return "\n".join(formatter.get_token_style_defs("pre"))  # type: ignore[no-untyped-call]

    dark = "(prefers-color-scheme: dark)"
    return f"@media not {dark} {{{rules('default')}}}\n@media {dark} {{{rules('github-dark')}}}"
