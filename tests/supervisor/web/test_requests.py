"""The console shows the whole effect of a request."""

import json
import re
import sys

import pytest
from playwright.sync_api import expect

from longwatch.parsers import ApprovalRequest, Description, Done, ToolUse
from longwatch.store import Layout, Store
from tests.supervisor.slack.threads import COLOUR, EXTRAS, asking
from tests.supervisor.web.inspecting import assert_accessible, assert_fits
from tests.supervisor.web.using import answers, press, say, visit
from tests.support import morse
from tests.support.site import Session, eventually, trace
from tests.support.with_morse import WITH_MORSE

pytestmark = pytest.mark.slow


def test_a_request_and_its_call_show_the_diff_the_directory_and_the_risks(site, page):
    plan = Description(kind="plan", subject="Drop **all**\u200f <b>now</b>")
    with Store(Layout(site.state), "planned", agent_name="main") as store:
        store.apply(ToolUse("1", "ExitPlanMode", json.dumps({"plan": plan.subject})))
        store.apply(ApprovalRequest("a", "ExitPlanMode", plan.subject, "", "1", (), plan))
        store.apply(Done())
    site.provider("morse", command=[sys.executable, morse.__file__]).start(WITH_MORSE)
    visit(page, site, site.session("morse"))
    say(page, "Write it down")
    page.locator(".tool summary").click()
    for place in (page.locator(".approval"), page.locator(".step-body")):
        expect(place.locator(".added")).to_have_text("+zebra")
        expect(place.locator(".directory")).to_have_text("Directory: /school")
        expect(place.locator(".risk")).to_have_text("Risk: Dust.")
    press(page, "Show the whole input")
    expect(page.locator(".step-body")).to_contain_text('"chalk": "zebra\\n"')

    visit(page, site, Session(site, "planned"))
    page.locator(".tool summary").click()
    expect(page.locator(".plan strong")).to_have_text("all")
    expect(page.locator(".plan")).to_contain_text("Drop all\\u200f <b>now</b>")

    visit(page, site, site.session())
    say(page, asking(COLOUR))
    expect(page.locator(".choice .dim")).to_have_text(["About Red", "About Dark blue"])


def test_the_real_clis_requests_show_their_whole_effect(site, page):
    def tool(name, **fields):
        return f"tool {name} {json.dumps(fields)}"

    def card_for(session, prompt):
        session.send(prompt)
        page.evaluate("id => location.hash = `#/s/${id}`", session.id)
        return page.locator(".approval")

    (path := site.work / "list").write_text("".join(f"line {n}\n" for n in range(1, 41)))
    visit(page, site.start())
    session = site.session("claude")
    session.ask(tool("Read", file_path=str(path)))
    card = card_for(session, tool("Edit", file_path=str(path), old_string="e 30", new_string="k"))
    expect(card).to_contain_text("@@ -27,7 +27,7 @@")
    expect(card.locator(".removed, .added")).to_have_text(["-line 30", "+link"])
    session.decide(session.approval(), "deny")
    card = card_for(session, tool("Bash", command="touch a", dangerouslyDisableSandbox=True))
    expect(card.locator(".risk")).to_contain_text(["outside the sandbox"])
    session.decide(session.approval(), "deny")

    session.ask("/plan")
    plan = re.search(r"/\S+\.md", session.ask(tool("ExitPlanMode", plan="x"))["text"])[0]
    session.ask(tool("Write", file_path=plan, content="# Steps\n\n1. Do **it**\n"))
    expect(card_for(session, tool("ExitPlanMode")).locator(".plan li strong")).to_have_text("it")

    (inner := site.work / "inner").mkdir()
    leaving = {"sandbox_permissions": "require_escalated", "justification": "It needs the network."}
    confined = {"permission_mode": "on-request", "sandbox": "read-only"}
    session = site.session("codex", settings=confined)
    card = card_for(session, tool("exec_command", cmd="touch a", workdir=str(inner), **leaving))
    expect(card.locator(".directory")).to_have_text(f"Directory: {inner}")
    expect(card).to_contain_text("It needs the network.")
    expect(card.locator(".risk")).to_contain_text(["outside the sandbox"])
    card = card_for(site.session("codex", settings={"permission_mode": "plan"}), "ask")
    expect(card.locator(".choice .dim")).to_have_text(["Use red", "Use blue"])


