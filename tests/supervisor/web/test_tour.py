"""Every screen, by keyboard alone, in both browsers. $TOUR_PICTURES names a folder for pictures."""

import json
import os
from pathlib import Path

import pytest

from tests.supervisor.slack.threads import COLOUR, EXTRAS, asking
from tests.supervisor.web.firefox import firefox_page
from tests.supervisor.web.inspecting import assert_fits, assert_fits_with_big_text, serious_faults
from tests.supervisor.web.keyboard import sees, tab_to, unseen_stops, use
from tests.supervisor.web.using import FAR_AWAY, LAPTOP, PHONE, visit
from tests.support.site import eventually

EDIT = {"file_path": "cache.py", "old_string": "ttl = 60", "new_string": "ttl = 300"}
WRITE = "sh seq 1 30 > limits.txt; echo 'def get(key): return store[key]' > cache.py; echo Done."
SIZES = {"laptop": LAPTOP, "phone": PHONE}


def long_run(*values):
    return pytest.param(*values, marks=pytest.mark.torture)


@pytest.fixture
def page(request, site, program, size, scheme):
    device = {**FAR_AWAY, "color_scheme": scheme}
    if program == "chromium":
        yield request.getfixturevalue("new_page")(**SIZES[size], **device)
    else:
        with firefox_page(site, viewport=SIZES[size]["viewport"], **device) as page:
            yield page


def close_dialog(page):
    page.keyboard.press("Escape")
    eventually(lambda: page.evaluate("() => !document.querySelector('dialog[open]')"))
    assert page.evaluate("() => document.activeElement !== document.body"), "the focus was lost"


def go(page, place, text):
    page.evaluate("place => location.hash = place", place)
    sees(page, text, "main")


def screens(site, page, address):
    """It yields the name of each screen once that is shown."""
    page.goto(address)
    sees(page, "You are not signed in")
    yield "signed out"
    visit(page, site)
    sees(page, "No sessions yet")
    yield "first visit"

    work, waiting = site.session(worktree=True), site.session()
    work.ask(f"Speed up the cache\n{WRITE}")
    site.session().ask("Upgrade the database driver\ndie 3")
    waiting.send(f"Keep entries for longer\nuse Edit {json.dumps(EDIT)}")
    sees(page, "Keep entries for longer", "main")
    sees(page, "1 waiting")
    yield "overview"
    for place, text in {"report": "Upgrade the", "board": "Upgrade the", "requests": "ttl"}.items():
        go(page, f"#/{place}", place.capitalize()), sees(page, text, ".sheet")
        yield place
    go(page, "#/", "Waiting for you")
    tab_to(page, "Search")
    page.keyboard.type("cache")
    sees(page, "cache", "mark")
    yield "search"

    go(page, f"#/s/{waiting.id}?request={waiting.approval()['id']}", "ttl = 300")
    yield "approval"
    use(page, "Allow")
    sees(page, '"allow"')
    waiting.send(asking(COLOUR, EXTRAS))
    waiting.send("And then update the docs")
    sees(page, "Dark blue")
    sees(page, "And then update the docs")
    yield "questions"

    go(page, f"#/s/{work.id}", "Done.")
    tab_to(page, "Message")
    page.keyboard.type(f"gate {site.root}/go")
    use(page, "Send")
    sees(page, "before", ".live")
    yield "streaming"
    (site.root / "go").touch()
    sees(page, "before after")
    use(page, "quick")
    sees(page, "Model", "dialog")
    yield "settings"
    close_dialog(page)

    use(page, "Walls")
    sees(page, "listens on no port"), sees(page, "It is not confined")
    yield "walls"
    use(page, "Changes")
    sees(page, "def get(key)", ".diff-lines")
    yield "changes"
    for action in ("Undo", "Fork", "Land"):
        use(page, action)
        sees(page, action, "dialog")
        eventually(lambda: page.evaluate("() => !document.body.innerText.includes('Looking…')"))
        yield action.lower()
        close_dialog(page)

    (other := site.session(worktree=True)).ask("Speed up the cache\nsh seq 9 40 > limits.txt")
    go(page, f"#/compare/{work.id}/{other.id}", "From A to B")
    sees(page, "def get(key)", ".diff-lines")
    yield "compare"

    job = {"cron": "0 2 * * *", "cwd": str(site.work), "text": "Update the dependencies"}
    assert site.http.put("/schedules/nightly-deps", json=job).is_success
    site.post("/schedules/nightly-deps/run")
    go(page, "#/schedules", "nightly-deps")
    yield "schedules"
    go(page, "#/usage", "No project")
    yield "usage"


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.usefixtures("git")
@pytest.mark.parametrize(
    ("program", "size", "scheme"),
    [
        ("chromium", "laptop", "light"),
        ("firefox", "phone", "dark"),
        long_run("chromium", "phone", "light"),
        long_run("chromium", "phone", "dark"),
        long_run("chromium", "laptop", "dark"),
        long_run("firefox", "phone", "light"),
        long_run("firefox", "laptop", "light"),
        long_run("firefox", "laptop", "dark"),
    ],
)
def test_every_screen_fits_passes_axe_and_can_be_walked(site, address, page, program, size, scheme):
    faults = []
    for name in screens(site.start(), page, address):
        if folder := os.environ.get("TOUR_PICTURES"):
            page.screenshot(path=Path(folder, f"{program}-{size}-{scheme}-{name}.png"))
        print("at the screen", name)
        assert_fits(page)
        if program == "chromium" and size == "laptop":
            assert_fits_with_big_text(page)
        faults += [f"{name}: {fault}" for fault in serious_faults(page)]
        faults += [f"{name}: the focus is hidden on {stop}" for stop in unseen_stops(page)]
    assert not faults, "\n".join(faults)
