"""Whether a long diff keeps the browser's main thread free."""

import subprocess
from pathlib import Path

from benchmarks.browser import longest_task, signed_in_page
from benchmarks.rig import new_site

LINES = 10_000  # Half of them are removed, and half are added.
SCROLL_TO_END = """async () => {
    const page = document.querySelector(".changes");
    const isDrawn = () => ![...document.querySelectorAll(".chunk")].at(-1).matches(".blank");
    const isAtEnd = () => page.scrollTop + page.clientHeight >= page.scrollHeight - 1;
    while (!isAtEnd() || !isDrawn()) {
        page.scrollTop += page.clientHeight;
        await new Promise(requestAnimationFrame);
    }
}"""
IS_COLOURED = "() => !document.querySelector('.is-added:not(:has(.value))')"


def write_code(top, files, factor):
    for number in range(files):
        lines = (
            f'total_{at} = scale(prices["item {at}"], {factor}) if is_taxed else None  # Cents.\n'
            for at in range(LINES // 2 // files)
        )
        Path(top, f"prices_{number}.py").write_text("".join(lines))


def review(site, files, where):
    """It is opened and scrolled to its end. Then a comment is typed, and every file changes."""
    (top := site.work / f"repository{files}").mkdir()
    write_code(top, files, 2)
    identity = ("-c", "user.name=user", "-c", "user.email=user@example.invalid")
    for command in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "first")):
        subprocess.run(["git", *command], cwd=top, env=site.env, check=True)
    session = site.session(cwd=str(top))
    write_code(top, files, 3)
    what = f"a diff of {LINES:,} lines in {where}"
    with signed_in_page(site) as page, longest_task(page, what):
        page.evaluate(f"location.hash = '#/s/{session.id}/changes'")
        page.wait_for_function("() => document.querySelector('.is-removed')")
        page.evaluate(SCROLL_TO_END)
        page.wait_for_function(IS_COLOURED, polling=500)
        page.evaluate("[...document.querySelectorAll('.gutter')].at(-1).click()")
        page.keyboard.type("Why three?")
        write_code(top, files, 4)
        session.ask("go on")
        page.wait_for_function("() => document.querySelector('.comment .badge')", polling=500)


def long_diff():
    with new_site() as site:
        review(site.start(), 1, "one file")
        review(site, 500, "500 files")
