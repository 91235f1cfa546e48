"""Puts an approval or a question to the person at the terminal."""

import sys
from collections.abc import Iterable
from typing import IO

from ...client.transport import Json
from ...errors import BadRequestError
from ..output import request_text

# A request is shown only after this long without a key, so that it lands in nobody's sentence.
PAUSE_SECONDS = 0.5
NOT_AN_ANSWER = "That is not {keys} or n, so nothing was decided and nothing was sent."


def describe(approval: Json, screen: IO[str] | None = None) -> str:
    """The whole of what is asked. It has colours only if it is for a `screen` that takes them."""
    return request_text.draw(approval, screen)


def how_to_decide(session: str, approval: Json, screen: IO[str] | None = None) -> str:
    answers = " --answer ANSWER" * len(approval["questions"])
    where = f"{session} {approval['id']}"
    advice = f"Run `longwatch approve {where}{answers}` or `longwatch deny {where}`."
    return f"{describe(approval, screen)}\n{advice}"


def print_advice(session: str, approvals: Iterable[Json]) -> None:
    for approval in approvals:
        print(how_to_decide(session, approval, sys.stderr), file=sys.stderr, flush=True)


def choose(question: Json, typed: str) -> str:
    """Numbers pick options, unless what was typed is itself an option. Anything else is itself."""
    options: list[str] = question["options"]
    numbers = {str(number): text for number, text in enumerate(options, 1)}
    picked = typed.replace(",", " ").split()
    if typed in options or not picked or not all(number in numbers for number in picked):
        return typed
    if len(picked) > 1 and not question["multiple"]:
        raise BadRequestError("choose only one option")
    return ", ".join(numbers[number] for number in picked)


class Dialogue:
    """The lines that a person types, until they make up a decision."""

    def __init__(self, approval: Json) -> None:
        self.approval = approval
        self._answers: dict[str, str] = {}
        self._pattern = approval.get("pattern", "")

    @property
    def prompt(self) -> str:
        if question := self._question:
            several = "numbers" if question["multiple"] else "number"
            asked = describe(self.approval | {"questions": [question]})
            return f"{asked}\nYour answer ({several} or text): "
        keep = self._pattern and f'[k]eep allowing "{self._pattern}", '
        return f"Allow? [y]es, [a]lways in this session, {keep}[n]o and a reason: "

    def take(self, line: str) -> Json | None:
        """The decision, once it is complete. A line that is no answer is an error."""
        line = line.strip()
        if question := self._question:
            if line:
                self._answers[question["text"]] = choose(question, line)
            if self._question:
                return None
            answers, self._answers = self._answers, {}  # If they are refused, it starts again.
            return {"decision": "allow", "answers": answers}
        word, _, reason = line.partition(" ")
        if word.lower().rstrip(",:") in ("n", "no"):
            return {"decision": "deny", "reason": reason.strip() or None}
        # The whole line, so that a sentence that was being typed cannot allow anything.
        if self._pattern and line.lower() in ("k", "keep"):
            return {"decision": "allow", "pattern": self._pattern}
        known = {"y": "allow", "yes": "allow", "a": "allow_session", "always": "allow_session"}
        if line and line.lower() not in known:
            raise BadRequestError(NOT_AN_ANSWER.format(keys="y, a, k" if self._pattern else "y, a"))
        return {"decision": known[line.lower()]} if line else None

    @property
    def _question(self) -> Json | None:
        return next((q for q in self.approval["questions"] if q["text"] not in self._answers), None)
