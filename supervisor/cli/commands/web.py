"""The command that signs a browser in, on this machine or on a phone."""

import contextlib
import io
import ipaddress
import os
import sys
from urllib.parse import urlsplit

import click

from ...client.autostart import ensure_daemon
from ...errors import LongwatchError
from ..connection import Client
from ..group import client_command
from ..output.terminal import note, styled, terminal_columns

WHITE_ON_BLACK = "97;40"  # Not every camera reads the negative that a light terminal would show.


@client_command()
@click.option("--no-open", is_flag=True, help="Only print the link.")
@click.option("--via", metavar="URL", help="Print it for a tunnel or a proxy at this address.")
def web(client: Client, no_open: bool, via: str | None) -> None:
    """Open the console in a browser, signed in."""
    import webbrowser

    if via and not (via.startswith(("http://", "https://")) and _host(via)):
        raise LongwatchError(f"--via: expected an address like https://example.org, got {via!r}")
    ensure_daemon(client)
    made = client.post("/v1/web")
    link = _moved(made["url"], via) if via else made["url"]
    print(link, flush=True)
    note("this link works once, within 5 minutes")
    if via and not _is_loopback(_host(via)) and _host(via) not in made["hosts"]:
        note(f"{_host(via)} must be in the config's http.hosts, or the console refuses it")
    # With no screen, a text browser would start and use the link up.
    has_screen = any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    opens = not (no_open or via) and (has_screen or sys.platform == "darwin")
    outside = via or made["public_url"] or link.partition("/login")[0]
    if sys.stdout.isatty() and not _is_loopback(_host(outside)):
        # The code is a link of its own, so that using one does not spend the other.
        _print_qr_code(_moved(client.post("/v1/web")["url"], outside))
    if opens:
        webbrowser.open(link)


def _moved(link: str, address: str) -> str:
    return address.rstrip("/") + link[link.index("/login") :]


def _host(address: str) -> str:
    with contextlib.suppress(ValueError):
        return urlsplit(address).hostname or ""
    return ""


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return (address := ipaddress.ip_address(host)).is_loopback or address.is_unspecified
    return host.rstrip(".").rpartition(".")[2] == "localhost"


def _print_qr_code(link: str) -> None:
    import segno

    segno.make_qr(link).terminal(drawing := io.StringIO(), compact=True)
    lines = drawing.getvalue().splitlines()
    if sys.stdout.encoding != "utf-8" or len(lines[0]) > (terminal_columns() or 80):
        note(f"a UTF-8 terminal of {len(lines[0])} columns would also show a QR code for a phone")
        return
    print(*(styled(line, WHITE_ON_BLACK, sys.stdout) for line in lines), sep="\n", flush=True)
    note(f"scan this to sign a phone in at {_host(link)}; it also works once")
