"""The page stays where the reader is, and a link leads to its very place."""

import re

import pytest
from playwright.sync_api import expect

from longwatch.store.records import During
from tests.supervisor.web.inspecting import assert_accessible
from tests.supervisor.web.using import answers, press, say, visit
from tests.support.long_history import exchange, exchanges, start_with
from tests.support.site import eventually

pytestmark = pytest.mark.slow

NEXT_FRAMES = "() => new Promise(go => requestAnimationFrame(() => requestAnimationFrame(go)))"
# It works on plain text too, where a word has no element of its own.
RANGE_OF = """word => {
    const walker = document.createTreeWalker(document.querySelector(".turns"), 4);
    while (!walker.nextNode().data.includes(word));
    const [node, range] = [walker.currentNode, new Range()];
    range.setStart(node, node.data.indexOf(word));
    range.setEnd(node, node.data.indexOf(word) + word.length);
    return range;
}"""


def height_of(page, word):
    page.evaluate(NEXT_FRAMES)
    return page.evaluate(f"word => ({RANGE_OF})(word).getBoundingClientRect().top", word)


def read_at(page, word):
    """Scrolls so that the word is in the top line, and returns its height on the screen."""
    transcript = page.locator(".transcript")
    distance = height_of(page, word) - transcript.bounding_box()["y"]
    transcript.evaluate("(element, by) => element.scrollTop += by", distance)
    return height_of(page, word)


def hold_back(page, pattern):
    """It returns a function that lets these requests through."""
    held, is_open = [], []
    page.route(pattern, lambda route: route.continue_() if is_open else held.append(route))
    return lambda: [is_open.append(True), *(route.continue_() for route in held)]


def numbers_shown(page):
    return [
        int(n)
        for n in re.findall(r"Turn (\d+)", " ".join(page.locator(".number").all_text_contents()))
    ]


def test_the_readers_place_is_kept_whatever_changes(site, page):
    long = "\n\n".join(f"## Part\n\nSome **bold** words in paragraph{n}x." for n in range(60))
    session = start_with(site, [*exchanges(1, 39), *exchange(40, long)])
    render = hold_back(page, "**/render")
    visit(page, site, session)
    expect(page.get_by_text("Turn 40", exact=True)).to_be_in_viewport()
    assert page.locator(".transcript").evaluate("e => getComputedStyle(e).overflowAnchor") == "none"

    def stays(word, height):
        assert abs(height_of(page, word) - height) < 2

    height = read_at(page, "paragraph30x")
    render()  # Markdown arrives, above the reader and in the very text that is being read.
    expect(page.locator(".prose.plain")).to_have_count(0)
    stays("paragraph30x", height)

    page.locator(".tool").first.evaluate("step => step.open = true")  # Something above grows.
    expect(page.locator(".step-body pre").first).to_be_attached()
    stays("paragraph30x", height)

    load_older = hold_back(page, "**/turns?*")
    height = read_at(page, "question31.")
    load_older()
    expect(page.get_by_text("answer21.")).to_be_attached()
    expect(page.locator(".prose.plain")).to_have_count(0)
    stays("question31.", height)

    press(page, "Jump to the latest")
    expect(page.get_by_text("Turn 40", exact=True)).to_be_in_viewport()
    expect(page.get_by_role("button", name="Jump to the latest")).to_be_hidden()
    say(page, f"gate {site.work}/go")
    expect(page.locator(".live")).to_be_in_viewport()
    # When the row of the sent message goes, the page gets shorter by more than the next scroll.
    expect(page.locator(".live .prose:not(.plain)")).to_have_text("before")
    expect(page.locator(".queued")).to_have_count(0)
    page.evaluate(NEXT_FRAMES)
    page.locator(".transcript").evaluate("element => element.scrollTop -= 30")
    height = height_of(page, "paragraph59x")
    (site.work / "go").touch()  # The answer ends.
    expect(page.get_by_text("Turn 41", exact=True)).to_be_attached()
    stays("paragraph59x", height)


