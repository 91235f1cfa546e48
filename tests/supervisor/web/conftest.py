import contextlib
import os
import shutil

import pytest

from tests.supervisor.web.slow_link import SlowLink
from tests.supervisor.web.using import PHONE
from tests.support.needs import need
from tests.support.ports import free_address
from tests.support.site import PATIENCE

PROXY_NAME = "watch.test"  # The browser resolves this name alone, to loopback.
RESOLVER_RULES = f"MAP {PROXY_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture
def address(site):
    site.configure(http={"listen": (listen := free_address())})
    return f"http://{listen}"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from playwright.sync_api import expect, sync_playwright

    need(chromium := shutil.which("chromium"), "chromium on PATH")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium,
            env={"HOME": str(tmp_path_factory.mktemp("browser")), "PATH": os.defpath},
            args=["--no-proxy-server", f"--host-resolver-rules={RESOLVER_RULES}"],
        )


@pytest.fixture
def origins(address):
    """Where a page may send requests."""
    return [address]


@pytest.fixture
def slow_link(address, origins):
    """Reach the console through it with `visit(page, site, via=slow_link.address)`."""
    with contextlib.closing(SlowLink(address)) as link:
        origins.append(link.address)
        yield link


@pytest.fixture
def new_page(browser, origins):
    """Opens a page on a device of its own, not signed in, such as `new_page(**PHONE, **FAR_AWAY)`.

    A script error, a broken policy or a request to elsewhere fails the test.
    """
    faults = []

    def check_request(request):
        if not request.url.removeprefix("blob:").startswith(tuple(f"{o}/" for o in origins)):
            faults.append(request.url)

    def new_page(**device):
        context = contexts.enter_context(browser.new_context(**device))
        context.set_default_timeout(1000 * PATIENCE)
        context.on("request", check_request)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        return context.new_page()

    with contextlib.ExitStack() as contexts:
        yield new_page
    assert not faults


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def phone(new_page):
    return new_page(**PHONE)
