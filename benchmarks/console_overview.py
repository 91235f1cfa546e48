"""Whether a long list of sessions keeps the browser's main thread free."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

from tests.support.site import Session

from .rig import new_site, report, write_history

SESSIONS = 1000
WATCH_TASKS = """
    window.longest = 0;
    new PerformanceObserver((list) => {
        for (const { duration } of list.getEntries()) longest = Math.max(longest, duration);
    }).observe({ type: "longtask", buffered: true });
"""


@contextlib.contextmanager
def watched_page(site):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            env={"HOME": str(site.home), "PATH": os.defpath},
            args=["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.add_init_script(WATCH_TASKS)
        page.goto(site.post("/web")["url"])
        yield page
        browser.close()


def thousand_sessions():
    """All are shown. Then the last one gets an answer, is seen, and a search narrows the list."""
    with new_site() as site:
        write_history(site, SESSIONS, 2)
        with watched_page(site.start()) as page:

            def until_rows(test):
                page.wait_for_function(f"() => document.querySelectorAll('.row').length {test}")

            for shown in range(50, SESSIONS, 200):
                until_rows(f"=== {shown}")
                page.wait_for_function("() => !document.querySelector('[aria-busy=true]')")
                page.evaluate("document.querySelector('.sessions > .more').click()")
            until_rows(f"=== {SESSIONS}")
            Session(site, "old0").send("flood 1")
            page.wait_for_function("() => document.querySelector('.row .new')")
            page.evaluate("document.querySelector('.group header button').click()")
            page.wait_for_function("() => !document.querySelector('.row .new')")
            page.locator("[type=search]").fill("test_1998.py")
            until_rows("=== 1")
            longest = page.evaluate("new Promise((done) => setTimeout(() => done(longest), 100))")
    ours = f"{longest:.0f} ms" if longest else "under 50 ms"
    report("the console's longest task, 1,000 sessions", ours, "", "100 ms", longest <= 100)
