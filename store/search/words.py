"""How text is cut into words, for the index, for queries and for snippets alike."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate

MAX_QUERY_CHARS = 1000
SNIPPET_CHARS = 160
TOKENIZER = "unicode61 remove_diacritics 2 categories 'L* N* M* So'"

# Scripts without spaces, and emoji. Each character counts as a word, and a run of them as a phrase.
_SOLITARY = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2600-\u27bf\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U0001f000-\U0001faff\U00020000-\U000323af"
)
_SPACED = re.compile(f"[{_SOLITARY}]+")
_WORD = re.compile(f"[{_SOLITARY}]|[^\\W_{_SOLITARY}]+")
_TERM = re.compile(r'["“„]([^"“”]+)["”“]|(\S+)')
# These are accents, the vowel marks of Hebrew and Arabic, and invisible marks.
_IGNORED = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0640\u064b-\u065f\u0670"
    "\ufe0e\ufe0f\u200b-\u200d]"
)
# Unicode takes these for letters of their own, but people type them without the stroke.
_PLAIN = str.maketrans("\u0142\u0111\u00f8\u0127\u0131", "ldohi")


class BadQueryError(ValueError):
    pass


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize(
        "NFC", _IGNORED.sub("", unicodedata.normalize("NFKD", text.casefold())).translate(_PLAIN)
    )


def for_index(text: str) -> str:
    text = fold(text).replace("\0", " ")
    return text if text.isascii() else _SPACED.sub(lambda run: f" {' '.join(run[0])} ", text)


def terms(query: str) -> list[str]:
    """Each must be found. Words in quotes, or joined by punctuation, must be found side by side."""
    if len(query) > MAX_QUERY_CHARS:
        raise BadQueryError(f"a search may have at most {MAX_QUERY_CHARS:,} characters")
    found = [quoted or bare for quoted, bare in _TERM.findall(query)]
    if not (useful := [term for term in found if _WORD.search(fold(term))]):
        raise BadQueryError("give a word to search for; punctuation is not indexed")
    return useful


def as_match(wanted: list[str]) -> str:
    """In quotes, nothing is an operator to FTS5."""
    return " ".join('"' + for_index(term).replace('"', " ") + '"' for term in wanted)


def snippet(text: str, wanted: list[str]) -> tuple[str, list[tuple[int, int]]]:
    """The text around the first match, on one line, and where in that the matches are."""
    phrases = [r"[\W_]*".join(map(re.escape, _WORD.findall(fold(term)))) for term in wanted]
    edge = f"[^\\W_{_SOLITARY}]"
    pattern = re.compile(
        f"(?:(?<!{edge})|(?!{edge}))(?:{'|'.join(phrases)})(?:(?!{edge})|(?<!{edge}))"
    )
    first = next(_spans(pattern, text), (0, 0))[0]
    start = max(0, first - SNIPPET_CHARS // 3)
    end = start + SNIPPET_CHARS
    shown = "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))
    return shown, list(_spans(pattern, shown))


def _spans(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, int]]:
    """Where the folded text matches, in offsets of the text itself. Folding makes "ß" two."""
    if text.isascii():
        yield from (match.span() for match in pattern.finditer(text.lower()))
        return
    folds = {char: fold(char) for char in set(text)}
    pieces = [folds[char] for char in text]
    ends = list(accumulate(map(len, pieces)))
    for match in pattern.finditer("".join(pieces)):
        yield bisect_right(ends, match.start()), bisect_left(ends, match.end()) + 1
