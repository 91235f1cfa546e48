"""What is typed into the console arrives once and whole, and its page gets over what goes wrong."""

import json

import pytest
from playwright.sync_api import expect

from longwatch.parsers import Done, TextDelta, ToolUse
from longwatch.store import Layout, Store
from tests.supervisor.web.using import answers, press, say, visit
from tests.support.disks import fill, mounted
from tests.support.site import Session, counted, eventually

pytestmark = pytest.mark.slow

FILE = {"name": "a.txt", "mimeType": "text/plain", "buffer": b"some words"}


def box(page):
    return page.get_by_label("Message", exact=True)


def attach(page):
    page.locator("[type=file]").set_input_files(FILE)


def test_a_message_in_mid_send_runs_once_through_a_refresh_or_a_visit_elsewhere(site, page):
    session = site.start().session()
    visit(page, site, session)
    page.route("**/messages", lambda route: route.fetch(), times=1)  # accepted, with no reply
    box(page).fill("count 1")
    press(page, "Send")
    expect(answers(page)).to_have_count(1)
    page.reload()
    expect(box(page)).to_have_value("")

    page.route("**/messages", lambda route: route.abort())
    box(page).fill("count 2")
    press(page, "Send")
    page.get_by_role("link", name="longwatch").click()
    expect(box(page)).to_have_count(0)
    page.go_back()
    expect(box(page)).to_have_value("count 2")
    page.reload()
    expect(box(page)).to_have_value("count 2")
    page.unroute("**/messages")
    expect(box(page)).to_have_value("")
    say(page, "count 3")
    expect(answers(page).last).to_contain_text("1 2 3")
    assert site.prompts_run(session) == ["count 1", "count 2", "count 3"]

    box(page).fill(draft := "x " * 60_000)
    page.reload()
    expect(box(page)).to_have_value(draft)


def test_a_message_never_goes_without_its_file(site, page):
    session, held = site.configure(limits={"upload_size": "20B"}).start().session(), []
    visit(page, site, session)
    page.route("**/uploads?*", lambda route: held.append(route), times=2)
    page.locator("[type=file]").set_input_files(FILE | {"buffer": bytes(21)})
    box(page).fill("see the file")
    press(page, "Send")
    eventually(lambda: page.title() and held).pop().continue_()
    expect(page.locator(".pending .error")).to_contain_text("a.txt was not attached")
    expect(page.locator(".composer > p.error")).to_contain_text("The message was not sent")
    expect(box(page)).to_be_editable()
    assert not session.turns() and box(page).input_value() == "see the file"

    attach(page)
    press(page, "Send")
    eventually(lambda: page.title() and held).pop().abort()  # as in a restart
    expect(answers(page)).to_have_count(1)
    assert [file["name"] for file in session.turns("user")[0]["attachments"]] == ["a.txt"]

    expect(box(page)).to_be_editable()
    page.route("**/messages", lambda route: held.append(route), times=1)
    box(page).fill("count 2")
    with page.expect_request("**/messages"):
        press(page, "Send")
    attach(page)
    expect(page.locator(".pending")).to_have_count(1)
    held.pop().continue_()
    expect(box(page)).to_have_value("")
    expect(page.locator(".pending")).to_have_count(1)  # it waits for the next message


def test_a_first_message_that_is_refused_stays_in_the_form_and_leaves_no_session(site, page):
    visit(page, site.configure(limits={"message_size": "1KiB"}).start())
    page.get_by_label("First message").fill("x" * 2000)
    page.get_by_label("Directory").fill(str(site.work))
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("limit")
    page.reload()
    expect(page.get_by_label("First message")).to_have_value("x" * 2000)
    assert not site.get("/sessions")["sessions"]
    page.get_by_label("First message").fill("count 2")
    press(page, "Start")
    expect(answers(page)).to_contain_text("1 2")


def test_stored_edits_are_drawn_between_the_texts_around_them(site, page):
    edit = {"file_path": "a", "old_string": "same\nold", "new_string": "same\nnew"}
    changes = [
        {"path": "b", "kind": {"type": "add"}, "diff": "hello"},
        {"path": "c", "kind": {"type": "delete"}, "diff": "bye\n"},
        {"path": "d", "kind": {"type": "update"}, "diff": "@@ -1 +1 @@\n-y\n+z\n"},
    ]
    with Store(Layout(site.state), "edits", agent_name="main") as store:
        store.apply(TextDelta("First 😀"))
        store.apply(ToolUse("1", "Edit", json.dumps(edit)))
        store.apply(ToolUse("2", "fileChange", json.dumps({"changes": changes})))
        store.apply(TextDelta("Last"))
        store.apply(Done())
    visit(page, site.start(), Session(site, "edits"))
    expect(page.locator(".parts > *")).to_contain_text(["First 😀", "Edita", "Editb c d", "Last"])
    for summary in page.locator(".tool summary").all():
        summary.click()
    expect(page.locator(".diff")).to_have_text(
        [
            "--- a +++ a @@ -1,2 +1,2 @@ same -old +new",
            "--- /dev/null +++ b @@ -0,0 +1,1 @@ +hello \\ No newline at end of file "
            "--- c +++ /dev/null @@ -1,1 +0,0 @@ -bye --- d +++ d @@ -1 +1 @@ -y +z",
        ]
    )
    expect(page.locator(".step-body").first).to_contain_text("only an excerpt")


def test_an_odd_tool_input_is_drawn_and_a_steer_shows_until_it_is_taken_up(site, page):
    session = site.provider("claude", approvals="allow").start().session("claude")
    session.ask('tool Grep {"query": {"toString": 1}}')
    visit(page, site, session)
    expect(page.locator(".tool summary")).to_contain_text('{"toString":1}')
    say(page, "run while [ ! -e go ]; do sleep 0.05; done")
    expect(page.locator(".live .tool")).to_be_visible()
    say(page, "say steered", "Steer")
    expect(page.locator(".queued")).to_have_text("say steeredsent to the agent")
    (site.work / "go").touch()
    expect(page.locator(".queued")).to_have_count(0)
    expect(page.locator(".turns .user").last).to_contain_text("say steered")


def test_the_page_gets_over_a_full_disk_a_cut_reply_and_a_repair(site, page):
    with mounted(site, "small", "-t", "tmpfs", "-o", "size=8m", "tmpfs") as point:
        session = site.configure(state_dir=str(point / "state")).start().session()
        visit(page, site, session)
        say(page, "count 600 5")
        session.until_text("1 2")
        fill(point)
        expect(page.locator(".below .error").last).to_contain_text("No space left")
        (point / "filler").unlink()
        expect(answers(page).locator(".prose")).to_have_text(counted(600))
        expect(page.locator(".below .error").last).to_have_text("")

        snapshot = f"**{session.path}"
        page.route(snapshot, lambda route: route.fulfill(status=200, body="{"), times=1)
        with page.expect_response(snapshot):
            say(page, "count 2")
        expect(answers(page)).to_have_count(2)

        site.shut_down()
        conversation = session.directory / "conversation.jsonl"
        conversation.write_bytes(conversation.read_bytes().replace(b'\n{"id"', b'\n#"id"', 1))
        site.cli("fsck", "--repair")
        site.start()
        session.ask("count 3")
        expect(answers(page).last.locator(".prose")).to_have_text("1 2 3")
