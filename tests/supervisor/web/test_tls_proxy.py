"""The console behind a real Caddy, as docs/web.md describes it."""

import pytest
from playwright.sync_api import expect

from tests.supervisor.web.conftest import PROXY_NAME
from tests.supervisor.web.using import ASK, PHONE, answers, press, say
from tests.support.needs import need
from tests.support.places import PROJECT
from tests.support.ports import free_port
from tests.support.site import eventually

CADDY = PROJECT / ".tools/caddy/bin/caddy"
# It signs its own certificate, installs that nowhere, and listens on one port of loopback.
CADDYFILE = """{{
    admin off
    auto_https disable_redirects
    skip_install_trust
    ocsp_stapling off
    servers {{
        protocols h1 h2
    }}
}}
{outside} {{
    bind 127.0.0.1
    tls internal
    reverse_proxy {inside}
}}
"""


@pytest.fixture
def proxy(site, address, origins):
    need(CADDY.exists(), "caddy, which .ci/run installs")
    outside = f"https://{PROXY_NAME}:{free_port()}"
    origins[:] = [outside]
    (config := site.root / "Caddyfile").write_text(
        CADDYFILE.format(outside=outside, inside=address)
    )
    with (log := site.root / "caddy.log").open("wb") as output:
        caddy = site.spawn("run", "--config", config, command=[CADDY], stderr=output)

    def has_certificate():
        assert caddy.poll() is None, log.read_text()
        return "certificate obtained successfully" in log.read_text()

    eventually(has_certificate)
    return outside


@pytest.mark.slow
def test_a_phone_signs_in_streams_uploads_and_decides_over_tls(site, new_page, proxy):
    session = site.configure(http={"hosts": [PROXY_NAME]}).start().session()
    phone = new_page(**PHONE, ignore_https_errors=True)
    phone.goto(f"{proxy}/#/s/{session.id}")
    expect(phone.get_by_text("You are not signed in")).to_be_visible()
    phone.goto(site.cli("web", "--via", proxy).stdout.strip())
    expect(phone).to_have_url(f"{proxy}/#/s/{session.id}")
    [cookie] = phone.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Strict")

    notes = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"x" * 300_000}
    phone.locator("input[type=file]").set_input_files(notes)
    say(phone, "hello", "Send")
    expect(answers(phone)).to_have_count(1)
    assert "notes.txt" in str(session.turns("user")[0]["attachments"])

    say(phone, f"gate {site.work}/go", "Send")
    expect(phone.locator(".live")).to_contain_text("before")  # The proxy holds nothing back.
    site.kill()
    expect(phone.get_by_text("Reconnecting")).to_be_visible()  # The proxy answers 502.
    site.start()
    (site.work / "go").touch()
    expect(answers(phone).last).to_contain_text("before after")
    say(phone, ASK, "Send")
    press(phone, "Allow")
    expect(answers(phone).last).to_contain_text('"allow"')
