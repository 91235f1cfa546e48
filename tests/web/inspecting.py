"""What must be true of every screen."""

from pathlib import Path

from tests.support.needs import need

AXE = Path(__file__).parents[2] / ".tools/console/node_modules/axe-core/axe.min.js"
SERIOUS_FAULTS = """async () => {
    const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
    return violations
        .filter(({ impact }) => impact === "serious" || impact === "critical")
        .flatMap(({ id, nodes }) => nodes.map((n) => `${id}: ${n.html}: ${n.failureSummary}`));
}"""


def assert_accessible(page):
    """axe finds no serious fault in the page as it is now, in light or in dark."""
    need(AXE.exists(), "axe, which `make test` installs with npm")
    if not page.evaluate("'axe' in window"):
        page.evaluate(f"() => {{ {AXE.read_text()} }}")  # The policy would refuse a script element.
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        faults = page.evaluate(SERIOUS_FAULTS)
        assert not faults, f"in {scheme}:\n" + "\n".join(faults)


def assert_fits(page):
    """Nothing makes the page scroll sideways."""
    overflow = "element => element.scrollWidth - element.clientWidth"
    assert [page.locator(part).evaluate(overflow) for part in ("html", "main")] == [0, 0]
