"""The way in from a notice's link or the home screen, and what is left after the way out."""

import struct

import pytest
from playwright.sync_api import expect

from tests.supervisor.automation.conftest import receiver  # noqa: F401
from tests.supervisor.web.browsers import client
from tests.supervisor.web.inspecting import assert_accessible, assert_fits
from tests.supervisor.web.using import ASK, press, visit

pytestmark = pytest.mark.slow


def test_a_link_leads_to_its_place_through_a_sign_in_in_any_tab(site, page, address):
    session = site.start().session()
    session.send(ASK)
    link = f"{address}/#/s/{session.id}?request={session.approval()['id']}"
    for signs_in in (page, page.context.new_page()):
        page.goto("about:blank")
        page.context.clear_cookies()
        page.goto(link)
        expect(page.get_by_text("You are not signed in")).to_be_visible()
        visit(signs_in, site, place=None)
        expect(signs_in.locator(".approval")).to_be_focused()  # Only the link leads there.
        expect(page.get_by_role("button", name="Allow", exact=True)).to_be_visible()

    visit(page, site, place=None)  # The place is taken back only once.
    expect(page).to_have_url(f"{address}/#/report")

    # A strict cookie is not sent with a link from another site, but the page's requests have it.
    page.goto("about:blank")
    page.set_content(f'<a href="{link}">a notice</a>')
    with page.expect_request(f"{address}/") as asked:
        page.get_by_role("link").click()
    assert asked.value.header_value("sec-fetch-site") == "cross-site"
    expect(page.get_by_role("button", name="Allow", exact=True)).to_be_visible()


def test_signing_out_clears_the_screen_and_a_pasted_link_brings_it_back(site, phone):
    def paste(text):
        phone.get_by_label("paste the link").fill(text)
        press(phone, "Sign in")

    session = site.start().session()
    session.send(ASK)
    phone.goto(used := site.post("/web")["url"])
    visit(phone, site, session)
    expect(phone).to_have_title(f"(1) {ASK} · longwatch")
    phone.get_by_label("Message", exact=True).fill("a private draft")
    (site.state / "token").unlink()
    site.cli("restart")
    expect(phone.get_by_text("You are not signed in")).to_be_visible()
    expect(phone).to_have_title("longwatch")
    expect(phone.locator("#needs-you")).to_be_hidden()
    assert "make deploy" not in phone.content() and not phone.locator("textarea").count()

    paste("hello")
    expect(phone.get_by_role("alert")).to_contain_text("not a sign-in link")
    paste(used)
    expect(phone.get_by_role("alert")).to_contain_text("used already")
    assert_fits(phone)
    assert_accessible(phone)
    paste(f" {site.cli('web', '--via', 'https://elsewhere.example').stdout}")
    expect(phone.get_by_label("Message", exact=True)).to_have_value("a private draft")
    expect(phone).to_have_title(f"(1) {ASK} · longwatch")


def test_another_port_gets_the_cookie_but_no_key(site, page, address, origins, receiver):  # noqa: F811
    session = site.start().session()
    session.ask("hello")
    visit(page, site, session)
    page.reload()
    expect(page.get_by_text("You said: hello")).to_be_visible()
    origins.append(receiver.url)
    page.goto(f"{receiver.url}/")
    page.evaluate("fetch('/', {method: 'POST', body: JSON.stringify(localStorage)})")
    (seen,) = receiver.taken
    assert seen.json == {} and "longwatch-" in seen.headers["cookie"]
    with client(address, headers={"Cookie": seen.headers["cookie"]}) as dev_server:
        assert dev_server.get("/v1/sessions").status_code == 401
    page.go_back()
    expect(page.get_by_text("You said: hello")).to_be_visible()


def test_the_console_can_be_installed(site, page, address):
    site.start()
    page.goto(address)
    tools = page.context.new_cdp_session(page)
    manifest = tools.send("Page.getAppManifest")
    assert not manifest["errors"] and manifest["manifest"]["display"] == "kStandalone"
    errors = tools.send("Page.getInstallabilityErrors")["installabilityErrors"]
    assert {error["errorId"] for error in errors} <= {"in-incognito"}
    icon = page.request.get(address + page.locator("[rel=apple-touch-icon]").get_attribute("href"))
    assert icon.headers["content-type"] == "image/png"
    assert struct.unpack(">II", icon.body()[16:24]) == (192, 192)


def test_a_refusal_from_before_a_sign_in_does_not_sign_the_page_out(site, page):
    visit(page, site.start())
    page.route("**/v1/refused", lambda route: route.fulfill(status=401, json={}))
    is_signed_out = page.evaluate("""async () => {
        const api = await import(new URL("shared/api.js", document.querySelector("script").src));
        const heard = [];
        api.connection.addEventListener("change", ({ detail }) => heard.push(detail));
        const refusal = () => api.get("/v1/refused").catch(() => heard.includes("signed out"));
        const late = refusal();
        for (const began = performance.now(); performance.now() === began; );
        api.announce("up");
        return late;
    }""")
    assert not is_signed_out
