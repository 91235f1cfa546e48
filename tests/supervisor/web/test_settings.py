"""A session's model, mode and background work in the console."""

import json

import pytest
from playwright.sync_api import expect

from tests.supervisor.web.inspecting import (
    HOSTILE,
    OWN_ELEMENTS_ONLY,
    assert_accessible,
    assert_fits,
)
from tests.supervisor.web.using import answers, press, say, set_hidden, visit
from tests.support.site import eventually

pytestmark = pytest.mark.slow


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


def test_the_agent_the_model_and_the_mode_are_changed_in_the_heading(site, page):
    session = site.scripted_acp().start().session()
    visit(page, site, session)
    settings, dialog = page.locator(".session-heading .settings"), page.get_by_role("dialog")
    settings.click()
    dialog.get_by_role("combobox", name="Model").select_option("large")
    dialog.get_by_role("combobox", name="Mode", exact=True).select_option("plan")
    assert_accessible(page)
    press(page, "Apply")
    expect(settings).to_have_text("quick · large · plan mode")
    assert json.loads(session.ask("chosen")["text"]) == ["large", "plan"]

    settings.click()
    dialog.get_by_role("combobox", name="Agent").select_option("acp")
    dialog.get_by_role("combobox", name="Model").select_option("small")
    press(page, "Apply")
    expect(settings).to_have_text("acp · small · default mode")
    assert session.ask("count 1")["provider"] == "acp/acp"


def test_every_other_row_of_the_table_has_a_control_on_a_phone(site, phone):
    session = site.start().session("codex")
    visit(phone, site, session)
    dialog = phone.get_by_role("dialog")
    for choices, wanted in [
        ({"Approvals": "deny", "Sandbox": "read-only"}, ["deny", "read-only"]),
        ({"Approvals": "Default"}, ["ask", "read-only"]),
    ]:
        phone.locator(".session-heading .settings").click()
        for name, label in choices.items():
            dialog.get_by_role("combobox", name=name).select_option(label=label)
        assert_accessible(phone)
        assert_fits(phone)
        press(phone, "Apply")
        expect(dialog).to_have_count(0)
        assert [session.get()["settings"][name] for name in ("approvals", "sandbox")] == wanted


def test_all_that_goes_on_is_in_view_on_a_phone(site, phone):
    def call(*blocks):
        line = {"type": "assistant" if "name" in blocks[0] else "user"}
        return json.dumps(line | {"message": {"content": blocks}}) + "\n"

    page, session = phone, site.start().session()
    session.ask("count 3000")
    session.ask("work the development server")
    visit(page, site, session)
    steps = [("Read", "completed"), (HOSTILE, "in_progress"), ("Test", "pending")]
    given = {"todos": [{"content": text, "status": status} for text, status in steps]}
    lines = call({"type": "tool_use", "id": "t", "name": "TodoWrite", "input": given})
    lines += call({"type": "tool_result", "tool_use_id": "t", "content": "ok"})
    session.send(f"raw {lines.encode().hex()}")
    session.send("gate /never", until={"command": "make test", "rounds": 4})
    for _ in ("live", "stored"):
        expect(page.locator(".todos summary")).to_have_text(f"1 of 3 done{HOSTILE}")
        expect(page.locator(".check-round")).to_contain_text("Round 1 of 4")
        for part in (".todos", ".check-round", ".background", ".composer"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
        page.reload()
    page.locator(".todos summary").click()
    expect(page.locator(".todos li")).to_have_count(3)
    expect(page.locator(OWN_ELEMENTS_ONLY)).to_have_count(0)
    tops = {button.bounding_box()["y"] for button in page.locator(".composer button:visible").all()}
    assert len(tops) == 1
    assert_fits(page)
    assert_accessible(page)

    session.post("interrupt")
    session.send('use Bash {"command": "touch a"}')
    expect(page.locator("#needs-you")).to_be_visible()
    assert_fits(page)
    site.kill()
    expect(page.locator(".bar .badge:visible")).to_have_text(["Reconnecting…"])
    assert_fits(page)


def test_a_turn_is_seen_only_in_a_visible_tab_that_shows_it(site, page):
    def is_unseen():
        return page.title() and site.get("/sessions")["sessions"][0]["unseen"]

    session = site.start().session()
    session.ask("count 3000")
    visit(page, site, session)
    eventually(lambda: not is_unseen())
    set_hidden(page, True)
    session.ask("count 3000")
    assert is_unseen()
    set_hidden(page, False)
    eventually(lambda: not is_unseen())

    page.locator(".transcript").evaluate("element => element.scrollTop = 0")
    expect(page.locator(".turn").first).to_be_in_viewport()
    session.ask("count 3")
    expect(answers(page)).to_have_count(3)
    expect(page.locator(".session-heading .badge")).to_have_text("Finished")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert is_unseen()
    page.locator(".transcript").evaluate("element => element.scrollTop = element.scrollHeight")
    eventually(lambda: not is_unseen())
