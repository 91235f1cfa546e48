"""What a person does in the console, and the screens that they do it on."""

from playwright.sync_api import expect

LAPTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
# The tests' daemons keep UTC, so for seven or eight hours a day the two disagree about the date.
FAR_AWAY = {"timezone_id": "America/Los_Angeles"}
ASK = 'use Bash {"command": "make deploy"}'  # This makes the quick agent wait for an approval.


def visit(page, site, session=None, *, place="#/", via=None):
    """Signs in, perhaps `via` a proxy, and goes to a session or to a place such as "#/usage"."""
    link = site.post("/web")["url"]
    page.goto(via + link[link.index("/login") :] if via else link)
    if place := f"#/s/{session.id}" if session else place:
        page.evaluate("place => location.hash = place", place)


def say(page, text, button=None):
    page.get_by_label("Message", exact=True).fill(text)
    press(page, button) if button else page.keyboard.press("Enter")
    expect(page.get_by_label("Message", exact=True)).to_have_value("")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def answers(page):
    return page.locator(".assistant:not(.live)")


def set_hidden(page, is_hidden):
    """A headless page is always visible, so this tells it otherwise."""
    script = """value => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(script, is_hidden)
