import contextlib
import os
import shutil
import socket

import pytest

from tests.support.needs import need
from tests.support.site import PATIENCE


@pytest.fixture
def address(site):
    """Below the ports that the system hands out, so that none takes it during a restart."""
    for port in range(20000 + os.getpid() % 1000 * 10, 32000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            break
    site.configure(http={"listen": f"127.0.0.1:{port}"})
    return f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from playwright.sync_api import expect, sync_playwright

    need(chromium := shutil.which("chromium"), "chromium on PATH")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium,
            env={"HOME": str(tmp_path_factory.mktemp("browser")), "PATH": os.defpath},
            args=["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )


@pytest.fixture
def page(browser, address):
    """Not signed in. A script error, a broken policy or a request to elsewhere fails the test."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(1000 * PATIENCE)
        context.on("request", lambda r: r.url.startswith(f"{address}/") or faults.append(r.url))
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield context.new_page()
    assert not faults
