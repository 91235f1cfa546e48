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
    assert not any(page.evaluate(overflows))


# Its links lead to a closed port on loopback, and any request for them fails the test.
HOSTILE = (
    '<script>alert(1)</script><img src=x onerror=alert(2)><img src="http://127.0.0.1:9/a"> '
    "![b](http://127.0.0.1:9/b) [c](javascript:alert(3)) <style>*{display:none}</style>"
)
OWN_ELEMENTS_ONLY = (
    "main :is(script, style, iframe, svg, [onerror], [href^=javascript], .prose img)"
)
