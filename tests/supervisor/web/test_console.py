"""The console in a real browser."""

import base64
import json
import re

import psutil
import pytest
from playwright.sync_api import expect

from longwatch.parsers import Done, TextDelta
from longwatch.store import Layout, Store
from tests.supervisor.web.inspecting import HOSTILE, OWN_ELEMENTS_ONLY
from tests.supervisor.web.keyboard import use
from tests.supervisor.web.using import answers, press, say, set_hidden, visit
from tests.support.needs import chiefly
from tests.support.site import Session, counted, trace

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@pytest.mark.slow
def test_without_a_link_the_page_says_what_to_do(site, page, address):
    site.start()
    page.goto(address)
    expect(page.locator("main")).to_contain_text("Run longwatch web for a new link")
    visit(page, site)
    expect(page.locator("main")).to_contain_text("No sessions yet")
    assert page.evaluate("document.cookie") == ""
    page.goto(f"{address}/#/s/nobody")
    expect(page.locator("main")).to_contain_text("there is no session nobody")


@chiefly("claude")
def test_a_new_session_streams_through_a_refresh_a_restart_and_a_crash(site, page, cli):
    visit(page, site.start())
    page.get_by_label("First message").fill("count 400 20")
    page.get_by_role("combobox", name="Agent", exact=True).select_option(cli)
    page.get_by_label("Directory").fill(str(site.root / "nowhere"))
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("nowhere")
    page.get_by_label("Directory").fill(str(site.work))
    press(page, "Start")
    expect(page.locator(".live")).to_contain_text("1 2 3")
    # The answer must not end before the crash, however slow the machine. Adoption lets it go on.
    psutil.Process(site.get("/sessions")["sessions"][0]["pid"]).suspend()
    page.reload()
    expect(page.locator(".live")).to_contain_text("1 2 3")
    site.kill()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    expect(page.locator(".live")).to_be_visible()
    site.start().cli("restart")
    expect(answers(page).locator(".prose")).to_have_text(counted(400))
    expect(page.get_by_text("Reconnecting")).to_be_hidden()
    expect(page.locator(".turn")).to_have_count(2)


@pytest.mark.slow
def test_a_message_sent_while_the_daemon_is_away_arrives_once(site, page):
    session = site.start().session()
    visit(page, site, session)
    page.get_by_label("Message", exact=True).fill("count 3")
    page.reload()  # the draft stays
    expect(page.get_by_label("Message", exact=True)).to_have_value("count 3")
    site.kill()
    press(page, "Send")
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    site.start()
    expect(answers(page)).to_contain_text("1 2 3")
    assert site.prompts_run(session) == ["count 3"]


@pytest.mark.slow
def test_a_hidden_tab_gives_up_its_stream_and_catches_up_when_shown(site, page):
    session = site.start().session()
    visit(page, site, session)
    say(page, f"gate {site.work}/go")
    expect(page.locator(".live")).to_have_text("before")
    with page.expect_event("requestfailed", lambda request: "/events" in request.url):
        set_hidden(page, True)
    (site.work / "go").touch()
    session.ask("count 2")
    set_hidden(page, False)
    expect(answers(page).locator(".prose")).to_have_text(["before after", "1 2"])


@pytest.mark.slow
@chiefly("codex")
def test_an_approval_comes_first_and_is_decided_by_keyboard(site, page, cli):
    session = site.start().session(cli)
    message, _ = session.send("run touch made.txt"), session.approval()
    site.session().ask("more recent")
    visit(page, site)
    expect(page).to_have_title("(1) longwatch")
    expect(page.locator(".row").first).to_contain_text("Needs you")
    page.locator(".row").first.press("Enter")
    expect(page.locator(".approval")).to_contain_text("touch made.txt")
    use(page, "Allow")
    expect(answers(page)).to_contain_text("Allowed by web")
    expect(page.locator(".approval")).to_have_count(0)
    expect(page.locator(".tool .timing")).to_have_text(re.compile(r"\d (ms|s)"))
    expect(page).to_have_title("run touch made.txt · longwatch")
    assert session.status(message) == "answered" and (site.work / "made.txt").exists()


