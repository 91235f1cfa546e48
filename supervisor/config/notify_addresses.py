"""What the address of a notify target says about where notices go, and who can read them there.

The daemon never loads Apprise, so this reads the address by itself. Doubt counts as public.
"""

import re
from typing import NamedTuple
from urllib.parse import unquote

NTFY_HOST = "ntfy.sh"
# These post to a timeline, a forum, a public channel or the airwaves.
_PUBLISHERS = re.compile(
    "aprs|bluesky|bsky|dapnet|ircs?|mastodons?|misskeys?|nostr|noticas?|notificos?|reddit|sogs"
    "|strmlabs|toots?|tweet|twitter|vk|x"
)
# Whoever can reach one of these without a login can subscribe to it too.
_BROKERS = frozenset(("ntfy", "ntfys", "mqtt", "mqtts"))
_PARTS = re.compile(r"(\w+)://[/\\]*(?:([^/?]*)@)?([^/?]*)([^?]*)\??(.*)", re.DOTALL)


class _Address(NamedTuple):
    scheme: str
    login: str
    host: str  # It has its port.
    path: str
    options: dict[str, str]

    @property
    def is_ntfy_sh(self) -> bool:
        return self.host.partition(":")[0].rstrip(".").removeprefix("www.") == NTFY_HOST

    @property
    def goes_to_ntfy_sh(self) -> bool:
        """Apprise takes a host for a topic on ntfy.sh, unless something shows it to be a server."""
        if self.is_ntfy_sh or not self.scheme.startswith("ntfy"):
            return self.is_ntfy_sh
        if mode := self.options.get("mode"):
            return mode != "private"
        return not (self.login or self.path)


def is_public(url: str) -> bool:
    """Whether anyone who knows or guesses the address can read what is sent to it."""
    address = _parse(url)
    has_login = address.login or address.options.get("token")
    is_open_broker = address.scheme in _BROKERS and not has_login
    return address.goes_to_ntfy_sh or is_open_broker or bool(_PUBLISHERS.fullmatch(address.scheme))


def strays_to_ntfy_sh(url: str) -> bool:
    """Whether it names another server. A single word, as in `ntfy://alerts`, names a topic."""
    address = _parse(url)
    names_a_server = re.search(r"[.:]|\Alocalhost\Z", address.host) or "to" in address.options
    return bool(names_a_server) and address.goes_to_ntfy_sh and not address.is_ntfy_sh


def _parse(url: str) -> _Address:
    found = _PARTS.fullmatch(url.lower())
    scheme, login, host, path, query = found.groups("") if found else [""] * 5
    pairs = (option.partition("=") for option in re.split("[&;]", query))
    options = {unquote(name).strip(): unquote(value).strip() for name, _, value in pairs}
    return _Address(scheme, login.strip(":"), unquote(host), unquote(path).strip("/\\, "), options)
