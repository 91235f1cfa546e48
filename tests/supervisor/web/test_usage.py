"""The Usage page, the overview's chart, and the way between the pages."""

import itertools
import json
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from longwatch.store import Layout
from tests.supervisor.web.inspecting import assert_accessible, assert_fits
from tests.supervisor.web.using import ASK, FAR_AWAY, PHONE, visit
from tests.support.spending import spend

ZONE = FAR_AWAY["timezone_id"]
# In UTC it is the next day already.
EVENING = datetime.combine(datetime(2030, 3, 11), time(21), ZoneInfo(ZONE))


def cells(page, table):
    rows = page.get_by_role("table", name=table).locator("tbody tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]


@pytest.mark.slow
def test_the_days_are_the_viewers_and_can_be_read_by_touch_and_by_keyboard(site, new_page):
    layout = Layout(site.state)
    spend(layout, "a", EVENING, 1200, 0.5, model="opus", project="shop")
    spend(layout, "a", EVENING - timedelta(hours=12), 30, None, model="<b>mini</b>")
    spend(layout, "gone", EVENING - timedelta(days=2), 4, 0.25, model="opus")
    spend(layout, "old", EVENING - timedelta(days=40), 5)
    site.start().http.delete("/sessions/gone").raise_for_status()
    phone = new_page(**PHONE, **FAR_AWAY)
    phone.clock.install(time=EVENING)
    visit(phone, site, place="#/usage")
    chart, reading = phone.get_by_role("slider"), phone.locator(".reading")
    expect(reading).to_have_text("Today 2 turns · 1.2K tokens · at least $0.50")
    assert [row[0] for row in cells(phone, "By day")] == ["Mon, Mar 11", "Sat, Mar 9"]

    # The command that the page names gives the same figures.
    _, *command = phone.locator(".usage code").inner_text().split()
    for by in ("day", "project", "model"):
        rows = json.loads(site.cli(*command, "--by", by, "--json").stdout)
        told = [[f"{row[k]:,}" for k in ("turns", "input_tokens", "total_tokens")] for row in rows]
        shown = [[row[1], row[2], row[6]] for row in cells(phone, f"By {by}")]
        assert sorted(shown) == sorted(told) and len(told) == 2
    costs = [(row[0], row[-1]) for row in cells(phone, "By model")]
    assert costs == [("opus", "$0.75"), ("<b>mini</b>", "unknown")]

    box = chart.bounding_box()
    chart.tap(position={"x": box["width"] * 27.5 / 30, "y": 5})
    expect(reading).to_have_text("Sat, Mar 9 1 turn · 5 tokens · $0.25")
    chart.press("ArrowRight")
    expect(chart).to_have_attribute("aria-valuetext", "Sun, Mar 10: No turns")
    assert_accessible(phone), assert_fits(phone)

    chart.press("End")
    phone.clock.fast_forward("03:00:05")
    expect(reading).to_have_text("Today No turns")
    phone.get_by_label("Period").select_option("Last 90 days")
    phone.reload()
    expect(phone.locator(".usage > header p")).to_contain_text("4 turns")


@pytest.mark.slow
def test_a_partial_total_says_so_and_only_an_ended_turn_reads_it_again(site, page):
    spend(Layout(site.state), "a", datetime.now(UTC), 7)
    session, held = site.start().session(), []
    page.route("**/v1/usage?*", lambda route: held.append(route))
    with page.expect_request("**/v1/usage?*"):
        visit(page, site)
    card = page.locator(".usage-card")
    expect(card).to_contain_text("Counting…")
    # How long a real index takes to build depends on the machine.
    held.pop().fulfill(json={"rows": [], "indexing": {"done": 3, "total": 9}})
    expect(card).to_contain_text("These figures are partial: 3 of 9 sessions are counted.")
    page.unroute("**/v1/usage?*")
    expect(card.locator(".reading")).to_have_text("Today 1 turn · 8 tokens · $0.50")
    expect(card).not_to_contain_text("partial")

    asked = []
    page.on("request", lambda request: "/v1/usage" in request.url and asked.append(request))
    session.send(ASK)
    expect(page.locator("#needs-you")).to_be_visible()
    page.wait_for_timeout(1200)  # A read would be held back for up to a second.
    assert not asked
    session.decide(session.approval())
    expect(card.locator(".reading")).to_contain_text("2 turns")
    assert len(asked) == 1


@pytest.mark.slow
def test_the_way_between_the_pages_fits_a_phone_beside_both_badges(site, phone):
    site.start().session().send(ASK)
    visit(phone, site)
    for name in ("Schedules", "Usage", "Sessions"):
        phone.get_by_role("navigation").get_by_role("link", name=name).tap()
        expect(phone.get_by_role("heading", level=1)).to_have_text(name)
        expect(phone.locator("#pages [aria-current=page]")).to_have_text(name)
    expect(phone.locator("#needs-you")).to_be_visible()
    parts = phone.locator("#pages a, #needs-you, #bell").all()
    boxes = [part.bounding_box() for part in parts]
    assert all(0 <= box["x"] <= 360 - box["width"] for box in boxes)
    for one, later in itertools.combinations(boxes, 2):
        assert later["x"] >= one["x"] + one["width"] or later["y"] >= one["y"] + one["height"]
    site.kill()
    expect(phone.locator("#connection")).to_be_visible()
    expect(phone.locator("#needs-you")).to_be_hidden()  # The count is not known meanwhile.
    below = phone.locator("#connection").bounding_box()["y"]
    assert all(box["y"] + box["height"] <= below + 1 for box in boxes)
    assert_fits(phone)
