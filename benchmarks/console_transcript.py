"""Whether a long conversation keeps the browser's main thread free."""

from benchmarks.browser import longest_task, signed_in_page
from benchmarks.rig import new_site
from tests.support.long_history import exchanges, start_with

TURNS = 1000  # Each is a question, a step, and an answer with a list and highlighted code.
SCROLL_TO_START = """async () => {
    const transcript = document.querySelector(".transcript");
    while (transcript.scrollTop > 0 || document.querySelector(".edge:not(:empty), .prose.plain")) {
        transcript.scrollTop -= transcript.clientHeight;
        await new Promise(requestAnimationFrame);
    }
}"""


def thousand_turns():
    """It is scrolled from end to start. With all turns on the page, an answer then streams."""
    with new_site() as site:
        session = start_with(site, exchanges(1, TURNS))
        with signed_in_page(site) as page:

            def until_answers(count):
                shown = "document.querySelectorAll('.number').length"
                page.wait_for_function(f"() => {shown} >= {count}", polling=200)

            with longest_task(page, f"{TURNS:,} turns, scrolled from end to start"):
                page.evaluate(f"location.hash = '#/s/{session.id}'")
                until_answers(1)
                page.evaluate(SCROLL_TO_START)
                until_answers(TURNS)
            with longest_task(page, f"{TURNS:,} turns, while an answer streams"):
                page.evaluate("document.querySelector('.jump').click()")
                session.send("count 2000 5")
                until_answers(TURNS + 1)
