"""Lines that follow codex's schema."""

from longwatch.parsers import CodexParser, Options
from tests.support.recordings import lines

BEGIN = {"id": "start:m", "result": {"turn": {"id": "1"}}}


def set_up(config=None, requirements=None, version="0.167.0", **options):
    replies = {
        "greeting": {"userAgent": f"longwatch/{version} (Debian)"},
        "thread": {"thread": {"id": "T"}, "model": "last"},
        "config": {"config": config or {}},
        "requirements": {"requirements": requirements},
        "models": {"data": [{"model": "usual", "isDefault": True}]},
    }
    parser = CodexParser(Options(cwd="/work", **options))
    parser.feed(lines(*({"id": f"setup:{k}", "result": v} for k, v in replies.items())))
    return parser


def notice(method, **params):
    return {"method": method, "params": {"threadId": "T", **params}}