@pytest.mark.slow
def test_questions_diffs_thinking_and_code_are_drawn(site, page):
    session = site.start().session("claude")
    visit(page, site, session)
    say(page, "ask")
    choice = session.approval()["questions"][0]["options"][1]
    page.get_by_label(choice).check()
    press(page, "Answer")
    expect(answers(page)).to_contain_text(f"Answered “{choice}”")

    say(page, f"tool Write {json.dumps({'file_path': str(site.work / 'a'), 'content': 'new'})}")
    expect(page.locator(".approval .added").last).to_have_text("+new")
    page.get_by_label("Reason").fill("not now")
    press(page, "Deny")
    expect(answers(page).nth(1)).to_contain_text("Denied by web: not now")
    answers(page).nth(1).locator("summary").click()
    expect(answers(page).nth(1).locator(".added")).to_have_text("+new")

    say(page, "think")
    expect(answers(page).nth(2).locator(".thinking + .prose")).to_be_visible()
    say(page, "Look:\n```python\nreturn 1\n```")
    expect(answers(page).nth(3).locator("pre .k")).to_have_text("return")


@pytest.mark.slow
def test_queue_cancel_steer_and_stop_and_the_marks_that_they_leave(site, page):
    session = site.provider("claude", approvals="allow").start().session("claude")
    visit(page, site, session)
    say(page, "run while [ ! -e go ]; do sleep 0.05; done")
    expect(page.locator(".live .tool")).to_be_visible()
    say(page, "never mind", "Queue")
    press(page, "Cancel")
    expect(page.locator(".cancelled")).to_contain_text("never mind")
    say(page, "say steered", "Steer")
    session.until(lambda snapshot: not snapshot["queue"])
    (site.work / "go").touch()
    expect(answers(page).locator(".prose")).to_have_text("steered")

    for number, (end, mark) in enumerate(
        [(lambda: press(page, "Stop"), "Interrupted"), (session.kill_agent, "recovered")], 1
    ):
        say(page, "count 1000 20")
        expect(page.locator(".live")).to_contain_text("1 2 3")
        end()
        expect(answers(page).nth(number).locator(".ending b")).to_contain_text(mark)
    say(page, "fail 400")
    expect(page.locator(".ending.failed")).to_be_visible()
    before = page.locator(".turns").text_content()
    page.reload()
    expect(page.locator(".turns")).to_have_text(before)


@pytest.mark.slow
def test_files_are_picked_dropped_and_pasted(site, page, model_server_log):
    session = site.start().session("claude")
    visit(page, site, session)
    picture = {"name": "dot.png", "mimeType": "image/png", "buffer": PIXEL}
    page.locator("[type=file]").set_input_files(picture)
    page.get_by_label("Message", exact=True).evaluate("""box => {
        const holding = (name) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File(["text"], name));
            return transfer;
        };
        box.dispatchEvent(new DragEvent("drop", { dataTransfer: holding("a.txt"), bubbles: true }));
        box.dispatchEvent(new ClipboardEvent("paste", { clipboardData: holding("b.txt") }));
    }""")
    say(page, "say seen")
    expect(answers(page)).to_contain_text("seen")
    expect(page.locator(".user .file")).to_have_text(["dot.png", "a.txt", "b.txt"])
    expect(page.locator(".user .file img")).to_have_js_property("naturalWidth", 1)
    assert "image/png" in json.dumps(model_server_log())


