"""Small things that a person notices at once."""

import json

import pytest
from playwright.sync_api import expect

from tests.supervisor.web.using import answers, press, visit
from tests.support.site import eventually

pytestmark = pytest.mark.slow


def top_of(locator):
    return round(locator.bounding_box()["y"])


def test_folders_can_be_told_apart_and_the_count_is_that_of_the_list(site, page):
    site.start()
    for client in ("north", "south"):
        (folder := site.work / client / "all-the-services/backend-service").mkdir(parents=True)
        (session := site.session(cwd=str(folder))).ask(f"needle in the {client}")
    site.session().send('use Bash {"command": "make"}')
    (broken := site.session()).ask("Broken")
    site.kill(), (broken.directory / "meta.json").write_text("{"), site.start()
    visit(page, site)
    for client in ("north", "south"):
        row = page.locator(".row", has_text=f"in the {client}")
        expect(row).to_contain_text(f"…/{client}/…/backend-service")
    expect(page.get_by_role("region", name="Stuck").locator("li")).to_have_count(1)
    expect(page.get_by_role("region", name="Waiting for you").locator("li")).to_have_count(1)
    expect(page.locator("#needs-you")).to_contain_text("1 waiting")

    page.get_by_role("searchbox").fill("needle")
    expect(page.locator(".hit", has_text="south").first).to_be_visible()
    site.cli("rm", session.id)
    expect(page.locator(".hit", has_text="south")).to_have_count(0)
    expect(page.locator(".hit", has_text="north").first).to_be_visible()


def test_the_text_stays_put_when_a_check_ends_and_on_the_way_back_from_a_tab(site, page):
    session, go = site.start().session(), site.root / "go"
    session.send("First", until={"command": f"until [ -e {go} ]; do sleep 0.02; done"})
    visit(page, site, session)
    expect(page.locator(".going-on")).to_contain_text("checking with")
    expect(answers(page)).to_have_count(1)
    before = top_of(answers(page))
    go.touch()
    expect(page.locator(".going-on")).to_contain_text("Last check: passed")
    assert top_of(answers(page)) == before

    for number in range(12):
        session.ask(f"Message {number}")
    page.reload()
    (chosen := page.locator(".user", has_text="Message 4")).wait_for()
    expect(page.locator(".prose.plain")).to_have_count(0)
    chosen.evaluate("turn => turn.scrollIntoView({ block: 'center' })")
    expect(page.get_by_role("button", name="Jump to the latest")).to_be_visible()
    before = top_of(chosen)
    page.get_by_role("link", name="Changes", exact=True).click()
    expect(page.get_by_role("button", name="Refresh")).to_be_visible()
    page.go_back()
    eventually(lambda: abs(top_of(chosen) - before) <= 1)
    expect(page.locator(".found")).to_have_count(0)


def test_text_that_is_withdrawn_while_it_is_being_rendered_does_not_come_back(site, page):
    visit(page, site.start(), place="#/usage")
    held = []
    page.route("**/v1/render", lambda route: held.append(route), times=1)
    page.evaluate("""async () => {
        const { Prose } = await import("/static/shared/markdown.js");
        window.prose = new Prose("This gets *cut*");
    }""")
    eventually(lambda: page.evaluate("1") and held)
    page.evaluate("""() => {
        prose.replace("");
        window.shown = new Promise((done) => prose.element.addEventListener("rendered", done));
    }""")
    held[0].continue_()
    assert page.evaluate("shown.then(() => prose.element.textContent)") == ""


def test_a_pause_says_until_when_and_can_be_cut_short(site, page):
    session = site.start().session()
    site.trouble(3600), session.send("Hello")
    reason = session.until(lambda found: found["paused"])["paused"]["reason"]
    visit(page, site, place="#/usage")
    expect(page.get_by_role("region", name="Limits")).to_contain_text(reason)
    page.evaluate(f"location.hash = {json.dumps(f'#/s/{session.id}')}")
    expect(page.locator(".session-heading")).to_contain_text(reason, ignore_case=True)
    site.trouble(0), press(page, "Try now")
    expect(answers(page).last).to_contain_text("You said: Hello")
    expect(page.locator(".turn.aside")).to_contain_text("sent again (try 2)")
