"""A session as one Markdown file or one HTML page, from the JSON that the API gives."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from html import escape
from typing import Any, NamedTuple

from ..wording import check_facts, request_facts
from ..wording.request_facts import Section
from ..wording.text import code_block, show_controls, tool_summary
from ..wording.turn_facts import choice_line, ending, made_by, replay
from .markup import highlighting_css, is_harmless, to_html

Json = dict[str, Any]

STYLE = """
:root { color-scheme: light dark; font: 16px/1.55 system-ui, sans-serif; }
body { max-width: 50rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; margin-bottom: 0; }
article { margin: 1.5rem 0; }
header, .facts, summary { opacity: .7; font-size: .875rem; }
summary { cursor: pointer; }
.user .text, .system .text, pre { background: #8882; border-radius: .5rem; padding: .6rem .8rem; }
.text { white-space: pre-wrap; }
pre { overflow-x: auto; font-size: .85rem; }
details pre { white-space: pre-wrap; }
.diff span { display: block; } .added { background: #2a43; } .removed { background: #d333; }
.diff .header, .risk { font-weight: 600; }
table { border-collapse: collapse; } td, th { border: 1px solid #8885; padding: .25rem .6rem; }
.right { text-align: right; } .center { text-align: center; }
.ending, .risk { border-left: 3px solid #d33; padding-left: .8rem; white-space: pre-wrap; }
"""
_CAPTIONS = {"directory": "Directory: ", "risk": "Risk: "}


class Step(NamedTuple):
    label: str
    sections: list[Section]


class Words(NamedTuple):
    kind: str  # It is "answer", "text", "facts", "output" or "ending".
    text: str


def as_json(session: Json, turns: Iterable[Json]) -> Iterator[str]:
    yield json.dumps(session)[:-1] + ', "turns": ['
    for number, turn in enumerate(turns):
        yield ("\n" if number == 0 else ",\n") + json.dumps(turn)
    yield "\n]}\n"


def as_markdown(session: Json, turns: Iterable[Json]) -> Iterator[str]:
    yield f"# {_literal(session['title'] or session['id'])}\n\n{_literal(_facts(session))}\n"
    for turn in filter(_is_drawn, turns):
        yield f"\n## {_literal(_heading(turn))}\n"
        for part in _parts(turn):
            if isinstance(part, Step):
                yield f"\n**{_literal(part.label)}**\n"
                yield from (f"\n{_section_markdown(section)}\n" for section in part.sections)
            elif part.kind == "ending":
                yield f"\n**{_literal(part.text)}**\n"
            elif part.kind == "output":
                yield f"\n{code_block(part.text)}\n"
            elif part.kind == "facts":
                yield f"\n{_literal(part.text)}\n"
            else:
                yield f"\n{_harmless(part.text)}\n"


def as_html(session: Json, turns: Iterable[Json]) -> Iterator[str]:
    title = escape(session["title"] or session["id"])
    yield (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        "style-src 'unsafe-inline'\">\n"
        f"<title>{title}</title><style>{STYLE}{highlighting_css()}</style>\n"
        f'<h1>{title}</h1><p class="facts">{escape(_facts(session))}</p>\n'
    )
    for turn in filter(_is_drawn, turns):
        yield f'<article class="{escape(turn["role"])}"><header>{escape(_heading(turn))}</header>\n'
        for part in _parts(turn):
            if isinstance(part, Step):
                content = "".join(map(_section_html, part.sections))
                # A risk must be seen by someone who unfolds nothing.
                state = " open" if any(section.kind == "risk" for section in part.sections) else ""
                yield f"<details{state}><summary>{escape(part.label)}</summary>"
                yield f"{content}</details>\n"
            elif part.kind == "answer":
                yield to_html(part.text)
            elif part.kind == "output":
                yield f"<pre>{escape(part.text)}</pre>\n"
            else:
                yield f'<div class="{part.kind}">{escape(part.text)}</div>\n'
        yield "</article>\n"


def _is_drawn(turn: Json) -> bool:
    return not check_facts.continues(turn) or bool(check_facts.remark(turn))


def _literal(text: str) -> str:
    return re.sub(r"([\\`*_~<>\[\]&#|])", r"\\\1", " ".join(text.split()))


def _harmless(markdown: str) -> str:
    return markdown if is_harmless(markdown) else code_block(markdown)


def _section_markdown(section: Section) -> str:
    if section.kind == "markdown":
        return _harmless(section.text)
    if section.kind in ("code", "diff"):
        return code_block(section.text, "diff" if section.kind == "diff" else "")
    line = _literal(_CAPTIONS.get(section.kind, "") + section.text)
    return f"> **{line}**" if section.kind == "risk" else line


def _section_html(section: Section) -> str:
    if section.kind == "markdown":
        return to_html(section.text)
    if section.kind == "code":
        return f"<pre>{escape(section.text)}</pre>"
    if section.kind == "diff":
        lines = request_facts.diff_lines(section.text)
        spans = "".join(f'<span class="{kind}">{escape(line)}\n</span>' for kind, line in lines)
        return f'<pre class="diff">{spans}</pre>'
    return f'<p class="{section.kind}">{_CAPTIONS.get(section.kind, "")}{escape(section.text)}</p>'


def _facts(session: Json) -> str:
    parent = session.get("parent") and f"started by {session['parent']}"
    facts = (f"Session {session['id']}", session["project"], session["provider"], parent)
    return " · ".join(filter(None, facts))


def _heading(turn: Json) -> str:
    speaker = turn.get("provider") or turn.get("author") or turn["role"].capitalize()
    if turn.get("check") or check_facts.continues(turn):
        speaker = "longwatch" if "recovery" in turn else "Check"
    when = f"{datetime.fromisoformat(turn['ts']).astimezone():%Y-%m-%d %H:%M %Z}"
    return " · ".join(filter(None, (speaker, show_controls(made_by(turn)), when)))


def _parts(turn: Json) -> Iterator[Step | Words]:
    """They come in their true order."""
    if turn.get("check"):
        headline, output = check_facts.parts(turn)
        yield Words("facts", show_controls(headline))
        if output:
            yield Words("output", show_controls(output.replace("\r\n", "\n")))
        return
    if check_facts.continues(turn):
        yield Words("facts", check_facts.remark(turn))
        return
    for event in replay(turn):
        text, kind = show_controls(event.get("text", "").replace("\r\n", "\n")), event["type"]
        body = [Section("code", text)] if text else []
        if kind == "text_delta" and text.strip():
            yield Words("answer" if turn["role"] == "assistant" else "text", text.strip("\n"))
        elif kind == "tool_use":
            yield Step(tool_summary(event), request_facts.sections(event))
        elif kind == "approval_request":
            questions = map(request_facts.question_lines, event.get("questions", ()))
            asked = [Section("code", "\n".join(lines)) for lines in questions]
            label = f"{request_facts.name(event)} asked for {'an answer' if asked else 'approval'}"
            yield Step(label, asked + request_facts.sections(event))
        elif kind == "tool_result":
            yield Step("Failed" if event.get("is_error") else "Result", body)
        elif kind in ("thinking", "warning"):
            yield Step(kind.capitalize(), body)
        elif kind == "approval_decision":
            yield Step(f"Decision by {event.get('by')}: {event.get('decision')}", body)
        elif kind == "choice_changed":
            yield Words("facts", show_controls(choice_line(event)))
    for attachment in turn.get("attachments", ()):
        yield Step(f"Attached: {show_controls(attachment['name'])}", [])
    if ended := ending(turn.get("status"), turn.get("error", ""), goes_on="next_try" in turn):
        yield Words("ending", show_controls(ended.line))


FORMATS = {"markdown": as_markdown, "json": as_json, "html": as_html}
