"""What must be true of every screen."""

from tests.support.needs import need
from tests.support.places import PROJECT

AXE = PROJECT / ".tools/console/node_modules/axe-core/axe.min.js"
SERIOUS_FAULTS = """async () => {
    const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
    return violations
        .filter(({ impact }) => impact === "serious" || impact === "critical")
        .flatMap(({ id, nodes }) => nodes.map((n) => `${id}: ${n.html}: ${n.failureSummary}`));
}"""


def assert_accessible(page):
    """axe finds no serious fault in the page as it is now, in light or in dark."""
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        faults = serious_faults(page)
        assert not faults, f"in {scheme}:\n" + "\n".join(faults)


def serious_faults(page):
    need(AXE.exists(), "axe, which `make test` installs with npm")
    if not page.evaluate("() => 'axe' in window"):
        page.evaluate(f"() => {{ {AXE.read_text()} }}")  # The policy would refuse a script element.
    return page.evaluate(SERIOUS_FAULTS)


def assert_fits(page):
    """Nothing makes the page scroll sideways."""
    overflows = """() => [...document.querySelectorAll("html, main, dialog[open]")]
        .map((part) => part.scrollWidth - part.clientWidth)"""
    widest = """() => [...document.querySelectorAll("body *")]
        .filter((part) => part.getBoundingClientRect().right > innerWidth)
        .map((part) => part.outerHTML.slice(0, 80)).slice(0, 5)"""
    assert not any(page.evaluate(overflows)), page.evaluate(widest)


# Its links lead to a closed port on loopback, and any request for them fails the test.
HOSTILE = (
    '<script>alert(1)</script><img src=x onerror=alert(2)><img src="http://127.0.0.1:9/a"> '
    "![b](http://127.0.0.1:9/b) [c](javascript:alert(3)) <style>*{display:none}</style>"
)
OWN_ELEMENTS_ONLY = (
    "main :is(script, style, iframe, svg, [onerror], [href^=javascript], .prose img)"
)


_BROKEN_NUMBERS = r"""() => {
    const [walker, broken] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), []];
    for (let node; (node = walker.nextNode()); ) {
        if (node.parentElement.closest("code, pre, .prose, .plain, .blank")) continue;
        for (const { 0: number, index } of node.data.matchAll(/(?<!\S)\$?\d[\d,.]*\w(?!\S)/g)) {
            const range = new Range();
            range.setStart(node, index), range.setEnd(node, index + number.length);
            const lines = new Set([...range.getClientRects()].map(({ top }) => Math.round(top)));
            if (lines.size > 1) broken.push(number);
        }
    }
    return broken;
}"""


def assert_fits_with_big_text(page):
    """At 320 px, and with text that is half as large again."""
    size = page.viewport_size
    page.set_viewport_size({"width": 320, "height": 640})
    page.evaluate("document.documentElement.style.fontSize = '22px'")
    assert_fits(page)
    assert page.evaluate(_BROKEN_NUMBERS) == []
    page.evaluate("document.documentElement.style.fontSize = ''")
    page.set_viewport_size(size)