def test_what_is_typed_in_a_card_is_kept_and_adds_to_the_ticks(site, phone):
    page, session = phone, site.start().session()
    session.send(asking(EXTRAS, COLOUR))
    visit(page, site, session)
    page.get_by_label("Ham").check()
    press(page, "Answer")
    expect(page.locator(".approval .error")).to_have_text("Answer each question first.")
    page.get_by_label("Red").check()
    page.get_by_placeholder("Anything else").fill("olives")
    page.get_by_placeholder("Or in your own words").fill("green")
    expect(page.get_by_label("Red")).not_to_be_checked()
    page.reload()
    expect(page.get_by_label("Ham")).to_be_checked()
    assert_fits(page)
    assert_accessible(page)
    press(page, "Answer")
    expect(answers(page)).to_have_count(1)
    assert json.loads(session.turns()[-1]["text"]) == {"Extras?": "Ham, olives", "Colour?": "green"}

    session.send('use Bash {"command": "rm a"}')
    page.get_by_label("Reason").fill("not that one")
    page.reload()
    expect(page.get_by_role("button", name="Deny")).to_be_enabled()
    page.get_by_label("Reason").press("Enter")
    expect(answers(page)).to_have_count(2)
    (decided,) = trace(session.turns()[-1], "approval_decision")
    assert (decided["decision"], decided["text"]) == ("deny", "not that one")


def test_a_second_click_or_enter_does_not_decide_the_next_request(site, page):
    session, decisions = site.start().session(), []
    for name in ("one", "two", "three"):
        session.send(f'use Bash {{"command": "touch {name}"}}')
    page.on("request", lambda request: "/approvals/" in request.url and decisions.append(request))
    visit(page, site, session)
    allow = page.get_by_role("button", name="Allow", exact=True)
    expect(allow).to_be_enabled()
    # It clicks each later card 0.4 s after it appears, however slow the test's own process is.
    page.evaluate("""() => new MutationObserver(() => {
        const allow = document.querySelector(".approval .primary");
        if (!allow || allow === window.last) return;
        window.last = allow;
        setTimeout(() => (allow.click(), window.clicks += 1), 400);
    }).observe(document.body, { subtree: true, childList: true })""")
    page.evaluate("window.clicks = 0, window.last = document.querySelector('.approval .primary')")
    allow.dblclick()
    eventually(lambda: page.evaluate("clicks") == 1)
    expect(page.locator(".approval")).to_contain_text("touch two")
    page.get_by_label("Message", exact=True).fill("a draft")
    expect(allow).to_be_enabled()
    allow.press("Enter")
    eventually(lambda: page.evaluate("clicks") == 2)
    expect(allow).to_be_enabled()
    page.keyboard.press("Enter")
    expect(page.get_by_label("Message", exact=True)).to_have_value("a draft")
    assert len(decisions) == 2 and "touch three" in session.approval()["detail"]

    # A card that something else has moved rests too.
    allow.evaluate("""allow => new MutationObserver(() => (window.rested = true))
        .observe(allow, { attributeFilter: ["aria-disabled"] })""")
    page.set_viewport_size({"width": 360, "height": 500})
    eventually(lambda: page.evaluate("window.rested"))


def test_a_button_and_a_link_lead_to_the_request(site, page):
    session = site.start().session()
    session.ask("count 3000")
    session.send('use Bash {"command": "touch a"}')
    for _ in range(15):
        session.send("count 1")
    approval = session.approval()
    link = f"#/s/{session.id}?request={approval['id']}"
    visit(page, site, place=link)
    card, jump = page.locator(".approval"), page.get_by_role("button", name="waiting request")
    expect(card).to_be_focused()
    expect(card).to_be_in_viewport(ratio=0.9)
    expect(jump).to_be_hidden()
    page.locator(".transcript").evaluate("element => element.scrollTop = 0")
    jump.click()
    expect(card).to_be_in_viewport(ratio=0.9)

    session.decide(approval)
    session.until(lambda now: now["state"] == "idle")
    page.evaluate("place => location.hash = place", link)
    expect(page.get_by_text("That request no longer waits")).to_be_in_viewport()


def test_a_long_request_is_shown_whole_and_laid_out_in_pieces(site, page):
    session = site.start().session()
    visit(page, site, session)
    for number, count in enumerate((1000, 10_000), 1):  # The second is too long to be described.
        given = {
            "file_path": str(site.work / "new"),
            "content": "".join(f"line {n}\n" for n in range(count)),
        }
        session.send(f"use Write {json.dumps(given)}")
        approval = session.approval()
        expect(page.get_by_role("button", name="Deny")).to_be_in_viewport()
        (text,) = (part["text"] for part in approval["sections"] if part["kind"] != "note")
        assert page.locator(".approval pre").text_content().rstrip("\n") == text
        assert page.locator(".approval .piece").count() > count // 200
        session.decide(approval, "deny")
        expect(answers(page)).to_have_count(number)
        expect(page.locator(".approval")).to_have_count(0)
