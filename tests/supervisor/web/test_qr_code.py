"""`longwatch web` for a phone."""

import httpx2
import pytest
import zxingcpp

from tests.supervisor.web.browsers import client
from tests.support.terminal import Terminal

LIT_HALVES = {"█": (255, 255), "▀": (255, 0), "▄": (0, 255), " ": (0, 0)}
SCALE = 4


def printed(site, *arguments):
    terminal = Terminal(site, "web", *arguments)
    assert terminal.exit_status() == 0
    return terminal.screen


def scan(screen):
    """What a camera reads from light blocks on a dark screen."""
    lines = [line for line in screen.splitlines() if line and set(line) <= set(LIT_HALVES)]
    rows = [
        bytes(LIT_HALVES[block][half] for block in line for _ in range(SCALE))
        for line in lines
        for half in [0] * SCALE + [1] * SCALE
    ]
    picture = memoryview(b"".join(rows)).cast("B", (len(rows), len(rows[0])))
    return zxingcpp.read_barcode(picture, try_invert=False).text


@pytest.mark.slow
def test_the_code_is_a_link_of_its_own_and_only_for_another_device(site, address):
    site.configure(http={"hosts": ["watch.example"]}).start()
    screen = printed(site, "--via", "https://watch.example")
    for link in (screen.splitlines()[0], scan(screen)):
        assert link.startswith("https://watch.example/login?code=")
        with client(address) as browser:
            assert "set-cookie" in browser.get(httpx2.URL(link).raw_path.decode()).headers

    for local in ([], ["--via", "http://localhost:9000"], ["--via", "http://[::1]:9000"]):
        assert len(printed(site, *local).splitlines()) == 2
    piped = site.cli("web", "--via", "https://watch.example")
    assert len((piped.stdout + piped.stderr).splitlines()) == 2
    unknown = site.cli("web", "--via", "https://other.example")
    assert "other.example must be in the config's http.hosts" in unknown.stderr
    assert "expected an address" in site.cli("web", "--via", "https://[", ok=False).stderr


@pytest.mark.slow
def test_with_a_public_address_the_link_is_for_here_and_the_code_for_there(site, address):
    screen = printed(site.configure(http={"public_url": "https://watch.example/"}).start())
    assert screen.startswith(f"{address}/login?code=")
    assert scan(screen).startswith("https://watch.example/login?code=")
