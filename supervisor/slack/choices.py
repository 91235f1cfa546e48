"""Which of an agent's questions a typed reply answers, and with what."""

import re
from collections.abc import Collection, Sequence

from longwatch.parsers import Question

from ..errors import BadRequestError

_NUMBERED = re.compile(r"Q?([0-9]{1,2})[.):]\s+(\S.*)", re.IGNORECASE)
_SEPARATORS = (r"[,;\n]", r"[,;\n]|\s(?:and|&)\s", r"[,\s]")  # a label may hold the later ones


def read_reply(
    questions: Sequence[Question], answered: Collection[str], typed: str
) -> dict[str, str]:
    """The answers that it gives, by the text of the question.

    It is for the first open question, unless it is plainly for another one or for several.
    """
    still_open = [question for question in questions if question.text not in answered]
    first = still_open[0] if still_open else questions[-1]
    lines = [line.strip() for line in typed.splitlines() if line.strip()]
    given = _by_number(questions, answered, lines) or _one_each(still_open, lines, typed)
    if not given:
        offering = (question for question in still_open if _pick(question, typed))
        is_words = not typed.replace(",", " ").replace(" ", "").isdecimal()
        given = [(next(offering, first) if is_words else first, typed)]
    return {question.text: _answer(question, words) for question, words in given}


def _by_number(
    questions: Sequence[Question], answered: Collection[str], lines: list[str]
) -> list[tuple[Question, str]]:
    """Lines such as "Q2: Large". Without the Q, it takes several, all for open questions."""
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    numbers = {int(match[1]) for match in matches if 1 <= int(match[1]) <= len(questions)}
    if len(questions) < 2 or len(numbers) != len(lines):
        return []
    pairs = [(questions[int(match[1]) - 1], match[2]) for match in matches]
    is_explicit = not any(line[0].isdecimal() for line in lines)
    is_a_list = len(lines) > 1 and not any(question.text in answered for question, _ in pairs)
    return pairs if is_explicit or is_a_list else []


def _one_each(
    questions: list[Question], lines: list[str], typed: str
) -> list[tuple[Question, str]]:
    """A line for each question, or a list on one line, as long as options show that it is so."""
    if len(questions) < 2:
        return []
    is_for_first = questions[0].multiple and _pick(questions[0], typed)
    parts = lines if len(lines) > 1 else [part.strip() for part in re.split("[,;]", typed)]
    if len(parts) != len(questions) or not all(parts):
        return []
    pairs = list(zip(questions, parts, strict=True))
    fits = [bool(_pick(question, part)) for question, part in pairs]
    if len(lines) > 1:
        return pairs if all(fits) or (any(fits) and not is_for_first) else []
    return pairs if all(fits) and not is_for_first else []


def _answer(question: Question, typed: str) -> str:
    picked = _pick(question, typed)
    if len(picked) > 1 and not question.multiple:
        raise BadRequestError(f"choose only one option for: {question.text[:200]}")
    return ", ".join(picked) or typed


def _pick(question: Question, typed: str) -> list[str]:
    """The options that it names, or none if it holds any other words. A label beats a number."""
    if typed in question.options:
        return [typed]
    numbered = list(enumerate(question.options, 1))
    names = {str(number): label for number, label in numbered}
    names |= {f"{number}. {_folded(label)}": label for number, label in numbered}
    names |= {_folded(label): label for label in question.options if _folded(label)}
    if _folded(typed) in names:
        return [names[_folded(typed)]]
    for separator in _SEPARATORS:
        keys = [_folded(part) for part in re.split(separator, typed) if part.strip()]
        if keys and all(key in names for key in keys):
            return list(dict.fromkeys(names[key] for key in keys))
    return []


def _folded(words: str) -> str:
    return " ".join(words.casefold().split()).strip("*_`\"'“”").rstrip(".!")
