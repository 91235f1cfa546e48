"""The Schedules page."""

import re

import pytest
from playwright.sync_api import expect

from tests.supervisor.web.inspecting import assert_accessible, assert_fits
from tests.supervisor.web.using import ASK, FAR_AWAY, LAPTOP, press, visit
from tests.support.site import eventually

pytestmark = pytest.mark.slow


def put(site, name, text, **more):
    job = {"text": text, "cron": "@yearly", "cwd": str(site.work)} | more
    site.http.put(f"/schedules/{name}", json=job).raise_for_status()


def field(page, label):
    return page.get_by_role("form").get_by_label(re.compile(f"^{label}"))


def test_a_schedule_is_added_in_the_viewers_zone_and_replaces_none_unasked(site, new_page):
    site.start()
    page = new_page(**LAPTOP, **FAR_AWAY)
    visit(page, site, place="#/schedules")
    expect(page.get_by_text("No schedules yet")).to_be_visible()
    preview = page.get_by_role("status", name="Next times")
    field(page, "Cron expression").fill("61 6 * * *")
    expect(preview).to_contain_text("bad minute")
    typed = {
        "Cron expression": "30 6 * * mon",
        "Name": "deps",
        "Message": "Update <b>all</b>",
        "Directory": str(site.work),
        "Check command": "true",
    }
    for label, value in typed.items():
        field(page, label).first.fill(value)
    page.get_by_role("link", name="Usage").click()
    page.go_back()
    page.reload()
    for label, value in typed.items():
        expect(field(page, label).first).to_have_value(value)
    expect(preview.locator("li")).to_have_text([re.compile(r"Mon, .* 6:30\sAM P[SD]T")] * 3)
    assert site.get("/schedules")["schedules"] == []
    press(page, "Add schedule")
    expect(page.get_by_role("listitem", name="deps")).to_contain_text("Update <b>all</b>")
    added = site.get("/schedules/deps")
    assert (added["cron"], added["tz"]) == ("30 6 * * mon", "America/Los_Angeles")
    assert (added["cwd"], added["until"]["command"]) == (str(site.work), "true")
    expect(field(page, "Message")).to_have_value("")
    assert_accessible(page)

    field(page, "Name").first.fill("Deps"), field(page, "Message").fill("Another")
    field(page, "Runs").select_option("At an interval")
    field(page, "Every").fill("3")
    press(page, "Add schedule")
    expect(page.get_by_role("form")).to_contain_text("differs from the schedule deps only in case")
    field(page, "Name").first.fill("deps")
    press(page, "Add schedule")
    expect(page.get_by_role("dialog", name="Replace deps?")).to_contain_text("Update <b>all</b>")
    press(page, "Cancel")
    assert site.get("/schedules/deps") == added
    press(page, "Add schedule"), press(page, "Replace")
    expect(page.get_by_role("listitem", name="deps")).to_contain_text("Every 3 days")

    field(page, "Name").first.fill("once"), field(page, "Message").fill("Later")
    field(page, "Runs").select_option("Once")
    field(page, "Date and time").fill("2020-01-01T09:00")
    expect(preview).to_contain_text("is in the past")
    field(page, "Date and time").fill("2099-01-01T09:00")
    press(page, "Add schedule")
    expect(page.get_by_role("listitem", name="once")).to_be_focused()
    assert site.get("/schedules/once")["at"] == "2099-01-01T09:00:00-08:00"


def test_a_schedule_is_followed_paused_run_once_and_removed_on_a_phone(site, phone):
    site.start()
    visit(phone, site, place="#/schedules")
    expect(phone.get_by_text("No schedules yet")).to_be_visible()
    put(site, "deps", "count 2")
    card = phone.get_by_role("listitem", name="deps")
    press(phone, "Pause")
    expect(card.locator(".name .badge")).to_have_text("Paused")
    press(phone, "Resume")
    expect(card).to_contain_text("Next")
    assert site.get("/schedules/deps")["state"] == "active"

    def lose_the_answer(route):
        """The run has ended by the repeat, so only its id can prevent a second."""
        sent = route.request.post_data_json
        site.post("/schedules/deps/run", **sent)
        eventually(lambda: site.get("/schedules/deps")["last"]["status"] == "answered")
        route.abort()

    phone.route("**/run?*", lose_the_answer, times=1)
    card.get_by_role("button", name="Run now").dblclick()
    expect(phone.locator("#toasts")).to_have_text("Started deps.")
    assert site.get("/schedules/deps")["totals"]["runs"] == 1

    card.get_by_text("Runs and details").tap()
    put(site, "deps", ASK)
    press(phone, "Run now")
    expect(card.locator("ol .badge")).to_have_text(["Needs you", "Finished"])
    press(phone, "Run now")
    expect(phone.locator("#toasts")).to_contain_text("its last run has not ended")
    expect(card.locator("ol .badge")).to_have_text(["Skipped", "Needs you", "Finished"])
    press(phone, "New schedule")
    assert_accessible(phone), assert_fits(phone)
    card.locator("ol a").last.tap()
    expect(phone.locator(".assistant")).to_contain_text("1 2")

    phone.go_back()
    press(phone, "Remove")
    phone.get_by_role("dialog").get_by_role("button", name="Remove").tap()
    expect(phone.get_by_text("No schedules yet")).to_be_visible()
    assert site.get("/schedules")["schedules"] == []
