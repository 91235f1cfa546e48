"""The console shows the whole effect of a request."""

import json
import sys

from playwright.sync_api import expect

from longwatch.parsers import ApprovalRequest, Description, Done, ToolUse
from longwatch.store import Layout, Store
from tests.daemon.test_a_new_agent import WITH_MORSE
from tests.slack.test_questions import COLOUR, asking
from tests.support import morse
from tests.support.site import Session
from tests.web.using import press, say, visit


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
