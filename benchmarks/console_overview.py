"""Whether a long list of sessions keeps the browser's main thread free."""

from benchmarks.browser import longest_task, signed_in_page
from benchmarks.rig import new_site, write_history
from tests.support.site import Session

SESSIONS = 1000


def thousand_sessions():
    """All are shown. Then the last one gets an answer, is seen, and a search narrows the list."""
    with new_site() as site:
        write_history(site, SESSIONS, 2)
        with signed_in_page(site.start()) as page, longest_task(page, f"{SESSIONS:,} sessions"):

            def until_rows(count):
                page.wait_for_function(
                    f"() => document.querySelectorAll('.row').length === {count}"
                )

            page.reload()
            for shown in range(50, SESSIONS, 200):
                until_rows(shown)
                page.wait_for_function("() => !document.querySelector('[aria-busy=true]')")
                page.evaluate("document.querySelector('.sessions > .more').click()")
            until_rows(SESSIONS)
            Session(site, "old0").send("flood 1")
            page.wait_for_function("() => document.querySelector('.row .new')")
            page.evaluate("document.querySelector('.group header button').click()")
            page.wait_for_function("() => !document.querySelector('.row .new')")
            page.locator("[type=search]").fill("test_1998.py")
            until_rows(1)


def board_of_a_thousand():
    with new_site() as site:
        write_history(site, SESSIONS, 2)
        what = f"a board of {SESSIONS:,} tasks"
        with signed_in_page(site.start()) as page:
            page.goto(page.url.partition("#")[0] + "#/schedules")
            with longest_task(page, what):
                page.evaluate("location.hash = '#/board?since=2000-01-01'")
                page.wait_for_function("() => document.querySelector('.task')")
                while page.evaluate("document.querySelectorAll('.task').length") < SESSIONS:
                    page.evaluate("document.querySelector('.group > button:not([hidden])').click()")
