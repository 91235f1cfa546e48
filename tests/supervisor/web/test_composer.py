"""The box where messages are written: its draft, its files, its check, and Stop."""

import json

import psutil
import pytest
from playwright.sync_api import expect

from tests.supervisor.web.inspecting import assert_accessible
from tests.supervisor.web.using import answers, press, say, visit
from tests.support.sessions import left_alone
from tests.support.site import eventually

pytestmark = pytest.mark.slow


def box(page):
    return page.get_by_label("Message", exact=True)


def attach(page, *names, content=b"some words"):
    files = [{"name": name, "mimeType": "text/plain", "buffer": content} for name in names]
    page.locator("[type=file]").set_input_files(files)


def test_typing_starts_an_agent_that_has_left(site, page):
    session = left_alone(site.start().session())
    visit(page, site, session)
    with page.expect_response("**/typing"):
        box(page).fill("count")
    pid = session.get()["pid"]
    say(page, "count 3")
    expect(answers(page).last).to_contain_text("1 2 3")
    assert pid and session.get()["pid"] == pid


def test_a_draft_keeps_its_text_its_check_and_its_files_uploaded_or_not(site, page):
    session = site.start().session()
    session.send(f"gate {site.work}/go")
    visit(page, site, session)
    box(page).fill("count 2")
    press(page, "Check")
    page.get_by_label("Try again until this passes").fill("test -e mended || ! touch mended")
    page.get_by_label("Rounds").fill("3")
    attach(page, *map(str, range(21)))
    expect(page.locator(".attachments .error")).to_contain_text("at most 20 files")
    attach(page, "early.txt")
    expect(page.locator(".pending a")).to_have_text("early.txt")
    page.route("**/uploads?*", lambda route: route.abort())
    attach(page, "late.txt", "unwanted.txt", content=b"kept by the browser")
    expect(page.get_by_label("Uploading late.txt")).to_be_visible()
    press(page, "Remove unwanted.txt")
    press(page, "Queue")
    expect(page.locator(".sending")).to_contain_text("Uploading 1 file")
    press(page, "Cancel sending")
    expect(box(page)).to_be_editable()
    assert_accessible(page)

    page.get_by_role("link", name="longwatch").click()
    expect(box(page)).to_have_count(0)
    page.go_back()
    expect(page.locator(".pending .file")).to_have_text(["early.txt", "late.txt"])
    page.reload()
    page.unroute("**/uploads?*")
    expect(page.locator(".pending a")).to_have_text(["early.txt", "late.txt"])
    assert not session.get()["queue"]
    press(page, "Queue")
    expect(page.locator(".queued .file")).to_have_text(["early.txt", "late.txt"])
    expect(page.locator(".queued")).to_contain_text("Check: test -e mended")
    (site.work / "go").touch()
    expect(page.locator(".check.passed")).to_be_visible()
    sent = session.turns("user")[1]
    assert (sent["text"], sent["until"]["rounds"]) == ("count 2", 3)
    with open(sent["attachments"][1]["abs_path"]) as file:
        assert file.read() == "kept by the browser"
    assert len([*(session.directory / "uploads").glob("*.txt")]) == 2


def test_a_cancelled_send_is_taken_back_and_a_failed_file_holds_every_send(site, page):
    session = site.configure(limits={"upload_size": "20B"}).start().session()
    session.send("gate /never")
    visit(page, site, session)
    page.route("**/messages", lambda route: route.fetch(), times=1)  # It arrives, with no reply.
    box(page).fill("count 1")
    press(page, "Queue")
    expect(page.locator(".queued")).to_be_visible()
    press(page, "Cancel sending")
    expect(page.locator(".cancelled")).to_contain_text("count 1")
    expect(box(page)).to_have_value("count 1")

    attach(page, "big.txt", content=bytes(21))
    for _ in ("at once", "after a reload"):
        expect(page.locator(".pending .error")).to_contain_text("big.txt was not attached")
        press(page, "Queue")
        expect(page.locator(".composer > p.error")).to_contain_text("not sent. Remove big.txt")
        page.reload()
    assert not session.get()["queue"]
    press(page, "Remove big.txt")
    press(page, "Queue")
    expect(page.locator(".queued")).to_contain_text("count 1")


