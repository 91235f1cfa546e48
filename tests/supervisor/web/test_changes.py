"""The Changes view: what it draws, how it follows the files, and comments on lines."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.supervisor.web.inspecting import assert_accessible, assert_fits
from tests.supervisor.web.reviewing import (
    comment_on,
    confirm,
    file_named,
    line,
    lose_next_answer,
    open_changes,
)
from tests.supervisor.web.using import press
from tests.supervisor.workspaces.landing_kit import commit, write

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


def numbered(name, count):
    return "".join(f"{name}_{number} = {number}\n" for number in range(1, count + 1))


def top_of(locator):
    return round(locator.bounding_box()["y"])


def test_every_kind_of_change_is_readable_on_a_phone_and_stays_text(site, git, phone):
    before = {
        "a.py": "limit = 20\n",
        "old": numbered("kept", 9),
        "gone": "bye\n",
        "q.sql": "-- x\n",
    }
    commit(git, site.work, before | {"run": "true\n"})
    session = site.start().session(worktree=True)
    session.ask("sh echo 'limit = 50' > a.py")
    site.get(f"{session.path}/changes/turns")  # This waits for the turn's snapshot.
    top = Path(session.get()["cwd"])
    (top / "old").rename(top / "new"), (top / "run").chmod(0o755), (top / "link").symlink_to("run")
    odd = f"{MARKUP}\n~~~\n```\nright\u202eleft\ncrlf\r\n{'y' * 1500}"
    large = "".join(f"{number} {'z' * 400}\n" for number in range(3000))
    files = {"gone": None, "logo": b"\0", "q.sql": "", f"{MARKUP}.html": odd, "zz": large}
    write(top, files)
    open_changes(phone, site, session)

    expect(phone.locator(".file-index summary")).to_contain_text("9 files changed")
    for name, said in {
        "new": "Renamed from old, with the same content.",
        "run": "It was a plain file, and is now executable.",
        "link": "It is a symbolic link.",
        "logo": "It is binary",
        "gone": "Deleted",
    }.items():
        expect(file_named(phone, name)).to_contain_text(said)
    hostile = file_named(phone, f"{MARKUP}.html")
    hostile.scroll_into_view_if_needed()
    expect(hostile.locator(".keyword")).to_have_text(["img"])
    hostile.get_by_role("button", name="500 more characters").tap()
    shown = [MARKUP, "~~~", "```", "right\\u202eleft", "crlf␍", "y" * 1500]
    expect(hostile.locator(".is-added code")).to_have_text(shown)
    expect(phone.locator("main img")).to_have_count(0)
    file_named(phone, "a.py").scroll_into_view_if_needed()
    expect(file_named(phone, "a.py").locator("mark.value")).to_have_text(["20", "50"])
    line(phone, "limit = 50").locator("code").tap()
    expect(phone.get_by_label("Comment on line 1")).to_be_focused()
    file_named(phone, "q.sql").scroll_into_view_if_needed()
    expect(file_named(phone, "q.sql").locator(".is-removed code")).to_have_text(["-- x"])
    assert phone.locator(".changes").evaluate("e => e.scrollWidth - e.clientWidth") == 0
    assert_fits(phone)
    assert_accessible(phone)

    expect(phone.locator(".changes-note")).to_contain_text("The patch is cut, and lacks 1 file")
    press(phone, "Load the diff")
    expect(line(phone, f"0 {'z' * 400}")).to_be_visible()
    expect(phone.locator(".changes-note")).to_have_count(0)

    phone.get_by_label("Changes of").select_option("1")
    for _ in ("chosen", "reloaded"):
        expect(phone.locator(".changed-file header code")).to_have_text(["a.py"])
        phone.reload()


def test_it_says_plainly_when_there_is_little_or_nothing_to_show(site, git, page):
    site.start()
    open_changes(page, site, untouched := site.session(worktree=True))
    expect(page.locator(".empty")).to_have_text("No changesThe files are the same as in main.")
    open_changes(page, site, untouched, "?turn=7")
    expect(page.locator(".empty")).to_contain_text("There is no turn 7")
    open_changes(page, site, site.session(cwd=str(site.home)))
    expect(page.locator(".empty h2")).to_have_text("No repository")
    write(site.work, {"file": "edited\n"})
    open_changes(page, site, site.session())
    expect(page.locator(".changes-note")).to_contain_text("This session has no worktree")
    expect(line(page, "edited")).to_be_visible()
    expect(page.locator(".changes-tools button")).to_have_text(["Refresh", "Fork…"])


def test_a_new_diff_moves_neither_the_reader_nor_what_is_being_typed(site, git, page):
    session = site.start().session(worktree=True)
    session.ask("hello")
    top = Path(session.get()["cwd"])
    write(top, {"b.py": numbered("b", 400), "c.py": numbered("c", 400)})
    open_changes(page, site, session)
    page.locator(".file-index").get_by_role("button", name="c.py").click()
    expect(line(page, "c_1 = 1")).to_be_in_viewport()
    page.locator(".changes").evaluate("element => element.scrollTop += 2000")
    expect(watched := line(page, "c_110 = 110")).to_be_in_viewport()
    place = top_of(watched)

    write(top, {"a.py": numbered("a", 70), "c.py": numbered("new", 77) + numbered("c", 400)})
    session.ask("go on")
    expect(watched.locator(".new-number")).to_have_text("187")
    expect(file_named(page, "c.py").locator(".badge")).to_have_text("Updated")
    assert abs(top_of(watched) - place) <= 1

    watched.locator(".gutter").click()
    page.keyboard.type("half a")
    place = top_of(field := page.locator(".comment textarea"))
    write(top, {"b.py": None, "c.py": numbered("c", 400)})
    session.ask("go on")
    expect(watched.locator(".new-number")).to_have_text("110")
    page.keyboard.type(" thought")
    expect(field).to_have_value("half a thought")
    assert abs(top_of(field) - place) <= 1


def test_comments_follow_their_lines_and_go_to_the_agent_once(site, git, page):
    session = site.start().session(worktree=True)
    session.ask("hello")
    top = Path(session.get()["cwd"])
    blocks = ["if (a) {\n  one();\n}\n", "if (b) {\n  two();\n}\n", "if (c) {\n  three();\n}\n"]
    write(top, {"a.js": "".join(blocks), "file": "```\n", "temp": "scratch\n"})
    open_changes(page, site, session)

    # A file's diff is one Tab stop.
    page.get_by_label("Mark read: a.js").focus()
    expect(line(page, "one();")).to_be_visible()
    for key in ("Tab", *["ArrowDown"] * 6, "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("this brace")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".diff-line:focus .new-number")).to_have_text("6")
    for _ in ("Change", "Remove", "the next file"):
        page.keyboard.press("Tab")
    expect(file_named(page, "file").get_by_role("button")).to_be_focused()

    comment_on(page, "one();", "unwanted")
    page.locator(".comment", has_text="unwanted").get_by_role("button", name="Remove").click()
    comment_on(page, "three();", "rename")
    page.locator(".comment", has_text="rename").get_by_role("button", name="Change").click()
    page.keyboard.press("End"), page.keyboard.type(" it"), press(page, "Save")
    comment_on(page, "original", "why?")
    comment_on(page, "scratch", "delete this")
    line(page, "```").locator(".gutter").click()
    page.keyboard.type(f"unsaved {MARKUP}")
    page.get_by_role("link", name="Conversation").click()
    page.go_back(), page.reload()
    expect(page.locator(".comment textarea")).to_have_value(f"unsaved {MARKUP}")

    # Other braces remain, and the comment must not pass to one of them.
    write(top, {"a.js": blocks[2] + "start();\n" + blocks[0], "temp": None})
    press(page, "Refresh")
    expect(page.locator(".comment-bar p").first).to_have_text("5 comments, 2 outdated")
    outdated = page.locator(".comment", has_text="Outdated").locator(".plain")
    expect(outdated).to_have_text(["this brace", "delete this"])
    expect(file_named(page, "temp")).to_contain_text("no longer in the diff")

    press(page, "Send to the agent…")
    page.get_by_label("Anything else").fill("Nearly there.")
    assert_accessible(page)
    lose_next_answer(page, "**/messages")
    confirm(page, "Send")
    expect(page.locator(".toast")).to_contain_text("Sent 5 comments")
    expect(page.locator(".comment")).to_have_count(0)
    session.ask("that is all")
    _, sent, _ = (turn["text"] for turn in session.turns("user"))
    assert sent.split("\n\n") == [
        "Nearly there.",
        "Please address these comments on your changes. Paths start at the top of the repository.",
        '1. "a.js", line 2:\n```\n  three();\n```\nrename it',
        '2. "a.js", line 6 of an earlier version:\n```\n}\n```\nthis brace',
        '3. "file", removed line 1:\n```\noriginal\n```\nwhy?',
        f'4. "file", line 1:\n````\n```\n````\nunsaved {MARKUP}',
        '5. "temp", line 1 of an earlier version:\n```\nscratch\n```\ndelete this',
    ]
