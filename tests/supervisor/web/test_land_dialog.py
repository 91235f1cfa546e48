"""The dialog asks for a side of each conflict that has no markers, and shows why it needs force."""

import pytest
from playwright.sync_api import expect

from tests.supervisor.web.inspecting import assert_accessible
from tests.supervisor.web.reviewing import confirm, dialog_says, open_changes
from tests.supervisor.web.using import press
from tests.supervisor.workspaces.landing_kit import commit, subjects

pytestmark = pytest.mark.slow


def test_a_side_is_chosen_and_failed_work_is_landed_on_purpose(site, git, phone):
    session = site.start().session(worktree=True)
    session.ask("sh printf 'ours\\0' > file; echo x > new"), session.ask("fail")
    commit(git, site.work, {"file": b"theirs\0"})
    open_changes(phone, site, session)
    press(phone, "Land…")
    dialog_says(phone, "2 files")
    confirm(phone, "Land")
    dialog_says(phone, "choose which side to keep")
    expect(phone.locator("dialog button.primary")).to_be_disabled()
    assert_accessible(phone)
    phone.get_by_role("group", name="file").get_by_label("As on main").check()
    confirm(phone, "Land")
    dialog_says(phone, "The last work failed")
    assert subjects(git) == ["theirs", "first"]
    confirm(phone, "Land anyway")
    expect(phone.locator("dialog h2")).to_have_text("Landed")
    expect(phone.locator(".session-heading .badge")).to_have_text("Landed")
    assert (site.work / "file").read_bytes() == b"theirs\0" and (site.work / "new").exists()