def test_stop_ends_only_what_the_page_showed(site, page):
    session = site.start().session()
    first, second, third = (session.send("gate /never") for _ in range(3))
    visit(page, site, session)
    expect(page.locator(".live")).to_contain_text("before")
    stops, held = [], []
    page.on("request", lambda r: r.url.endswith("/interrupt") and stops.append(r.post_data_json))
    page.get_by_role("button", name="Stop").evaluate("""stop => new MutationObserver(() => {
        if (document.querySelectorAll(".queued").length === 1 && !window.clickedAgain) {
            window.clickedAgain = true;
            stop.click();
        }
    }).observe(document.body, { subtree: true, childList: true })""")
    page.get_by_role("button", name="Stop").dblclick()
    eventually(lambda: page.evaluate("window.clickedAgain"))
    session.until(lambda now: now["message_id"] == second and now["partial_text"])

    page.route("**/interrupt", lambda route: held.append(route), times=1)
    press(page, "Stop")
    eventually(lambda: page.title() and held)
    session.post("interrupt")  # Someone else is quicker.
    held.pop().continue_()
    expect(page.locator(".toast")).to_contain_text("had already ended")
    assert [stop["message_id"] for stop in stops] == [first, second]
    assert session.status(third) in ("queued", "running")


def test_a_turn_that_nobody_asked_for_is_stopped_by_its_own_id(site, page):
    session = site.start().session()
    said = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "unasked"}}
    session.ask("count 1")
    with open(f"/proc/{session.get()['pid']}/fd/1", "a") as output:
        print(json.dumps({"type": "stream_event", "event": said}), file=output)
    snapshot = session.until_text("unasked")
    visit(page, site, session)
    with page.expect_request("**/interrupt") as stop:
        press(page, "Stop")
    assert stop.value.post_data_json == {"turn_id": snapshot["turn_id"], "by": "web"}
    session.until(lambda now: any(event["type"] == "stop" for event in now["events"]))


def test_a_frozen_daemon_is_not_taken_for_a_running_session(site, page):
    session = site.start().session()
    session.send(f"gate {site.work}/go")
    page.clock.install()
    visit(page, site, session)
    badge = page.locator(".session-heading .badge")
    expect(badge).to_have_text("Running")
    daemon = psutil.Process(site.get("/status")["pid"])
    daemon.suspend()
    try:
        with page.expect_request("**/interrupt"):
            press(page, "Stop")
        page.clock.fast_forward(61_000)
        expect(badge).to_have_text("State unknown")
        expect(page.locator(".composer")).to_contain_text("The daemon did not answer")
    finally:
        daemon.resume()
    expect(page.get_by_text("Reconnecting")).to_be_hidden()
    expect(page.locator(".composer")).not_to_contain_text("did not answer")
    (site.work / "go").touch()
    say(page, "count 2")
    expect(answers(page).last).to_contain_text("1 2")
    expect(badge).to_have_text("Finished")


def test_a_slow_upload_shows_how_far_it_is_and_can_be_called_off(site, page):
    session = site.start().session()
    visit(page, site, session)
    expect(box(page)).to_be_visible()
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 20_000}
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")
    network.send("Network.emulateNetworkConditions", slow)
    attach(page, "large.txt", content=bytes(2_000_000))
    eventually(lambda: 0 < page.get_by_label("Uploading large").evaluate("bar => bar.value") < 1)
    box(page).fill("see the file")
    press(page, "Send")
    with page.expect_event("requestfailed", lambda request: "/uploads" in request.url):
        press(page, "Remove large.txt")
    expect(page.locator(".composer > p.error")).to_contain_text("one of its files was removed")
    assert box(page).input_value() == "see the file" and not session.turns()
