"""The console of a fleet's control host."""

import json
import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.supervisor.fleet.conftest import rig  # noqa: F401
from tests.supervisor.fleet.rig import PROJECT, prompts
from tests.supervisor.web.inspecting import assert_accessible, assert_fits
from tests.supervisor.web.reviewing import confirm, dialog_says
from tests.supervisor.web.using import ASK, answers, press, say, visit
from tests.support.site import eventually
from tests.support.terminal import Terminal


@pytest.fixture
def site(rig):  # noqa: F811
    return rig.site("desk")


def start(page, host, text):
    page.get_by_label("First message").fill(text)
    page.get_by_role("combobox", name="Host").select_option(host)
    page.get_by_role("combobox", name="Project", exact=True).select_option("app")
    press(page, "Start")


def lose_next_answer_of_the_host(page, pattern):
    problem = {"code": "host_unreachable", "detail": "the link to host box was cut"}
    page.route(pattern, lambda r: (r.fetch(), r.fulfill(status=502, json=problem)), times=1)


@pytest.mark.slow
def test_another_hosts_work_is_started_decided_and_kept(rig, site, page, phone):  # noqa: F811
    box = rig.host("box", projects=PROJECT)
    visit(page, rig.join(site.start(), "desk", control=True))
    start(page, "any", ASK)
    expect(page.locator(".session-heading")).to_contain_text("box:")
    expect(page.locator("#needs-you")).to_contain_text("1 waiting")
    press(page, "Allow")
    expect(answers(page)).to_contain_text('"allow"')

    # Until the end of its work has been relayed, the task would be listed for a silent host.
    (task,) = site.state.glob("fleet/outbox/*.json")
    eventually(lambda: json.loads(task.read_text()).get("has_ended"))
    lose_next_answer_of_the_host(page, "**/fork")
    page.get_by_role("button", name="Fork…").click(), confirm(page, "Fork")
    dialog_says(page, "It is not known whether this was done"), confirm(page, "Fork")
    expect(page.get_by_role("heading", level=1)).to_contain_text("(fork)")
    (fork,) = [each["id"] for each in box.get("/sessions")["sessions"] if each["forked_from"]]
    box.cli("rm", fork), page.go_back()

    seen = site.state / "fleet/seen/box.json"
    eventually(lambda: [s["stage"] for s in json.loads(seen.read_text())["sessions"]] == ["ready"])
    box.shut_down(), site.crash_and_start()
    Terminal(site, "ls", "--all-hosts").sees("As last seen on box").sees("use Bash")
    page.get_by_role("link", name="Sessions", exact=True).click()
    page.get_by_role("region", name="As last seen on box").get_by_role("link").click()
    expect(page.get_by_text("Its host is away")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_contain_text("use Bash")
    assert_accessible(page)
    say(page, "count 2")
    expect(page.locator(".toast").last).to_contain_text("the message is kept")
    letters = page.get_by_role("region", name="Outbox")
    expect(letters).to_contain_text("count 2")
    page.get_by_role("link", name="Sessions", exact=True).click()
    start(page, "box", "regretted")
    expect(letters.get_by_role("listitem")).to_have_count(2)
    expect(page.get_by_label("First message")).to_have_value("")
    expect(page.locator(".sessions > .error")).to_contain_text("Nothing new is known of box")
    visit(phone, site)
    for name, screen in (("laptop", page), ("phone", phone)):
        expect(screen.get_by_role("region", name="Hosts")).to_contain_text("Down")
        assert_fits(screen), assert_accessible(screen)
        if folder := os.environ.get("TOUR_PICTURES"):
            screen.screenshot(path=Path(folder, f"fleet-{name}.png"))
    letters.get_by_role("listitem").last.get_by_role("button", name="Cancel").click()
    dialog_says(page, "regretted"), confirm(page, "Discard")
    expect(letters.get_by_role("listitem")).to_have_count(1)

    box.start()
    expect(letters).to_be_hidden()
    page.locator(".row", has_text="box:app").click()
    expect(answers(page).last).to_contain_text("1 2")
    assert [text for _, text in prompts(box)] == [ASK, "count 2"]

    page.get_by_role("link", name="Sessions", exact=True).click()
    page.get_by_label("First message").fill("meant for box")
    rig.kill_server(), site.crash_and_start(), page.reload()
    expect(page.get_by_role("combobox", name="Host")).to_have_value("box")
    press(page, "Start")
    expect(page.get_by_text("Choose a project or a directory of that host")).to_be_visible()
    assert not site.get("/sessions")["sessions"]
