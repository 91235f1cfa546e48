"""A session as one Markdown file or one HTML page, from the JSON that the API gives."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from html import escape
from typing import Any

from ..text import code_block, show_controls, tool_summary
from ..turn_facts import ending, replay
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
table { border-collapse: collapse; } td, th { border: 1px solid #8885; padding: .25rem .6rem; }
.right { text-align: right; } .center { text-align: center; }
.ending { border-left: 3px solid #d33; padding-left: .8rem; white-space: pre-wrap; }
"""


def as_json(session: Json, turns: Iterable[Json]) -> Iterator[str]:
    yield json.dumps(session)[:-1] + ', "turns": ['
    for number, turn in enumerate(turns):
        yield ("\n" if number == 0 else ",\n") + json.dumps(turn)
    yield "\n]}\n"


def as_markdown(session: Json, turns: Iterable[Json]) -> Iterator[str]:
    def literal(text: str) -> str:
        return re.sub(r"([\\`*_<>\[\]&#|])", r"\\\1", " ".join(text.split()))

    yield f"# {literal(session['title'] or session['id'])}\n\n{literal(_facts(session))}\n"
    for turn in turns:
        yield f"\n## {literal(_heading(turn))}\n"
        for kind, label, body in _parts(turn):
            if kind == "step":
                yield f"\n**{literal(label)}**\n" + (f"\n{code_block(body)}\n" if body else "")
            elif kind == "ending":
                yield f"\n**{literal(body)}**\n"
            else:
                yield f"\n{body if is_harmless(body) else code_block(body)}\n"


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
    for turn in turns:
        yield f'<article class="{escape(turn["role"])}"><header>{escape(_heading(turn))}</header>\n'
        for kind, label, body in _parts(turn):
            if kind == "answer":
                yield to_html(body)
            elif kind == "step":
                content = f"<pre>{escape(body)}</pre>" if body else ""
                yield f"<details><summary>{escape(label)}</summary>{content}</details>\n"
            else:
                yield f'<div class="{kind}">{escape(body)}</div>\n'
        yield "</article>\n"


def _facts(session: Json) -> str:
    return " · ".join(
        filter(None, (f"Session {session['id']}", session["project"], session["provider"]))
    )


def _heading(turn: Json) -> str:
    speaker = turn.get("provider") or turn.get("author") or turn["role"].capitalize()
    return f"{speaker} · {datetime.fromisoformat(turn['ts']).astimezone():%Y-%m-%d %H:%M %Z}"


def _parts(turn: Json) -> Iterator[tuple[str, str, str]]:
    """Each with its kind, a label and a body, in their true order."""
    for event in replay(turn):
        text, kind = show_controls(event.get("text", "").replace("\r\n", "\n")), event["type"]
        if kind == "text_delta" and text.strip():
            yield "answer" if turn["role"] == "assistant" else "text", "", text.strip("\n")
        elif kind == "tool_use":
            yield "step", tool_summary(event), show_controls(event.get("tool_input", ""))
        elif kind == "tool_result":
            yield "step", "Failed" if event.get("is_error") else "Result", text
        elif kind in ("thinking", "warning"):
            yield "step", kind.capitalize(), text
        elif kind == "approval_decision":
            yield "step", f"Decision by {event.get('by')}: {event.get('decision')}", text
    for attachment in turn.get("attachments", ()):
        yield "step", f"Attached: {show_controls(attachment['name'])}", ""
    if ended := ending(turn.get("status"), turn.get("error", "")):
        yield "ending", "", show_controls(ended.line)


FORMATS = {"markdown": as_markdown, "json": as_json, "html": as_html}
