"""A session's model, mode and background work in the console."""

from playwright.sync_api import expect

from tests.web.test_console import HOSTILE, OWN_ELEMENTS_ONLY
from tests.web.using import answers, press, say, visit


def test_commands_change_the_header_and_a_refused_one_is_kept(site, page):
    session = site.start().session()
    visit(page, site, session)
    header, box = page.locator(".session-heading"), page.get_by_label("Message", exact=True)
    expect(header).to_contain_text("default model · default mode")
    for command in ("/model large", "/plan", "/compact"):
        say(page, command)
    expect(answers(page)).to_have_count(3)
    expect(header).to_contain_text("large · plan mode")
    assert site.prompts_run(session) == ["/compact"]

    posts = []
    page.on("request", lambda request: request.url.endswith("/messages") and posts.append(request))
    box.fill("/plan the move")
    page.keyboard.press("Enter")
    expect(page.locator(".composer > p.error")).to_contain_text("`on`, `off` or nothing")
    page.reload()
    expect(box).to_have_value("/plan the move")
    say(page, "/plan off")
    expect(header).to_contain_text("large · default mode")
    assert [post.post_data_json["text"] for post in posts] == ["/plan the move", "/plan off"]


def test_an_agent_is_offered_only_what_it_can_do(site, page):
    session = site.scripted_acp().start().session("acp")
    visit(page, site, session)
    page.get_by_label("Message", exact=True).fill("/model huge")
    page.keyboard.press("Enter")
    expect(page.locator(".composer > p.error")).to_contain_text("the choices are small, large")
    say(page, "gate /never")
    expect(page.locator(".live")).to_contain_text("before")
    expect(page.locator(".session-heading .badge")).to_have_text("Running")
    expect(page.locator(".composer button:visible")).to_have_text(
        ["Attach", "Check", "Stop", "Queue"]
    )


def test_background_work_is_shown_and_can_be_ended(site, page):
    session = site.start().session()
    session.ask(f"work {HOSTILE}")
    visit(page, site)
    expect(page.locator(".row .badge")).to_have_text("Background work")
    expect(page.locator(".row")).to_contain_text("command: <script>")
    page.locator(".row").click()
    expect(page.get_by_label("Background work")).to_contain_text("command: <script>")
    expect(page.locator(OWN_ELEMENTS_ONLY)).to_have_count(0)
    press(page, "Stop all")
    expect(page.locator(".turn.notice")).to_contain_text(
        "Background work was ended (stopped by web"
    )
    expect(page.locator(".session-heading .badge")).to_have_text("Finished")
    expect(page.get_by_role("button", name="Stop all")).to_have_count(0)
