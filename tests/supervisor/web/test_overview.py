"""The overview answers "what needs me?", and its form starts a session."""

import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.supervisor.web.inspecting import assert_accessible, assert_fits
from tests.supervisor.web.using import answers, press, set_hidden, visit
from tests.support.site import Session, eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def repository(site):
    def git(*arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
        subprocess.run(["git", *identity, *arguments], cwd=path, env=site.env, check=True)

    (path := site.home / "shop").mkdir()
    git("init", "-q", "-b", "main")
    git("commit", "-q", "--allow-empty", "-m", "Begin")
    git("branch", "release")
    return path


def titles(page, group=None):
    return (page.get_by_role("region", name=group) if group else page).locator(".row .title")


def row(page, title):
    return page.locator(".session-row", has_text=title)


def choose(page, title, action):
    row(page, title).get_by_role("button", name="Actions").click()
    page.get_by_role("menuitem", name=action).click()


def done(site, title, reply="count 1", **body):
    session = site.session(**body)
    site.http.patch(session.path, json={"title": title}).raise_for_status()
    session.ask(reply)
    return session


def test_what_needs_a_person_comes_first_on_every_device(site, page, phone, repository):
    site.configure(pool={"max_agents": 2}).start()
    crashed = done(site, "Crashed", "die 3")
    edited = done(site, "Edited", "sh seq 3 > a.txt", cwd=str(repository), worktree=True)
    running, waiting, queued = site.session(), site.session(), site.session()
    running.send(f"gate {site.work}/go")
    waiting.send('use Bash {"command": "make"}')
    waiting.approval(), running.until_text("before")
    queued.send("Next in line")
    visit(page, site), visit(phone, site)
    order = [re.compile("^use Bash"), "Crashed", "Edited", re.compile("^gate"), "Next in line"]
    expect(titles(page)).to_have_text(order)
    badges = ["Needs you", "Interrupted", "Ready", "Running", "Queued #1"]
    expect(page.locator(".row .badge")).to_have_text(badges)
    expect(row(phone, "Edited")).to_contain_text(re.compile("~/shopquick.*\\+3"))
    assert_accessible(page), assert_fits(phone)

    row(phone, "Edited").tap()
    expect(titles(page, "Earlier")).to_have_text(["Edited"])
    set_hidden(phone, True)
    site.http.delete(queued.path), (site.work / "go").touch()
    later = edited.ask("count 2")
    expect(titles(page, "New since")).to_contain_text(["Crashed", "Edited"])
    assert edited.get()["unseen"] == later["id"]
    set_hidden(phone, False)
    expect(titles(page, "Earlier")).to_have_text(["Edited"])
    expect(titles(page, "New since")).to_have_count(2)
    press(page, "Mark all as seen")
    expect(titles(page, "Earlier")).to_have_count(3)
    assert not crashed.get()["unseen"]


def test_a_real_repair_stands_out_from_adoptions(site, page):
    torn, _ = done(site.start(), "Torn"), done(site, "Whole")
    site.kill()
    with (torn.directory / "conversation.jsonl").open("a") as file:
        file.write('{"torn')
    visit(page, site.start())
    expect(page.locator(".repairs")).to_contain_text("Adopted 2 agents")
    expect(page.locator(".repairs li")).to_have_text([re.compile("^Torn: ")])
    press(page, "1 repair")
    expect(page.locator(".repairs li")).to_be_in_viewport()

    eventually((site.state / "repairs.json").exists)
    site.crash_and_start(), page.reload()
    assert not [each for each in site.get("/status")["repairs"] if not each.get("routine")]
    assert "earlier:  1 repair that nobody has seen" in site.cli("status").stdout
    expect(page.locator(".repairs li")).to_have_text([re.compile("^Torn: ")])
    press(page, "Mark as seen")
    expect(page.locator(".repairs li")).to_have_count(0)
    site.crash_and_start()
    assert not site.get("/status")["unseen_repairs"]


def test_no_row_moves_under_the_pointer_or_the_keyboard(site, page):
    first, second = done(site.start(), "First"), done(site, "Second")
    visit(page, site)
    expect(titles(page)).to_have_text(["Second", "First"])
    row(page, "Second").hover()
    place = row(page, "First").bounding_box()
    with page.expect_request(re.compile(f"ids={first.id}&")):  # Only it is read again.
        first.ask("die 3")
    expect(row(page, "First").locator(".badge")).to_have_text("Interrupted")
    expect(page.get_by_text("The list has changed")).to_be_visible()
    assert row(page, "First").bounding_box() == place
    page.mouse.move(0, 0)
    expect(titles(page)).to_have_text(["First", "Second"])

    page.get_by_role("button", name="Mark all as seen").focus()
    page.keyboard.press("Tab")
    second.send('use Bash {"command": "make"}')
    expect(row(page, "Second").locator(".badge")).to_have_text("Needs you")
    expect(titles(page)).to_have_text(["First", "Second"])
    expect(row(page, "First").get_by_role("link")).to_be_focused()
    page.get_by_text("The list has changed").press("Enter")
    expect(titles(page)).to_have_text(["Second", "First"])


def test_filters_and_search_reach_every_session_and_outlast_back(site, page, repository):
    site.configure(projects={"shop": {"cwd": str(repository)}}).start()
    done(site, "Mend the basket", "sh echo walrus", cwd=None, project="shop")
    done(site, "Broken", "die 3")
    model = done(site, "Routine")
    site.shut_down()
    (site.state / "unseen.json").unlink()
    for number in range(70):
        copy = model.directory.with_name(f"copy{number}")
        shutil.copytree(model.directory, copy, copy_function=shutil.copy)
    visit(page, site.start())
    expect(titles(page)).to_have_count(50)
    page.get_by_label("Filter by outcome").select_option("failed")
    expect(titles(page)).to_have_text(["Broken"])
    page.get_by_label("Filter by project").select_option("shop")
    page.reload()
    expect(page.get_by_text("No session fits these filters")).to_be_visible()
    page.get_by_label("Filter by outcome").select_option("finished")
    expect(titles(page)).to_have_text(["Mend the basket"])
    page.get_by_label("Filter by agent").select_option("codex")
    expect(titles(page)).to_have_count(0)
    press(page, "Clear")
    page.get_by_role("button", name="Show more").dblclick(delay=150)
    expect(titles(page)).to_have_count(73)
    assert page.url.endswith("#/")

    search, hits = page.get_by_role("searchbox"), page.locator(".hit")
    search.fill("SHOP bask")
    expect(titles(page)).to_have_text(["Mend the basket"])
    site.cli("search", "walrus")  # It waits for the index.
    search.fill("walrus")
    expect(hits.locator(".title")).to_have_text(["Mend the basket"] * 2)
    hits.first.click()
    expect(answers(page)).to_be_visible()
    page.go_back()
    expect(search).to_have_value("walrus")
    expect(hits).to_have_count(2)

    page.route("**/v1/search*", lambda route: route.abort(), times=1)
    search.fill("count")
    expect(page.get_by_role("alert")).to_contain_text("The search failed")
    expect(page.get_by_text("Nothing found")).to_have_count(0)
    press(page, "Try again")
    expect(hits).to_have_count(20)
    page.get_by_role("button", name="Show more").dblclick()
    expect(hits).to_have_count(40)
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    assert len(set(hits.evaluate_all("all => all.map((hit) => hit.href)"))) == 40


def test_rename_archive_and_a_deliberate_delete(site, page, repository):
    session = done(site.start(), "Draft", "sh echo a > a.txt", cwd=str(repository), worktree=True)
    visit(page, site)
    row(page, "Draft").get_by_role("button", name="Actions").press("Enter")
    assert_accessible(page)
    page.keyboard.press("Enter")
    page.keyboard.type("<b>Kept</b>\n")
    expect(titles(page)).to_have_text(["<b>Kept</b>"])
    expect(row(page, "Kept").get_by_role("button", name="Actions")).to_be_focused()

    choose(page, "Kept", "Archive")
    press(page, "Archive")
    expect(titles(page)).to_have_count(0)
    page.get_by_label("Filter by outcome").select_option("archived")
    choose(page, "Kept", "Unarchive")
    expect(titles(page)).to_have_count(0)
    press(page, "Clear")

    choose(page, "Kept", "Delete")
    press(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("Kept</b>” has .* land its work"))
    press(page, "Discard and delete")
    expect(page.get_by_role("checkbox", name="Discard")).to_be_focused()
    assert session.directory.exists()
    page.get_by_role("checkbox", name="Discard").check()
    press(page, "Discard and delete")
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    assert not session.directory.exists()


def test_the_form_keeps_everything_and_starts_one_whole_session(site, page, slow_link, repository):
    earlier = done(site.start(), "Earlier", cwd=str(repository))
    slow_link.delay = 0
    visit(page, site, earlier, via=slow_link.address)
    page.get_by_role("link", name="longwatch").click()
    expect(page.get_by_text("If it is empty, the agent works in")).to_be_visible()
    text, opener = (
        page.get_by_label("First message"),
        page.get_by_role("button", name="New session"),
    )
    for _ in range(7):  # There are five pages and the bell before it.
        if not opener.evaluate("element => element === document.activeElement"):
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(text).to_be_focused()
    press(page, "Start")
    expect(page.get_by_role("alert")).to_have_text("Say what the agent should do.")

    text.fill("chosen")
    press(page, "~/shop")
    page.get_by_label("Work in a new worktree").check()
    page.get_by_label("Base").fill("nowhere")
    page.get_by_role("combobox", name="Mode", exact=True).select_option("plan")
    page.get_by_label("Check command").fill("true")
    notes = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"remember"}
    page.locator("[type=file]").set_input_files(notes)
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("nowhere")
    page.get_by_label("Base").fill("release")
    page.reload()
    expect(text).to_have_value("chosen")
    expect(page.get_by_role("combobox", name="Mode", exact=True)).to_have_value("plan")

    with slow_link.stalled():
        press(page, "Start")
        expect(page.get_by_role("button", name="Start")).to_have_attribute("aria-busy", "true")
        page.go_back()
    slow_link.delay = 0.05
    page.reload()
    made = eventually(lambda: site.get("/sessions", q="chosen")["sessions"])[0]
    assert (made["base"], made["repository"]) == ("release", str(repository))
    session = Session(site, made["id"])
    eventually(lambda: session.turns()[-1:] and session.turns()[-1].get("check"))
    [message] = session.turns("user")
    [file] = message["attachments"]
    assert site.http.get(file["url"].removeprefix("/v1")).content == b"remember"
    assert session.get()["settings"]["permission_mode"] == "plan"
    page.get_by_role("link", name="longwatch").click()
    expect(text).to_have_value("")
    expect(page.locator(".pending")).to_have_count(0)
    assert site.get("/status")["counts"]["sessions"] == 2
