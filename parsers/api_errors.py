"""A model API's error in words, where a CLI passes on the body of the response as it came."""

import html
import re

from . import wire
from .wire import as_object, as_text

_TITLE = re.compile(r"<title>([^<]{1,200})</title>", re.IGNORECASE)
_PAGE = re.compile(r"<!doctype html|<html", re.IGNORECASE)


def in_words(text: str) -> str:
    if (page := _PAGE.search(text)) and (title := _TITLE.search(text, page.start())):
        return text[: page.start()] + html.unescape(title[1]).strip()
    start, end = text.find("{"), text.rfind("}") + 1
    if start < 0 or not (body := wire.decode_text(text[start:end])):
        return text
    error = as_object(body.get("error")) or body
    said = (error.get("message"), error.get("detail"), body.get("error"))
    if not (message := next(filter(None, map(as_text, said)), "")):
        return text
    kind = next(filter(None, (as_text(error.get(key)) for key in ("code", "type", "status"))), "")
    message += f" ({kind.replace('_', ' ').lower()})" if kind not in ("", "error") else ""
    return (text[:start] or "the model's API refused the request: ") + message + text[end:]
