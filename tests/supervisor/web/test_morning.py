"""The report, the board, the list of requests, and what a dialog or a form may change."""

import json

import pytest
from playwright.sync_api import expect

from tests.supervisor.web.inspecting import (
    HOSTILE,
    OWN_ELEMENTS_ONLY,
    assert_accessible,
    assert_fits,
)
from tests.supervisor.web.using import ASK, PHONE, press, visit
from tests.support.site import eventually

pytestmark = pytest.mark.slow

NARROW = PHONE | {"viewport": {"width": 320, "height": 640}}


def stage(page, name):
    return page.get_by_role("group", name=name, exact=True)


def menu(page, item):
    page.get_by_role("button", name="Actions for").click()
    page.get_by_role("menuitem", name=item).click()


def test_a_pasted_list_lands_in_order_and_the_report_leads_on(site, git, address, new_page):
    project = {"cwd": "work", "check": "! ls red", "provider": "quick"}
    site.configure(projects={"app": project}).start()
    visit(page := new_page(**NARROW), site, place="#/board")
    page.get_by_text("Add tasks").click()
    page.get_by_label("Tasks", exact=True).fill(
        "# Today\n- [ ] sh echo 1 >one\r\n\r\n2. Copy it\n   sh cp one two\n"
        "- [x] Done\n  - this too\n---\n* die 3"
    )
    page.get_by_text("See and change the order").click()
    press(page, "Earlier: die 3")
    expect(page.locator(".order li").nth(1)).to_contain_text("2. die 3")
    press(page, "Later: die 3")
    expect(page.locator(".order li span")).to_have_text(
        ["1. sh echo 1 >one", "2. Copy it", "3. die 3"]
    )
    page.get_by_label("Project").select_option("app")
    page.get_by_label("Requests for approval").select_option("deny")
    page.get_by_label("Each begins").check(), page.get_by_label("Land each").check()
    press(page, "Start 3 tasks")
    expect(stage(page, "Landed").locator("li")).to_have_count(2)
    expect(stage(page, "Failed")).to_contain_text("die 3")
    made = [site.get(f"/sessions/{each['id']}") for each in site.get("/sessions")["sessions"]]
    assert [each["settings"]["approvals"] for each in made] == ["deny"] * 3
    assert git("show", "main:two") == "1\n"
    assert_fits(page), assert_accessible(page)

    site.session(worktree=True).ask(f"{HOSTILE}\nsh touch three")
    page.goto(address)
    expect(page.locator(".report > header")).to_contain_text("1 failed, 1 ready, 2 landed")
    expect(stage(page, "Ready")).to_contain_text("<script>")
    expect(page.locator(OWN_ELEMENTS_ONLY)).to_have_count(0)
    page.evaluate("document.documentElement.style.fontSize = '24px'")
    assert_fits(page), assert_accessible(page)
    stage(page, "Ready").get_by_role("link", name="Review:").click()
    expect(page.get_by_role("button", name="Land…")).to_be_visible()


