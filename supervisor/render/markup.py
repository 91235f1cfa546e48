"""An agent's Markdown as HTML that can run no script and fetches nothing."""

import contextlib
import functools
import re
import signal
from collections.abc import Iterator
from html import escape

import pygments
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, link
from markdown_it.token import Token
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

MAX_CPU_SECONDS = 2.0
MAX_NESTING = 64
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


_WEB = re.compile(r"https?://|mailto:", re.IGNORECASE)
_FILE = re.compile(r"file:|[^:]+(:[\d:-]+)?\Z", re.IGNORECASE)
_BOXES = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}


class _Markdown(MarkdownIt):
    takes_files = False

    def validateLink(self, url: str) -> bool:
        return bool(_WEB.match(url) or (self.takes_files and _FILE.match(url)))

    def link_to_anything(self, state: StateInline, silent: bool) -> bool:
        """A definition such as `[note]: text` would vanish, so only an inline link names a file."""
        is_a_call = re.match(r"[\w)\]]", state.src[state.pos - 1 : state.pos])  # As in `f[k](x)`.
        before, self.takes_files = self.takes_files, not is_a_call
        try:
            return link(state, silent)
        finally:
            self.takes_files = before


_PERMISSIVE = MarkdownIt("commonmark")


@functools.cache
def _parser(*, extras: bool, tables: bool) -> _Markdown:
    """The extras are colours and links for bare URLs. They are left out if they take too long."""
    options = {"html": False, "breaks": True, "maxNesting": MAX_NESTING, "linkify": extras}
    parser = _Markdown("commonmark", options | {"highlight": _highlight if extras else None})
    if extras and parser.linkify:
        # An address needs its scheme, since `setup.py` and `git@example.org` look like ones too.
        parser.linkify.set({"fuzzy_link": False, "fuzzy_email": False})
        parser.enable("linkify")
    # With no rule for images, one is shown as a link, which the reader may choose to follow.
    parser.enable(["strikethrough", *(["table"] if tables else [])]).disable("image")
    parser.inline.ruler.at("link", parser.link_to_anything)
    return parser


def to_html(markdown: str) -> str:
    """It drops no text: what cannot be rendered is shown more plainly. Only for the main thread."""
    for extras in (True, False):
        with contextlib.suppress(TimeoutError, RecursionError), _time_limit():
            # A link's punycode can decode to half a character.
            return _render(markdown, extras).encode(errors="replace").decode()
    return f"<pre>{escape(markdown)}</pre>\n"


def _render(markdown: str, extras: bool) -> str:
    parser = _parser(extras=extras, tables=True)
    tokens = parser.parse(markdown)
    if _drops_cells(tokens, markdown):
        parser = _parser(extras=extras, tables=False)
        tokens = parser.parse(markdown)
    if any(token.level >= MAX_NESTING - 1 for token in tokens):
        raise RecursionError  # the parser has skipped all that came after
    _tick_tasks(tokens)
    for token in tokens:
        token.children = token.children and [*_with_files_named(token.children, parser)]
    html: str = parser.renderer.render(tokens, parser.options, {})
    # Text cannot hold these, as its "<" is escaped. An inline style would break the page's policy.
    html = re.sub(r'(<t[hd]) style="text-align:(\w+)"', r'\1 class="\2"', html)
    return html.replace("<a href=", '<a target="_blank" rel="noopener noreferrer" href=')


def _tick_tasks(tokens: list[Token]) -> None:
    for item, text in zip(tokens, tokens[2:], strict=False):
        if item.type == "list_item_open" and text.children and text.content[:4] in _BOXES:
            first = text.children[0]
            first.content = _BOXES.get(first.content[:4], first.content[:4]) + first.content[4:]


def _with_files_named(children: list[Token], parser: _Markdown) -> Iterator[Token]:
    """A link to a file would lead nowhere, so it becomes its words and the path."""
    path, words = None, ""
    for token in children:
        if token.type == "link_open" and not _WEB.match(address := str(token.attrs["href"])):
            path, words = parser.normalizeLinkText(address), ""
            path += f" {title}" if (title := token.attrs.get("title")) else ""
        elif token.type == "link_close" and path is not None:
            if path != words:
                yield Token("text", "", 0, content=" ")
                yield Token("code_inline", "code", 0, content=path)
            path = None
        else:
            words += token.content
            yield token


def _drops_cells(tokens: list[Token], markdown: str) -> bool:
    """A row is cut to the width of its table, and a pipe parts cells even inside `ls | wc`."""
    lines, room = re.split(r"\r\n?|\n", markdown), 0
    for token in tokens:
        if token.type == "table_open":
            room = 0
        elif token.type == "th_open":
            room += 1
        elif token.type == "tr_open" and token.map and room:
            row = lines[token.map[0]].lstrip("> \t").removeprefix("|")
            if "".join(re.split(r"(?<!\\)\|", row)[room:]).strip():
                return True
    return False


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    """Only a signal can stop a regular expression."""

    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def is_harmless(markdown: str) -> bool:
    """Whether it can go into a Markdown file as it is: no HTML, no image, and nothing left open."""
    tokens = _PERMISSIVE.parse(f"{markdown}\n\n---")
    kinds = {part.type for token in tokens for part in (token, *(token.children or ()))}
    return tokens[-1].type == "hr" and not kinds & {"html_block", "html_inline", "image"}


def highlighting_css() -> str:
    def rules(style: str) -> str:
        formatter: HtmlFormatter[str] = HtmlFormatter(style=style)
        return "\n".join(formatter.get_token_style_defs("pre"))  # type: ignore[no-untyped-call]

    # Every colour of these two styles has enough contrast with a block's background.
    dark = "(prefers-color-scheme: dark)"
    diffs = "pre .gi { color: #17753d } pre .gd { color: #bd2c2c }"  # The light one has none.
    return (
        f"@media not {dark} {{{rules('xcode')}{diffs}}}\n@media {dark} {{{rules('github-dark')}}}"
    )
