"""A confined session's walls, its refused hosts and its ports."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.supervisor.confinement.rig import ALLOW, Files, fetch, python, serving, sh
from tests.supervisor.web.inspecting import assert_accessible, assert_fits
from tests.supervisor.web.reviewing import confirm
from tests.supervisor.web.using import press, visit
from tests.support.site import eventually

SERVER = """
import http.server as h
class Handler(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200), self.end_headers()
        self.wfile.write(f"cookie: {self.headers['Cookie']}".encode())
h.HTTPServer(("127.0.0.1", 3000), Handler).serve_forever()
"""


@pytest.fixture
def site(walled):
    return walled


@pytest.mark.slow
def test_a_refused_host_can_be_allowed_and_a_port_has_an_address_of_its_own(site, address, phone):
    with serving(Files) as proxy:
        site.env["HTTP_PROXY"] = f"http://127.0.0.1:{proxy.server_port}"
        session = site.start().session(settings=ALLOW)
        sh(session, f"{python(SERVER)} >/dev/null 2>&1 &")
        visit(phone, site, session)
        sh(session, f"{fetch('http://example.test/')}; {fetch('http://*.test/')}")
        expect(phone.locator(".going-on")).to_contain_text("example.test")
        expect(phone.locator(".aside code").first).to_contain_text("--allow-host example.test")
        phone.get_by_role("link", name="Allow…").click()
        expect(phone.get_by_role("region", name="Refused hosts").locator("li")).to_have_count(1)
        expect(ports := phone.get_by_role("region", name="Ports")).to_contain_text("Port 3000")
        assert_fits(phone), assert_accessible(phone)
        press(phone, "Allow example.test"), confirm(phone, "Allow")
        expect(phone.locator(".walls dd code")).to_have_text(["example.test"])
        expect(phone.get_by_role("region", name="Refused hosts")).to_be_hidden()
        assert sh(session, fetch("http://example.test/")) == "served"

    ports.get_by_role("listitem").get_by_role("button", name="Get a link").click()
    link = ports.get_by_role("link")
    url = eventually(lambda: link.get_attribute("href"))
    assert urlsplit(url).hostname != urlsplit(address).hostname
    assert link.get_attribute("rel") == "noopener noreferrer"
    assert phone.context.request.get(url).text() == "cookie: None"

    # An unconfined session's port is on the machine's own loopback, where the console is too.
    phone.route("**/ports", lambda route: route.fulfill(json={"url": f"{address}/", "ports": []}))
    ports.get_by_label("Another port").fill("1"), phone.keyboard.press("Enter")
    expect(ports.get_by_role("link").last).to_have_text(
        f"{address}/".replace("127.0.0.1", "localhost")
    )
