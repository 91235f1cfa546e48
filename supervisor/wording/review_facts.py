"""What every screen says of a review, from the API's JSON. It uses only the standard library."""

from typing import Any

from .text import one_line, plural

Json = dict[str, Any]


def verdict(review: Json) -> str:
    """It finishes the sentence "The review …". A review in brief has a count for its findings."""
    found = review["findings"]
    count = found if isinstance(found, int) else len(found)
    with_findings = f", with {plural(count, 'finding')}" * bool(count)
    subject = (
        f'what it was asked ("{one_line(review["focus"])}")' if review["focus"] else "the work"
    )
    return {
        "running": "is under way",
        "approved": f"approved of {subject}{with_findings}",
        "changes_requested": f"asked for changes{with_findings}",
        "failed": f"gave no verdict: {review['error']}",
    }[review["verdict"]]


def headline(review: Json) -> str:
    earlier = ", before the files last changed" * (review.get("is_current") is False)
    is_overruled = review.get("objects") and review["verdict"] != "changes_requested"
    remark = " An earlier one's objection stands." * bool(is_overruled)
    return f"A review by {review['provider']} {verdict(review)}{earlier}.{remark}"


def details(review: Json) -> str:
    """Its summary, and then each finding as a compiler would write it."""
    findings = "\n".join(map(_finding, review["findings"]))
    return "\n\n".join(filter(None, (review["summary"], findings)))


def _finding(finding: Json) -> str:
    place = finding["file"] and f"{finding['file']}:" + f"{finding['line']}:" * bool(
        finding["line"]
    )
    message = finding["message"].replace("\n", "\n    ")
    return f"{place} {finding['severity']}: {message}".lstrip()
