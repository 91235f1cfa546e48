"""The console shows a check once, and its output as plain text."""

import pytest
from playwright.sync_api import expect

from tests.supervisor.teams.team_kit import held_back
from tests.supervisor.web.using import visit
from tests.support.checks import GATED


@pytest.mark.slow
def test_a_check_is_drawn_live_and_from_what_is_stored(site, page):
    session = site.start().session()
    visit(page, site, session)
    session.send("fix it", until={"command": f"echo '**a** <b>'\n\n{GATED}", "rounds": 2})
    expect(page.locator(".session-heading .badge")).to_have_text("Check 1 of 2")
    (site.work / "go").touch()
    for _ in ("live", "stored"):
        expect(page.locator(".check.failed pre")).to_have_text(["**a** <b>\nbroken"] * 2)
        expect(page.locator(".turn.user")).to_have_count(1)
        page.reload()


@pytest.mark.slow
def test_a_review_is_a_step_with_its_findings(site, page, git):
    go = held_back(site)
    session = site.start().session(settings={"review": "judge"})
    visit(page, site, session)
    session.send("sh touch bad", until={"command": "true", "rounds": 1})
    expect(page.locator(".check-round")).to_have_text("Round 1 of 1checking witha review by judge")
    expect(page.locator(".turn.user")).to_contain_text("Until true and a review by judge passes")
    go.touch()
    expect(page.locator(".check.failed pre")).to_contain_text("bad:1: major: Remove it.")
    expect(page.locator(".check.passed")).not_to_contain_text("Sent back")
