"""Which hosts and addresses a confined process may reach."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple, Self

WEB_PORTS = (80, 443)
_LOCALHOST = {"localhost", "127.0.0.1", "::1"}
_NAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:./]+)\]|([^:\[\]]+))(?::([0-9]{1,5}))?")
_TRANSLATED = ip_network("64:ff9b::/96")  # A NAT64 gateway turns these into IPv4 addresses.


class Target(NamedTuple):
    """In a list, the host may be `*.name` or a network, and port 0 stands for 80 and 443."""

    host: str
    port: int = 0

    @classmethod
    def parse(cls, text: str, usual_port: int = 0) -> Self:
        found = _AUTHORITY.fullmatch(text.lower())
        if not found or (found[3] and not 0 < int(found[3]) < 65536):
            raise ValueError("expected a host, with a port from 1 to 65535 if it has one")
        return cls((found[1] or found[2]).removesuffix("."), int(found[3] or usual_port))

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port in (0, *WEB_PORTS) and not self.is_local else f"{host}:{self.port}"

    @property
    def is_plain(self) -> bool:
        return bool(_NAME.fullmatch(self.host) or _address(self.host))

    @property
    def is_local(self) -> bool:
        address = _address(self.host)
        return self.host == "localhost" or bool(address and address.is_loopback)

    def covers(self, wanted: "Target") -> bool:
        if wanted.port not in ((self.port,) if self.port else WEB_PORTS):
            return False
        if "/" in self.host:
            return bool(address := _address(wanted.host)) and address in ip_network(self.host)
        if self.host.startswith("*"):
            is_out_there = may_be_anywhere(wanted) or is_public(wanted.host)
            return is_out_there and wanted.host.endswith(self.host[1:])
        return self.host == wanted.host or {self.host, wanted.host} <= _LOCALHOST


def entry(text: str) -> Target:
    """One entry of `allow_hosts`. A `ValueError` says what is wrong with it."""
    if "://" in text:
        raise ValueError("expected a host such as example.org, and not a URL")
    target = Target.parse(text)
    if "/" in target.host:
        ip_network(target.host)
    elif target.host != "*" and not Target(target.host.removeprefix("*.")).is_plain:
        raise ValueError("expected a host such as example.org, *.example.org or localhost:5432")
    if target.is_local and not target.port:
        raise ValueError("a local service needs its port, as in localhost:5432")
    return target


def is_listed(entries: Iterable[Target], wanted: Target) -> bool:
    return any(each.covers(wanted) for each in entries)


def may_be_anywhere(wanted: Target) -> bool:
    """Whether it is a name that DNS resolves. Its owner can point that at any address."""
    return not (_address(wanted.host) or wanted.is_local)


def is_on_a_network(host: str) -> bool:
    """Whether it is another machine's, and not one that a cloud uses for its metadata."""
    address = _address(host)
    if not isinstance(address, IPv4Address):
        return False
    is_special = address.is_link_local or address.is_multicast or address.is_unspecified
    return not (address.is_loopback or is_special)


def is_public(host: str) -> bool:
    address = _address(host)
    if isinstance(address, IPv6Address) and address in _TRANSLATED:
        address = IPv4Address(int(address) & 0xFFFFFFFF)
    return bool(address and address.is_global and not address.is_multicast)


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
