"""A person who has no pointer."""

from itertools import islice

from tests.support.site import eventually

# These are the controls that Tab should reach. A group of radio buttons is one stop.
STOPS = """[...(document.querySelector("dialog:modal") ?? document)
    .querySelectorAll("a[href], button, input, select, textarea, summary")]
    .filter((each) => each.tabIndex >= 0 && each.checkVisibility({ visibilityProperty: true }))
    .filter((each) => !each.matches(":disabled, [type=radio], [inert] *"))"""
BEGIN = f"""() => {{
    const stops = {STOPS};
    window.unreached = new Set(stops);
    stops[0].focus();
    return stops.length;
}}"""
FOCUS = """() => {
    const element = document.activeElement;
    unreached.delete(element);
    const isInSight = [...element.getClientRects()].some(({ left, top, width, height }) =>
        [0.1, 0.5, 0.9].some((part) => {
            const found = document.elementFromPoint(left + width * part, top + height * part);
            return element.contains(found) || found?.contains(element);
        }));
    const hasCaret = element.matches("textarea");
    const hasRing = getComputedStyle(element).outlineStyle !== "none"
        || getComputedStyle(element, "::after").borderTopStyle === "solid";
    const label = element.ariaLabel ?? (element.labels?.[0] ?? element).innerText;
    return {
        name: label.trim().replace(/\\s+/g, " "),
        isShown: isInSight && (hasCaret || hasRing),
        unreached: [...unreached].filter((each) => each.isConnected).map((each) => each.outerHTML),
    };
}"""
SPARE_PRESSES = 30  # A region that scrolls is a stop too.


def walk(page):
    """Presses Tab from the first control to the last, and gives what has the focus each time."""
    for _ in range(page.evaluate(BEGIN) + SPARE_PRESSES):
        yield (focus := page.evaluate(FOCUS))
        if not focus["unreached"]:
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {focus['unreached']}")


def unseen_stops(page):
    """Tab must reach every control. These are the ones on which the focus cannot be seen."""
    by_tab = islice(walk(page), 1, None)
    return [focus["name"] for focus in by_tab if not (focus["isShown"] or is_shown_anew(page))]


def is_shown_anew(page):
    """What loads late can push a control out of sight after Tab has scrolled to it."""
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Tab")
    return page.evaluate(FOCUS)["isShown"]


def tab_to(page, name):
    """It stops at the first control whose name begins so."""
    eventually(lambda: any(focus["name"].startswith(name) for focus in walk(page)), repr(name))


def use(page, name):
    tab_to(page, name)
    # A button that has just moved ignores a key for a moment.
    eventually(lambda: page.evaluate("() => document.activeElement.ariaDisabled !== 'true'"))
    page.keyboard.press("Enter")


def sees(page, text, within="body"):
    read = "selector => document.querySelector(selector)?.innerText ?? ''"
    try:
        eventually(lambda: text in page.evaluate(read, within), repr(text))
    except AssertionError as error:
        error.add_note(page.evaluate(read, "body"))
        raise
