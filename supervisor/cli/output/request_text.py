"""A request as lines for a terminal. What the agent wrote is indented, and our words are not."""

from collections.abc import Iterator
from typing import IO

from ...client.transport import Json
from ...wording import request_facts
from ...wording.request_facts import Section
from .terminal import has_colour, styled

INDENT = "    "
_COLOURS = {"header": "1", "added": "32", "removed": "31", "context": ""}


def draw(approval: Json, screen: IO[str] | None, verdict: str = "") -> str:
    """Nothing is cut, since this is what a person agrees to. With no screen, it is plain text."""
    lines = [*map(_question, approval["questions"])]
    if verdict or not lines:
        name = request_facts.name(approval)
        title = f"{verdict}: {name}" if verdict else f"{name} needs approval:"
        lines.insert(0, styled(title, "1;33", screen))
    return "\n".join([*lines, *_section_lines(approval, screen)])


def _question(question: Json) -> str:
    return f"\n{INDENT}".join(request_facts.question_lines(question))


def _section_lines(approval: Json, screen: IO[str] | None) -> Iterator[str]:
    for section in request_facts.sections(approval):
        if section.kind == "risk":
            yield styled(f"Risk: {section.text}", "1;31", screen)
        elif section.kind == "directory":
            yield f"Directory: {section.text}"
        elif section.kind == "note":
            yield section.text
        else:
            yield from (INDENT + line for line in _body(section, screen))


def _body(section: Section, screen: IO[str] | None) -> list[str]:
    if section.kind == "diff":
        lines = request_facts.diff_lines(section.text)
        return [styled(line, _COLOURS[kind], screen) for kind, line in lines]
    if section.kind == "markdown" and screen and has_colour(screen):
        from . import markdown  # It takes long to import, and few requests are plans.

        return markdown.render_whole(section.text, len(INDENT)).split("\n")
    return section.text.split("\n")