@pytest.mark.slow
def test_hostile_text_stays_text(site, page, address):
    session = site.start().session("claude")
    visit(page, site, session)
    script = "<script>alert(4)</script>"
    svg = f'<svg xmlns="http://www.w3.org/2000/svg">{script}</svg>'
    files = [
        {"name": "<img src=x onerror=alert(5)>.svg", "mimeType": "image/svg+xml", "buffer": svg},
        {"name": "page.html", "mimeType": "text/html", "buffer": HOSTILE},
    ]
    page.locator("[type=file]").set_input_files(
        [f | {"buffer": f["buffer"].encode()} for f in files]
    )
    say(page, f"say {HOSTILE}")
    expect(answers(page).locator(".prose:not(.plain)")).to_contain_text("<script>alert(1)</script>")
    (site.work / "hostile").write_text(HOSTILE)
    say(page, f"run cat hostile; touch '{HOSTILE[:8]}\u202e'")
    expect(page.locator(".approval")).to_contain_text("<script>\\u202e")
    press(page, "Allow")
    answers(page).nth(1).locator("summary").click()
    expect(page.locator(".step-body")).to_contain_text(HOSTILE)
    assert HOSTILE in trace(session.turns()[-1], "tool_result")[0]["text"]
    expect(page.locator(OWN_ELEMENTS_ONLY)).to_have_count(0)

    for link in page.locator("a.file").all():
        with page.expect_download():  # even when it is opened as a page
            page.evaluate("href => location.assign(href)", link.get_attribute("href"))
    page.get_by_role("link", name="longwatch").click()
    expect(page.locator(".row")).to_contain_text("<script>")
    page.get_by_role("searchbox").fill("onerror")
    expect(page.locator(".hit mark").first).to_have_text("onerror")
    expect(page.locator(OWN_ELEMENTS_ONLY)).to_have_count(0)


@pytest.mark.slow
def test_a_long_session_opens_at_its_end_and_loads_older_turns_on_scroll(site, page):
    session = site.start().session(id="long")
    site.shut_down()
    with Store(Layout(site.state), "long", agent_name="quick", provider="claude/quick") as store:
        store.append_user_turn("user", "cli", "question NUMBER")
        store.apply(TextDelta("answer NUMBER"))
        store.apply(Done())
    header, *pair = (path := session.directory / "conversation.jsonl").read_text().splitlines(True)
    path.write_text(header + "".join(pair[n % 2].replace("NUMBER", str(n)) for n in range(10_000)))

    visit(page, site.start(), Session(site, "long"))
    expect(page.get_by_text("answer 9999")).to_be_in_viewport()
    assert page.locator(".turn").count() <= 40
    while page.locator(".turn").count() < 80:
        count = page.locator(".turn").count()
        page.locator(".transcript").evaluate("element => element.scrollTop = 0")
        expect(page.locator(".turn")).not_to_have_count(count)
    shown = re.findall(
        r"(?:question|answer) (\d+)",
        " ".join(page.locator(".turns :is(.bubble, .prose)").all_text_contents()),
    )
    assert shown == [str(n) for n in range(10_000 - len(shown), 10_000)]

    site.cli("search", "4242")  # it waits for the index
    page.get_by_role("link", name="longwatch").click()
    page.get_by_role("searchbox").fill("4242")
    page.locator(".hit").click()
    expect(page.locator(".found")).to_contain_text("question 4242")
    expect(page.locator(".found")).to_be_in_viewport()


@pytest.mark.slow
def test_nothing_is_wider_than_a_phone(site, page):
    session = site.start().session("claude")
    session.ask(f"Wide:\n```\n{'x' * 300}\n```\n{'y' * 300}")
    session.send(f"run touch {'z' * 200}")
    page.set_viewport_size({"width": 375, "height": 667})
    visit(page, site)
    overflowing = """[...document.querySelectorAll("html, main, .transcript")]
        .filter((element) => element.scrollWidth > element.clientWidth).length"""
    expect(page.locator(".row")).to_be_visible()
    assert page.evaluate(overflowing) == 0
    page.locator(".row").click()
    expect(page.get_by_role("button", name="Deny")).to_be_in_viewport()
    expect(page.locator(".prose pre")).to_be_attached()
    assert page.evaluate(overflowing) == 0