def test_a_board_of_a_thousand_tasks_draws_only_a_part_at_first(site, page):
    site.start().session().ask("One")
    report = site.get("/report")
    stages = ("failed", "ready", "working", "landed")
    (task,) = report["tasks"]
    report["tasks"] = [
        task | {"session": f"s{n}", "project": f"p{n % 10}", "stage": stages[n // 250]}
        for n in range(1000)
    ]
    visit(page, site, place="#/usage")
    page.route("**/v1/report?*", lambda route: route.fulfill(json=report))
    page.get_by_role("link", name="Board").click()
    expect(page.locator(".places details")).to_have_count(10)
    expect(page.locator(".task")).to_have_count(160)
    page.get_by_role("heading", name="p9").click()
    expect(page.locator(".task")).to_have_count(200)


def test_requests_are_decided_one_after_another_or_kept_as_a_rule(site, phone):
    first, second = site.start().session(), site.session()
    first.send('use Bash {"command": "pytest -x"}'), first.approval(), second.send(ASK)
    visit(phone, site)
    phone.get_by_role("link", name="2 waiting").click()
    expect(cards := phone.locator(".approval")).to_have_count(2)
    assert_fits(phone), assert_accessible(phone)
    press(phone, "Keep allowing “pytest *”")
    expect(cards).to_have_count(1)
    press(phone, "Deny")
    expect(phone.get_by_text("No request waits")).to_be_visible()
    assert first.get()["settings"]["allow_commands"] == ["pytest *"]
    visit(phone, site, first), phone.locator("button.settings").click()
    phone.get_by_label("Remove what this session has added").check(), press(phone, "Apply")
    first.until(lambda found: not found["settings"]["allow_commands"])
    assert "deny" in eventually(lambda: second.turns("assistant"))[0]["text"]


def test_a_browser_can_sign_another_out_and_then_itself(site, page, phone):
    session = site.start().session()
    session.ask("A secret")
    visit(phone, site, session), visit(page, site)
    expect(phone.get_by_text("You said: A secret")).to_be_visible()
    press(page, "Sign out…")
    expect(listed := page.get_by_label("Signed in", exact=True).locator("li")).to_have_count(2)
    assert_accessible(page)
    press(page, "Sign out")
    expect(listed).to_have_count(1)
    expect(phone.get_by_text("You are not signed in")).to_be_visible()
    site.crash_and_start(), phone.reload()
    expect(phone.get_by_text("You are not signed in")).to_be_visible()
    press(page, "Sign out here")
    expect(page.get_by_text("You are not signed in")).to_be_visible()
    assert json.loads((site.state / "sign-ins.json").read_text())["browsers"] == []


@pytest.mark.usefixtures("git")
def test_a_dialog_says_what_it_costs_and_is_refused_if_that_has_changed(site, page):
    session = site.start().session(worktree=True)
    (
        session.ask("sh touch a"),
        session.ask("sh rm file"),
        visit(page, site, place=f"#/s/{session.id}/changes"),
    )
    expect(page.locator("main")).to_contain_text("2 files")
    page.get_by_role("link", name="Conversation").click(), session.ask("sh touch b")
    menu(page, "Land")
    expect(dialog := page.get_by_role("dialog")).to_contain_text("not the files that you last saw")
    expect(dialog).to_contain_text("filedeleted")
    press(page, "Cancel"), menu(page, "Undo")
    dialog.get_by_role("combobox").select_option("0")
    expect(dialog).to_contain_text("turns 1 to 3 all go")
    press(page, "Cancel"), menu(page, "Archive")
    expect(dialog).to_contain_text("changes to 3 files have not landed")
    job = {"cron": "0 2 * * *", "session": session.id, "text": "Go on"}
    assert site.http.put("/schedules/nightly", json=job).is_success
    press(page, "Archive")
    expect(dialog).to_contain_text("the schedule nightly")
    assert not session.get()["archived"]
    press(page, "Archive")
    session.until(lambda found: found["archived"])


def test_a_form_changes_only_what_was_touched_and_closes_with_its_page(site, page):
    site.configure(projects={"app": {"cwd": "work", "provider": "acp"}})
    session = (
        site.scripted_acp().start().session(settings={"model": "large", "permission_mode": "plan"})
    )
    session.post("agent", name="acp"), visit(page, site)
    page.get_by_role("combobox", name="Project", exact=True).select_option("app")
    expect(page.get_by_role("combobox", name="Agent", exact=True)).to_contain_text("Default (acp)")
    page.locator(".row").click()
    settings, dialog = page.locator(".session-heading .settings"), page.get_by_role("dialog")
    settings.click()
    dialog.get_by_role("combobox", name="Agent").select_option("quick")
    dialog.get_by_role("combobox", name="Model").select_option(label="Another…")
    press(page, "Apply")
    expect(settings).to_have_text("quick · large · plan mode")
    settings.click(), page.go_back()
    expect(dialog).to_have_count(0)

    chosen = {"approvals": "deny", "env": {"KEY": "value"}, "deny_commands": ["rm *"]}
    job = {"cron": "0 2 * * *", "tz": "Asia/Tokyo", "cwd": str(site.work), "text": "Old"}
    job |= {"settings": chosen, "until": {"command": "true", "rounds": 2}}
    assert site.http.put("/schedules/nightly", json=job).is_success
    before = site.post("/schedules/nightly/pause")
    page.get_by_role("link", name="Schedules").click(), press(page, "Edit…")
    dialog.get_by_label("Message").fill("New"), dialog.get_by_label("Check command").fill("make")
    assert_accessible(page)
    press(page, "Save")
    expect(dialog).to_have_count(0)
    assert site.get("/schedules/nightly") == before | {
        "text": "New",
        "until": before["until"] | {"command": "make"},
    }
    assert '"KEY": "value"' in (site.state / "schedules/nightly.json").read_text()

    before = site.get("/schedules/nightly")
    press(page, "Edit…"), dialog.get_by_text("More", exact=True).click()
    dialog.get_by_label("Minutes for a run").fill("90"), dialog.get_by_label("Rounds").fill("3")
    dialog.get_by_label("Deny commands").fill("rm *\n\n git push * ")
    dialog.get_by_label("Recover").select_option("all"), dialog.get_by_label("Schema").fill("{")
    press(page, "Save")
    expect(dialog).to_contain_text("The schema is not JSON")
    dialog.get_by_label("Schema").fill('{"type": "object"}'), press(page, "Save")
    expect(dialog).to_have_count(0)
    assert site.get("/schedules/nightly") == before | {
        "timeout": 5400,
        "schema": {"type": "object"},
        "until": before["until"] | {"rounds": 3},
        "settings": before["settings"]
        | {"deny_commands": ["rm *", "git push *"], "recover": "all"},
    }


def test_text_that_is_pasted_with_a_picture_stays_and_found_words_are_marked(site, page):
    session = site.start().session()
    session.ask("Łódź ışık đường Straße مَدْرَسَة שָׁלוֹם")  # noqa: RUF001
    words = "lodz IŞIK duong strasse مدرسة שלום"
    assert [len(hit["marks"]) for hit in site.get("/search", q=words)["hits"]] == [6, 6]
    visit(page, site, place=f"#/?q={words}")
    page.locator(".hit").first.click()
    expect(page.locator(".turn:has(mark)").first.locator("mark")).to_have_count(6)
    is_left_to_the_field = page.get_by_label("Message", exact=True).evaluate("""field => {
        const clipboardData = new DataTransfer();
        clipboardData.setData("text/plain", "Look");
        clipboardData.items.add(new File(["x"], "shot.png"));
        const options = { clipboardData, bubbles: true, cancelable: true };
        return field.dispatchEvent(new ClipboardEvent("paste", options));
    }""")
    assert is_left_to_the_field
    expect(page.locator(".composer .pending")).to_have_count(1)
