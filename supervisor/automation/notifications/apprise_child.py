"""Sends one message with Apprise, which is too large and too varied to run inside the daemon.

It reads the URL and the message as JSON. If it fails it prints why, as JSON too. That has numbers
and words of our own, since Apprise's can quote a part of the URL.
"""

import contextlib
import io
import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

Fault = dict[str, Any]  # It has `why`, or the `status`, `retry_after` and `code` of an answer.

_AUTHORITY = re.compile(r"(?!https?:)\w+://(?:[^/?]*@)?(\[[^]]*\]|[^/?:]*)(:[0-9]+)?")
_SERVER = re.compile(r"localhost|\[.*\]|[0-9]+(\.[0-9]+){3}|([\w-]+\.)+[a-z]{2,}\.?")


def send(url: str, message: dict[str, str]) -> Fault:
    """Returns what went wrong, if anything did. With no message it only checks the URL."""
    import apprise

    logging.getLogger("apprise").addHandler(logging.StreamHandler(logged := io.StringIO()))
    service = apprise.Apprise.instantiate(url)
    if why := _why_unusable(url, service):
        return {"why": why}
    with _watching_requests() as faults:
        if not message or apprise.Apprise(service).notify(
            message["body"],
            message["title"],
            message["notify_type"],
            body_format=apprise.NotifyFormat.TEXT,  # Apprise then escapes it for HTML and Markdown.
        ):
            return {}
    if faults:
        return faults[-1]
    if "connection error" in logged.getvalue().lower():
        return {"why": "it cannot be reached, or refused the login"}
    return {"why": "Apprise could not deliver it"}


def _why_unusable(url: str, service: Any) -> str:
    if not service and url.lower().startswith(("http://", "https://")):
        return "Apprise knows no such service; to post JSON to this address, use `webhook`"
    if not service:
        return "Apprise cannot use this URL; it is mistyped, or its service needs another package"
    if not service.enabled:
        return "Apprise cannot use this service on this machine; it may need another package"
    if _strays(url, service):
        return (
            "the URL names a server, but Apprise would send to the service's public one; "
            "add the part that is missing after the server's name"
        )
    return ""


def _strays(url: str, service: Any) -> bool:
    """A service that one can also host oneself may take a server's name for a topic or a key."""
    found = _AUTHORITY.match(url.lower())
    if not found or not (found[2] or _SERVER.fullmatch(found[1])):
        return False
    if service.host or not any("{host}" in template for template in service.templates):
        return False
    own = re.compile(rf"https://([\w-]+\.)*{re.escape(found[1])}(/|\Z)")
    return not any(
        isinstance(fact, str) and own.match(fact) for fact in vars(type(service)).values()
    )


@contextlib.contextmanager
def _watching_requests() -> Iterator[list[Fault]]:
    """Apprise says only that it failed. Nearly all of its services post with `requests`."""
    from requests import ConnectionError as NoConnection
    from requests.adapters import HTTPAdapter

    faults: list[Fault] = []
    original = HTTPAdapter.send

    def watched(*arguments: Any, **options: Any) -> Any:
        try:
            answer = original(*arguments, **options)
        except OSError as error:
            why = "it cannot be reached" if isinstance(error, NoConnection) else "it did not answer"
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            faults.append({"why": "its certificate is not trusted" if is_untrusted else why})
            raise
        if (status := answer.status_code) >= 300:
            code = re.search(rf'"code":\s*({status}[0-9][0-9])\b', answer.text[:2000])
            wait = answer.headers.get("retry-after", "")[:100]
            faults.append(
                {"status": status, "retry_after": wait, "code": int(code[1]) if code else 0}
            )
        else:
            faults.clear()
        return answer

    HTTPAdapter.send = watched  # type: ignore[method-assign]
    try:
        yield faults
    finally:
        HTTPAdapter.send = original  # type: ignore[method-assign]


def main() -> int:
    report = os.fdopen(os.dup(1), "w")
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    message = json.load(sys.stdin.buffer)
    try:
        fault = send(message.pop("url"), message)
    except Exception as error:
        fault = {"why": f"Apprise failed with {type(error).__name__}"}
    with report:
        json.dump(fault, report)
    return 1 if fault else 0


if __name__ == "__main__":
    sys.exit(main())