def test_a_selection_outlasts_markdown_streaming_and_the_end_of_the_answer(site, page):
    session = site.start().session()
    session.ask("**Look** at [this](https://example.org/a) and `that` word")
    render = hold_back(page, "**/render")
    visit(page, site, session)

    def select(word):
        page.evaluate("getSelection().removeAllRanges()")
        page.evaluate(f"word => getSelection().addRange(({RANGE_OF})(word))", word)

    expect(answers(page)).to_have_count(1)
    select("You said: **Look")
    render()
    expect(page.locator(".prose strong")).to_be_visible()
    assert page.evaluate("getSelection().toString()") == "You said: Look"

    session.send("count 200 10")
    expect(page.locator(".live")).to_contain_text("4 5 6 7")
    select("4 5 6")
    expect(answers(page).nth(1)).to_contain_text("199 200")
    assert page.evaluate("getSelection().toString()") == "4 5 6"


def test_a_late_rendering_takes_no_streamed_text_away(site, page):
    session, held = site.start().session(), []
    visit(page, site, session)
    page.route("**/v1/render", lambda route: held.append(route))
    session.send("gate go")
    expect(page.locator(".live")).to_contain_text("before")
    eventually(lambda: page.evaluate(NEXT_FRAMES) or held)
    (site.work / "go").touch()
    expect(answers(page)).to_contain_text("before after")
    held[0].continue_()
    expect(answers(page).locator(".prose p")).to_have_text("before after")


def test_a_link_lands_on_its_word_or_turn_and_one_reads_on_to_reply(site, phone):
    page, deep = phone, "\n\n".join(["Nothing **here**."] * 80 + ["At the Café, at last.", "End."])
    command = "true\n" * 60 + "grep needle haystack"
    turns = [*exchanges(1, 19), *exchange(20, deep), *exchange(21, command=command)]
    steering = exchange(0)[0]
    steering.text, steering.during = "Steer away.", During(events=1, chars=0)
    turns[-1:] = [steering, turns[-1]]
    session = start_with(site, [*turns, *exchanges(22, 50)])

    def open_hit(words):
        [hit] = site.get("/search", q=words)["hits"]
        page.evaluate("to => location.hash = to", f"#/s/long?at={hit['cursor']}&q={words}")
        expect(page.locator(".found")).to_be_visible()
        expect(page.locator(".prose.plain")).to_have_count(0)

    site.cli("search", "needle")  # It waits for the index.
    visit(page, site, place="#/s/long?turn=a7")
    expect(page.locator(".found")).to_contain_text("answer7.")
    expect(page.get_by_text("Finding 7", exact=True)).to_be_in_viewport()

    open_hit("cafe")
    expect(page.locator("mark")).to_have_text("Café")
    expect(page.locator("mark")).to_be_in_viewport(ratio=1)
    open_hit("needle")
    expect(page.locator(".step-body mark")).to_have_text("needle")
    expect(page.locator("mark")).to_be_in_viewport(ratio=1)
    expect(page.locator(".found .tool + .user")).to_contain_text("Steer away.")
    assert_accessible(page)

    session.ask("count 2")  # It comes while the reader is far back.
    for end, number in (("0", 1), ("element.scrollHeight", 51)):
        while number not in (shown := numbers_shown(page)):
            page.locator(".transcript").evaluate(f"element => element.scrollTop = {end}")
            expect(answers(page)).not_to_have_count(len(shown))
    assert numbers_shown(page) == list(range(1, 52))

    open_hit("cafe")
    say(page, "count 3", "Send")
    expect(page.get_by_text("Turn 52", exact=True)).to_be_in_viewport()
    assert numbers_shown(page)[-4:] == [49, 50, 51, 52] and page.url.endswith("#/s/long")

    page.evaluate("location.hash = '#/s/long?turn=unknown'")
    expect(page.get_by_text("That turn was not found")).to_be_visible()
    expect(page.get_by_text("Turn 52", exact=True)).to_be_in_viewport()
