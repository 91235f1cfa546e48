"""Undo, fork, retry and land act on what was shown, once, and say what came of it."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.supervisor.web.inspecting import assert_accessible
from tests.supervisor.web.reviewing import (
    confirm,
    dialog_says,
    line,
    lose_next_answer,
    open_changes,
)
from tests.supervisor.web.using import answers, press
from tests.supervisor.workspaces.landing_kit import (
    commit,
    github_as_origin,
    hook,
    subjects,
    write,
)
from tests.support.site import eventually

pytestmark = pytest.mark.slow


def confirm_twice(page, name, route):
    lose_next_answer(page, f"**/{route}")
    confirm(page, name)
    dialog_says(page, "not known whether this was done")
    confirm(page, name)


def test_undo_takes_back_only_the_turn_that_was_shown(site, git, page):
    session = site.start().session(worktree=True)
    session.ask("sh echo one > file")
    file = Path(session.get()["cwd"], "file")
    open_changes(page, site, session)
    press(page, "Undo…")
    dialog_says(page, "would put the files back as they were before turn 1")
    session.ask("sh echo two > file")
    confirm(page, "Undo")
    dialog_says(page, "now has 2 turns, not 1; nothing was undone")
    dialog_says(page, "would put the files back as they were before turn 2")
    assert file.read_text() == "two\n"

    confirm_twice(page, "Undo", "undo")
    dialog_says(page, "Put the files back as they were before turn 2")
    expect(line(page, "one")).to_be_visible()
    confirm(page, "Take this back…")
    confirm_twice(page, "Redo", "undo")
    dialog_says(page, "Redone")
    assert file.read_text() == "two\n"

    confirm(page, "Close"), press(page, "Undo…")
    page.get_by_label("Put the files back").select_option("0")
    dialog_says(page, "before turn 1")
    confirm(page, "Undo")
    expect(page.locator(".empty h2")).to_have_text("No changes")


def test_retry_and_fork_each_act_once(site, git, page):
    session = site.start().session(worktree=True)
    session.ask("sh echo one > file"), session.ask("sh echo two > file"), session.ask("die 1")
    open_changes(page, site, session)
    press(page, "Retry…")
    expect(page.locator("dialog blockquote")).to_have_text("die 1")
    confirm(page, "Cancel")
    page.get_by_role("link", name="Conversation").click()
    answers(page).get_by_role("button", name="Retry…").click()
    expect(page.locator("dialog blockquote")).to_have_text("die 1")
    confirm_twice(page, "Send again", "retry")
    expect(page.locator(".toast")).to_contain_text("sent again")
    eventually(lambda: len(session.turns("assistant")) == 4)  # Or else the next would be held.
    session.ask("enough")
    assert [turn["text"] for turn in session.turns("user")].count("die 1") == 2

    answers(page).first.get_by_role("button", name="Fork…").click()
    page.get_by_label("Name", exact=True).fill("Another way")
    page.get_by_role("dialog").get_by_role("combobox", name="Model").select_option("small")
    confirm_twice(page, "Fork", "fork")
    expect(page.locator("h1")).to_have_text("Another way")
    (fork,) = (one for one in site.get("/sessions")["sessions"] if one["id"] != session.id)
    assert Path(fork["cwd"], "file").read_text() == "one\n"
    assert site.get(f"/sessions/{fork['id']}")["settings"]["model"] == "small"


def test_landing_through_unseen_files_a_conflict_and_a_hook(site, git, phone):
    session = site.start().session(worktree=True)
    session.ask("sh echo ours > file")
    top = Path(session.get()["cwd"])
    commit(git, site.work, {"file": "theirs\n"})
    open_changes(phone, site, session)
    press(phone, "Land…")
    phone.get_by_label("Commit message").fill("Take ours")
    dialog_says(phone, "1 file, +1")
    confirm(phone, "Land")
    dialog_says(phone, "conflicts with newer commits on main in 1 file")
    confirm_twice(phone, "Hand it to the agent", "land")
    dialog_says(phone, "Nothing has landed yet")
    session.ask("sh echo both > file")
    assert sum("Your work conflicts" in turn["text"] for turn in session.turns("user")) == 1
    confirm(phone, "Close")

    expect(line(phone, "both")).to_be_visible()
    press(phone, "Land…")
    dialog_says(phone, "1 file, +1")
    write(top, {"unseen": "secret\n"})
    confirm(phone, "Land")
    dialog_says(phone, "changed since they were shown; nothing was landed")
    expect(phone.locator(".work-files code")).to_have_text(["file", "unseen"])
    failing = hook(site, "pre-commit", "echo '<b>lint</b> failed'; exit 1")
    confirm(phone, "Land")
    expect(phone.locator("dialog pre")).to_contain_text("<b>lint</b> failed")
    assert_accessible(phone)
    assert subjects(git) == ["theirs", "first"]

    failing.unlink()
    confirm_twice(phone, "Land", "land")
    expect(phone.locator("dialog h2")).to_have_text("Landed")
    dialog_says(phone, git("rev-parse", "main")[:12])
    assert subjects(git) == ["Take ours", "theirs", "first"]


@pytest.fixture
def hub(site, git):
    with github_as_origin(site, git) as hub:
        yield hub


def test_a_slow_pull_request_comes_back_with_its_address(site, git, hub, page):
    hook(site, "pre-commit", f"until [ -e {site.root}/go ]; do sleep 0.02; done")
    session = site.start().session(worktree=True)
    session.ask("sh echo ours > file")
    open_changes(page, site, session)
    page.get_by_role("button", name="Actions for").click()
    page.get_by_role("menuitem", name="Land…").click()
    page.get_by_label("Pull request").check()
    confirm(page, "Land")
    dialog_says(page, "as long as your git hooks and the check do")
    confirm(page, "Close")
    expect(page.get_by_role("dialog")).to_have_count(0)
    (site.root / "go").touch()
    dialog_says(page, "Pull request opened")
    expect(page.locator("dialog a")).to_have_attribute("href", f"{hub.url}/owner/app/pull/1")
    expect(
        page.get_by_role("link", name="#1 no CI, not approved", include_hidden=True)
    ).to_have_count(1)
