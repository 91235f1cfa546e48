"""What the tests of the Changes view and of its dialogs share."""

from playwright.sync_api import expect

from tests.supervisor.web.using import press, visit


def open_changes(page, site, session, query=""):
    visit(page, site, place=f"#/s/{session.id}/changes{query}")


def file_named(page, name):
    named = page.locator("header code").get_by_text(name, exact=True)
    return page.locator(".changed-file", has=named)


def line(page, text):
    return page.locator(".diff-line", has=page.locator("code").get_by_text(text, exact=True))


def comment_on(page, text, comment):
    line(page, text).locator(".gutter").click()
    page.keyboard.type(comment)
    press(page, "Save")


def lose_next_answer(page, pattern):
    """The request reaches the daemon, and its answer does not reach the page."""
    page.route(pattern, lambda route: (route.fetch(), route.abort()), times=1)


def confirm(page, name):
    page.get_by_role("dialog").get_by_role("button", name=name, exact=True).click()


def dialog_says(page, text):
    expect(page.get_by_role("dialog")).to_contain_text(text)
