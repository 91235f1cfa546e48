"""What helps a person to judge the work: a review, the files read, a rival, and a landing's end."""

import re

import pytest
from playwright.sync_api import expect

from tests.supervisor.merge_queue import queue_kit
from tests.supervisor.teams.team_kit import FINDING, REJECTION, reviewer, says
from tests.supervisor.web.inspecting import HOSTILE, OWN_ELEMENTS_ONLY, assert_accessible
from tests.supervisor.web.reviewing import comment_on, confirm, file_named, line, open_changes
from tests.supervisor.web.using import press, visit
from tests.supervisor.workspaces.landing_kit import commit

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("git")]


def test_findings_are_on_their_lines_and_what_is_new_since_a_reading_is_marked(site, page):
    findings = [
        FINDING | {"file": "a", "line": 2, "message": f"Not two. {HOSTILE}"},
        FINDING | {"file": "", "line": None, "message": "No tests."},
    ]
    session = (
        reviewer(site, says(REJECTION | {"findings": findings})).start().session(worktree=True)
    )
    session.ask("sh seq 3 >a; echo other >b")
    open_changes(page, site, session)
    site.cli("review", session.id, "--provider", "judge", ok=False)
    verdict = page.get_by_role("region", name="Review")
    (
        expect(verdict).to_contain_text("Changes requested"),
        expect(verdict).to_contain_text("No tests"),
    )
    press(page, "a · line 2")
    expect(card := page.locator(".diff-line:has(code:text-is('2')) + .finding")).to_be_focused()
    (
        expect(card).to_contain_text("<script>"),
        expect(page.locator(OWN_ELEMENTS_ONLY)).to_have_count(0),
    )
    press(page, "Add to my comments")
    expect(page.locator(".comment-bar")).to_contain_text("1 comment")
    assert_accessible(page)

    (
        page.get_by_label("Mark read: a").check(),
        page.get_by_label("Mark read: b").check(),
        page.reload(),
    )
    expect(page.locator(".file-index summary")).to_contain_text("2 read")
    expect(line(page, "other")).to_be_hidden()
    session.ask("sh echo 4 >>a")
    expect(file_named(page, "a")).to_contain_text("New since you read it")
    expect(page.locator(".is-new code")).to_have_text(["4"])
    expect(page.get_by_label("Mark read: a")).not_to_be_checked()
    expect(page.get_by_label("Mark read: b")).to_be_checked()
    expect(verdict).to_contain_text("The files have changed since")
    expect(page.locator(".finding")).to_have_count(0)


def test_a_comment_does_not_move_to_the_same_line_of_another_function(site, page):
    session = site.start().session(worktree=True)
    session.ask(r"sh printf 'def one():\n  a = 1\n  return None\n' >f.py")
    open_changes(page, site, session), comment_on(page, "  return None", "Return a.")
    session.ask(r"sh printf 'import os\n\ndef two():\n  b = 2\n  return None\n' >f.py")
    expect(page.locator(".comment")).to_contain_text("Outdated")

    site.cli("rm", session.id, "--force")
    expect(page.get_by_text("This session cannot be shown")).to_be_visible()
    expect(page.locator(".diff-line")).to_have_count(0)


def test_two_attempts_are_compared_and_a_landing_that_fails_is_told_after_a_reload(site, git, page):
    gate, opened = queue_kit.gated(site)
    queue_kit.start(site, f'{gate}; [ "${{PWD##*/}}" != files ] || [ "$(cat answer)" != first ]')
    first, _ = (queue_kit.done(site, name, f"echo {name} >answer") for name in ("first", "second"))
    visit(page, site, first)
    page.get_by_role("button", name="Actions for").click()
    page.get_by_role("menuitem", name="Compare…").click(), confirm(page, "Compare")
    expect(page.locator(".is-removed code")).to_have_text(["first"])
    expect(page.locator(".is-added code")).to_have_text(["second"])
    one, two = (page.get_by_role("region", name=f"Attempt {name}") for name in "AB")
    expect(one).to_contain_text("passed (round 1)")

    commit(git, site.work, {"theirs": ""})
    press(page, "Land A"), confirm(page, "Land")
    queue_kit.until_detail(first, "the check runs"), visit(page, site, first), opened.touch()
    first.until(lambda found: found["state"] == "idle" and not found["landing"]["is_under_way"])
    page.reload()
    expect(page.locator(".session-heading")).to_contain_text(re.compile("Not landed: .*failed"))

    page.evaluate("location.hash = '#/compare/first/second'")
    press(page, "Land B"), confirm(page, "Land")
    expect(page.get_by_role("dialog", name="Landed")).to_be_visible(), confirm(page, "Close")
    press(page, "Archive A"), confirm(page, "Archive")
    expect(one).to_contain_text("archived"), expect(two).to_contain_text("landed")
    assert git("show", "main:answer") == "second\n"
