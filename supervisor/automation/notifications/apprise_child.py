"""Sends one message with Apprise, which is too large and too varied to run inside the daemon.

It reads the URL and the message as JSON. If it fails it prints why, in words of our own, since
Apprise's can quote a part of the URL.
"""

import io
import json
import logging
import os
import re
import sys


def send(url: str, message: dict[str, str]) -> str:
    """Returns what went wrong, if anything did. With no message it only checks the URL."""
    import apprise

    logging.getLogger("apprise").addHandler(logging.StreamHandler(logged := io.StringIO()))
    service = apprise.Apprise.instantiate(url)
    if not service and url.lower().startswith(("http://", "https://")):
        return "Apprise knows no such service; to post JSON to this address, use `webhook`"
    if not service:
        return "Apprise cannot use this URL; it is mistyped, or its service needs another package"
    if not service.enabled:
        return "Apprise cannot use this service on this machine; it may need another package"
    if not message or apprise.Apprise(service).notify(
        message["body"],
        message["title"],
        message["notify_type"],
        body_format=apprise.NotifyFormat.TEXT,  # Apprise then escapes it for HTML and Markdown.
    ):
        return ""
    if status := re.search(r"error=([1-5][0-9][0-9])\b", logged.getvalue()):
        return f"it answered HTTP {status[1]}"
    if "connection error" in logged.getvalue().lower():
        return "it cannot be reached, or refused the login"
    return "Apprise could not deliver it"


def main() -> int:
    report = os.fdopen(os.dup(1), "w")
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    message = json.load(sys.stdin.buffer)
    try:
        fault = send(message.pop("url"), message)
    except Exception as error:
        fault = f"Apprise failed with {type(error).__name__}"
    with report:
        report.write(fault)
    return 1 if fault else 0


if __name__ == "__main__":
    sys.exit(main())
