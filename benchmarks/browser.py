"""The console in Chromium, and the measure of its main thread's longest task."""

import contextlib
import json
import os
import shutil

from playwright.sync_api import sync_playwright

from benchmarks.rig import report

LONGEST_TASK_MS = 100
LAST_MARK = "measured"


@contextlib.contextmanager
def signed_in_page(site):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            env={"HOME": str(site.home), "PATH": os.defpath},
            args=["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        page.goto(site.post("/web")["url"])
        page.evaluate("location.hash = '#/'")
        yield page
        browser.close()


@contextlib.contextmanager
def longest_task(page, what):
    """Reports the longest task that the page's main thread runs meanwhile.

    It is judged by the thread's CPU time, since the clock also counts the wait for a free core.
    """
    browser = page.context.browser
    browser.start_tracing(categories=["disabled-by-default-devtools.timeline", "blink.user_timing"])
    yield
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done, 500)))")
    page.evaluate("name => void performance.mark(name)", LAST_MARK)
    events = json.loads(browser.stop_tracing())["traceEvents"]
    # The mark names the page's thread, and shows that the trace was not cut short.
    [thread] = {(event["pid"], event["tid"]) for event in events if event["name"] == LAST_MARK}
    tasks = [
        event
        for event in events
        if event["name"] == "RunTask" and (event["pid"], event["tid"]) == thread
    ]
    cpu, clock = (max(task[key] for task in tasks if key in task) / 1000 for key in ("tdur", "dur"))
    report(
        f"the console's longest task, {what}",
        f"{cpu:.0f} ms of CPU",
        f"by the clock: {clock:.0f} ms",
        f"{LONGEST_TASK_MS} ms",
        cpu <= LONGEST_TASK_MS,
    )
