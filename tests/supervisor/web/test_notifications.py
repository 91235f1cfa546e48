"""The browser's own notifications."""

import re

import pytest
from playwright.sync_api import expect

from tests.supervisor.web.firefox import firefox_page
from tests.supervisor.web.keyboard import sees, use
from tests.supervisor.web.using import ASK, FAR_AWAY, LAPTOP, answers, press, set_hidden, visit
from tests.support.site import eventually

pytestmark = pytest.mark.slow

SHOWN = """async () => {
    const worker = await navigator.serviceWorker.getRegistration();
    return (await worker?.getNotifications() ?? []).map(({ title, body }) => [title, body]);
}"""
# The browser would show two with one tag as one, so this counts what each tab asks for.
COUNTING = """if (window.ServiceWorkerRegistration) {
    const show = ServiceWorkerRegistration.prototype.showNotification;
    window.raised = [];
    ServiceWorkerRegistration.prototype.showNotification = async function (title, options) {
        await show.call(this, title, options);
        raised.push(title);
    };
}"""
CLICK = """async () => {
    const [notification] = await registration.getNotifications();
    dispatchEvent(new NotificationEvent("notificationclick", { notification }));
}"""
LEADS = "async () => (await import('/static/frame/leader.js')).isLeading()"


def raised(page, count):
    eventually(lambda: len(page.evaluate("raised")) >= count, "a notification")
    return page.evaluate("raised")


def test_one_tab_tells_what_is_not_looked_at_and_takes_it_back(site, page, address):
    watched, other = site.start().session(), site.session()
    page.context.grant_permissions(["notifications"])
    page.context.add_init_script(COUNTING)
    visit(page, site, watched)
    watched.ask("watched")
    expect(answers(page)).to_have_count(1)
    assert not page.context.service_workers
    press(page, "Notifications")
    expect(page.get_by_text("Notifications are on")).to_be_visible()

    watched.ask("again")
    other.ask("Tidy <b>up</b>")
    assert raised(page, 1) == ["Answered: Tidy <b>up</b>"]
    page.context.service_workers[0].evaluate(CLICK)
    expect(page.locator(".assistant.found")).to_contain_text("Tidy")  # Only its link marks it.

    second = page.context.new_page()
    second.goto(f"{address}/#/")
    expect(second.get_by_label("Notifications")).to_have_attribute("aria-pressed", "true")
    eventually(lambda: second.evaluate(LEADS))
    expect(second.get_by_role("link", name="watched")).to_be_visible()
    with page.expect_event("requestfailed", lambda request: "/v1/events" in request.url):
        set_hidden(page, True)  # A hidden tab that does not lead holds no connection.
    set_hidden(second, True)
    watched.send(ASK)
    assert raised(second, 1) == ["Waiting for you: watched"]
    assert second.evaluate(SHOWN) == [
        ["Waiting for you: watched", f"Bash: make deploy\n{site.work}"]
    ]
    for tab in (page, second):
        expect(tab).to_have_title(re.compile(r"^\(1\) "))
    watched.decide(watched.approval())
    assert raised(second, 2)[1] == "Answered: watched"
    eventually(lambda: [title for title, _ in second.evaluate(SHOWN)] == ["Answered: watched"])
    watched.post("seen", turn_id=watched.get()["unseen"])
    eventually(lambda: not second.evaluate(SHOWN), "what was seen elsewhere to be closed")

    with page.expect_response(lambda response: "/v1/events" in response.url):
        second.close()
    other.ask("die 3")
    assert raised(page, 2) == ["Answered: Tidy <b>up</b>", "Interrupted: Tidy <b>up</b>"]
    assert page.evaluate("caches.keys()") == []
    (site.state / "token").unlink()
    site.cli("restart")
    eventually(lambda: not page.evaluate(SHOWN), "signing out to close them")


def test_the_bell_says_why_it_stays_off_and_can_be_turned_off(site, page):
    session = site.start().session()
    page.context.grant_permissions([])
    visit(page, site)
    press(page, "Notifications")
    expect(page.get_by_text("The browser blocks notifications")).to_be_visible()
    page.context.grant_permissions(["notifications"])
    press(page, "Notifications")
    expect(page.get_by_label("Notifications")).to_have_attribute("aria-pressed", "true")
    session.send(ASK)
    eventually(lambda: page.evaluate(SHOWN))
    press(page, "Notifications")
    expect(page.get_by_label("Notifications")).to_have_attribute("aria-pressed", "false")
    assert not page.evaluate(SHOWN)


@pytest.mark.torture
def test_firefox_tells_from_a_tab_that_is_really_hidden(site, address):
    session = site.start().session()
    with firefox_page(site, **LAPTOP, **FAR_AWAY, color_scheme="light") as page:
        visit(page, site, session)
        sees(page, "Empty session")  # Until then, the page has yet to take the focus.
        use(page, "Notifications")
        sees(page, "Notifications are on")
        page.cover()
        eventually(lambda: page.evaluate("() => document.hidden"))
        session.send(ASK)
        [(title, _)] = eventually(lambda: page.evaluate(SHOWN), "a notification")
        assert title == f"Waiting for you: {ASK}"
        session.decide(session.approval())
        eventually(lambda: [title for title, _ in page.evaluate(SHOWN)] == [f"Answered: {ASK}"])
