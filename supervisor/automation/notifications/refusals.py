"""What a target's HTTP status means, in words of our own, since its answer may quote a secret."""

import contextlib
import re
import time
from email.utils import parsedate_to_datetime

from .targets import NotTakenError, TargetGoneError

MAX_RETRY_AFTER_SECONDS = 3600
QUOTA_PAUSE_SECONDS = 900  # ntfy.sh bans an address that keeps sending past its quota.

_ABOUT_THE_BODY = (400, 406, 409, 413, 415, 422)
_MOVED = "it has moved, and no redirect is followed", "put its new address in the config"
_NO_LOGIN = "it refuses the login", "check the password, token or secret"
_WAIT = "wait, or send fewer notices with `on` and `min_duration`"
# By status, these are the cause and the remedy.
_CAUSES = {
    **dict.fromkeys((301, 302, 303, 307, 308), _MOVED),
    401: _NO_LOGIN,
    402: ("the account is unpaid or out of credit", "see to the account"),
    403: ("it does not allow this sender", "check the password, token or secret, and its rights"),
    404: ("it knows no such address", "check the address"),
    405: ("this address takes no POST", "check the address"),
    407: ("the proxy refuses the login", "check HTTPS_PROXY and its like"),
    410: ("the address is gone for good", "give the target a new address, or take it out"),
    413: ("the notice is too large for it", "raise its limit, or set `excerpt = false`"),
    429: ("its rate limit is reached", _WAIT),
}
# ntfy adds two digits to the status.
_NTFY_QUOTAS = {
    42902: "its quota of mails is used up",
    42904: "it has all the topics that it allows",
    42905: "its daily quota of traffic is used up",
    42908: "its daily quota of messages is used up",
}
_NTFY_LOCKED_OUT = 42909


def refusal(status: int, retry_after: str = "", code: int = 0) -> NotTakenError:
    """`retry_after` is the header, and `code` is ntfy's own."""
    (cause, remedy), pause = _CAUSES.get(status, ("", "")), _seconds_in(retry_after)
    if code in _NTFY_QUOTAS:
        cause, pause = _NTFY_QUOTAS[code], pause or QUOTA_PAUSE_SECONDS
    elif code == _NTFY_LOCKED_OUT:
        cause, remedy = "it has refused the login too often", _NO_LOGIN[1]
    if status >= 500:
        remedy = "the fault is the receiver's, so look at its log or try again later"
    answer = f"it answered HTTP {status}" + (f", code {code}" if code else "")
    return (TargetGoneError if status == 410 else NotTakenError)(
        f"{cause}: {answer}" if cause else answer,
        may_be_the_notice=status in _ABOUT_THE_BODY,
        retry_after=min(pause, MAX_RETRY_AFTER_SECONDS),
        remedy=remedy,
    )


def _seconds_in(retry_after: str) -> float:
    if re.fullmatch("[0-9]{1,9}", retry_after):
        return int(retry_after)
    with contextlib.suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0.0
