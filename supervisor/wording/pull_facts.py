"""What every screen says of a pull request, from the API's JSON."""

from typing import Any

Json = dict[str, Any]

_CI = {"none": "no CI", "pending": "CI running", "green": "CI green", "red": "CI red"}
_REVIEWS = {
    "none": "not approved",
    "approved": "approved",
    "changes_requested": "changes requested",
}


def standing(ci: str, review: str, is_draft: bool) -> str:
    return ", ".join(["draft"] * is_draft + [_CI[ci], _REVIEWS[review]])


def line(pull: Json) -> str:
    subject = f"pull request {pull['brief']}" if pull["number"] else pull["brief"]
    issue = pull["number"] and pull["issue"] and f"for issue {pull['issue']}"
    return " · ".join(filter(None, (subject, issue, pull["url"], pull["detail"])))
