"""The transcript shows what happened, in order, live and from what is stored alike."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.supervisor.web.inspecting import assert_accessible, assert_fits
from tests.supervisor.web.using import answers, visit
from tests.support.needs import chiefly

pytestmark = pytest.mark.slow

WAIT_SECONDS = 1.5


def live_and_stored(page):
    yield "live"
    page.reload()
    yield "stored"


def test_a_message_stands_where_it_came_in_the_answer(site, page):
    session = site.start().session()
    visit(page, site, session)
    session.send(f"gate {site.work}/go")
    expect(page.locator(".live")).to_have_text("before")
    site.http.delete(f"{session.path}/messages/{session.send('never mind')}").raise_for_status()
    parts = page.locator(".parts > *")
    for _ in live_and_stored(page):
        expect(parts).to_contain_text(["before", "never mind"])
    (site.work / "go").touch()
    for _ in live_and_stored(page):
        expect(answers(page)).to_contain_text("Turn 1")
        expect(parts).to_have_text(["before", re.compile("never mindcancelled"), "after"])


@chiefly("claude")
def test_steering_decisions_and_commands_read_as_what_they_did(site, page, cli):
    session = site.start().session(cli)
    visit(page, site, session)
    message, approval = session.send("run touch allowed.txt"), session.approval()
    expect(page.locator(".timing")).to_have_text("waiting for approval")
    session.send("say steered", mode="steer")
    session.until(lambda snapshot: not snapshot["queue"])
    time.sleep(WAIT_SECONDS)  # It is the wait that must not be counted.
    session.decide(approval)
    events = {event["type"]: event for event in session.answer(message)["events"]}
    message = session.send("run touch denied.txt")
    session.decide(session.approval(), "deny", reason="not now")
    session.answer(message)
    session.ask("/clear")

    worked = page.evaluate(
        "([from, to]) => (Date.parse(to) - Date.parse(from)) / 1000",
        [events["approval_decision"]["at"], events["tool_result"]["at"]],
    )
    for _ in live_and_stored(page):
        expect(answers(page)).to_have_count(3)
        steered, denied, cleared = answers(page).all()
        in_order = ["allowed.txt", "Allowed by api", "say steered", "steered"]
        expect(steered.locator(".parts > :is(.tool, .decision, .user, .prose)")).to_contain_text(
            in_order
        )
        expect(steered.locator(".decision")).to_contain_text("touch allowed.txt")
        figure, unit = steered.locator(".timing").inner_text().split()
        assert float(figure) / {"ms": 1000, "s": 1}[unit] == pytest.approx(worked, abs=0.06)
        expect(denied.locator(".timing")).to_have_text("denied")
        expect(denied.locator(".decision")).to_have_text(
            re.compile("denied.txt.*Denied by api: not now")
        )
        expect(cleared.locator(".prose")).to_have_text("The conversation starts afresh.")


def test_turns_show_their_number_and_changes_and_notices_read_well(site, phone, git):
    page, project = phone, {"cwd": str(site.work), "worktree": True, "setup": "echo '<b>ready'"}
    site.configure(projects={"shop": project}).start()
    session = site.session(id="fix", project="shop", cwd=None)
    visit(page, site, session)
    session.ask("sh seq 3 >a; seq 2 >b")
    session.ask("See https://example.org/docs.")
    session.ask("sh : >b")
    session.post("undo")
    session.post("land")
    for _ in live_and_stored(page):
        expect(page.locator(".number")).to_have_text(["Turn 1", "Turn 2", "Turn 3"])
        changes = page.locator(".turn-changes")
        expect(changes).to_have_text(["2 files, +5 \N{MINUS SIGN}0", "1 file, +0 \N{MINUS SIGN}2"])
        expect(changes.last).to_have_attribute("href", "#/s/fix/changes?turn=3")
        expect(page.locator(".notice header b")).to_have_text(["Setup", "Undone", "Landed"])
        expect(page.locator(".notice code")).to_have_text("echo '<b>ready'")
        expect(page.locator(".notice pre")).to_have_text("<b>ready")
        expect(page.locator(".turn a[href='https://example.org/docs']")).to_have_count(2)
    assert_fits(page)
    assert_accessible(page)
