"""The fleet's directory: its keys, its members, and the servers' configs that follow from them."""

import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

import filelock
import nkeys
from msgspec import Struct
from msgspec.structs import replace
from nacl.signing import SigningKey

from longwatch.store import disk
from longwatch.store.errors import CorruptError

from ...config.host_names import check_host_name
from ...errors import BadRequestError, ConflictError, DamagedError, MissingError
from .. import signatures, subjects
from ..membership import Membership
from . import certificates, layout

VERSION = 2  # In version 1, no member had projects.
ADMINISTRATOR = "_admin"  # No host can have this name.
_ADDRESS = re.compile(r"([A-Za-z0-9][A-Za-z0-9.-]{0,252}|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})")
_EVERY_INTERFACE = ("0.0.0.0", "[::]")


class Member(Struct, frozen=True, kw_only=True):
    nkey: str  # The public half. The other is only in the invitation.
    is_control: bool = False
    projects: tuple[str, ...] | None = None  # It is None until `serve` has migrated the member.

    @property
    def invited_for(self) -> tuple[str, ...] | None:
        """It may take tasks of these projects. A control host may take all, which is None."""
        return None if self.is_control else self.projects or ()


class Server(Struct, frozen=True):
    listen: str
    address: str  # Hosts and other servers reach it here.


class Roll(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    servers: tuple[Server, ...]
    fleet_secret: bytes
    administrator_seed: str
    members: dict[str, Member] = {}
    revoked: frozenset[str] = frozenset()  # A server that was down must still hear of these.
    revision: int = 0  # It is the time of the last change in nanoseconds, but never goes back.


class FleetDirectory:
    """Owns the files in one directory. Servers are numbered from 1."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.roll_file = self.path / "fleet.json"
        self._lock = filelock.FileLock(self.path / "fleet.lock")

    def create(self, listen: list[str], reached_at: list[str]) -> None:
        servers = _servers(listen, reached_at)
        if self.roll_file.exists():
            raise ConflictError(f"{self.path} holds a fleet already, whose keys would be lost")
        disk.make_directory(self.path)
        certificates.make_certificates(self.path, [_parse(s.address)[0] for s in servers])
        secret, seed = os.urandom(32), _new_seed()
        self._save(Roll(servers=servers, fleet_secret=secret, administrator_seed=seed))

    def read(self) -> Roll:
        try:
            roll = disk.read_json(self.roll_file, Roll)
        except (FileNotFoundError, NotADirectoryError):
            advice = "`longwatch fleet init` makes one"
            raise MissingError(f"{self.path} holds no fleet; {advice}") from None
        except CorruptError as error:
            raise DamagedError(str(error)) from None
        if roll.version > VERSION:
            raise ConflictError(f"{self.roll_file} is from a newer longwatch; upgrade this one")
        return roll

    def invite(self, name: str, *, is_control: bool, projects: Iterable[str] = ()) -> Membership:
        self.read()
        with self._lock:
            if check_host_name(name) in (roll := self.read()).members:
                raise ConflictError(
                    f"{name} is a member already; for a new invitation, which ends the old one, "
                    f"run `longwatch fleet revoke` on it first"
                )
            named, seed = _named(name, projects, is_control=is_control), _new_seed()
            member = Member(nkey=_public(seed), is_control=is_control, projects=named)
            members = roll.members | {name: member}
            self._save(replace(roll, members=members, revoked=roll.revoked - {name}))
        membership, key = self._membership(roll, name, seed), SigningKey.generate()
        if not is_control:
            return membership
        voucher = signatures.vouch(roll.fleet_secret, name, bytes(key.verify_key))
        return replace(membership, signing_key=bytes(key), voucher=voucher)

    def revoke(self, name: str) -> None:
        self.read()
        with self._lock:
            _member(roll := self.read(), name)
            members = {other: member for other, member in roll.members.items() if other != name}
            self._save(replace(roll, members=members, revoked=roll.revoked | {name}))

    def change_projects(
        self, name: str, added: Iterable[str] = (), removed: Iterable[str] = ()
    ) -> Member:
        self.read()
        with self._lock:
            member = _member(roll := self.read(), name)
            if member.projects is None:
                raise ConflictError(f"first run this version's `longwatch fleet serve {self.path}`")
            if unknown := sorted({*removed} - {*member.projects}):
                raise MissingError(f"{name} was not invited for {', '.join(unknown)}")
            wanted = {*member.projects, *added} - {*removed}
            new = replace(member, projects=_named(name, wanted, is_control=member.is_control))
            if new != member:
                self._save(replace(roll, members=roll.members | {name: new}))
        return new

    def migrate(self, projects: dict[str, tuple[str, ...]]) -> None:
        """Give members of version 1 their projects."""
        with self._lock:
            members = dict((roll := self.read()).members)
            for name in projects.keys() & members.keys():
                if members[name].projects is None:
                    members[name] = replace(members[name], projects=projects[name])
            # This is no person's change, so it must not win over one on another server.
            self._save(replace(roll, members=members), roll.revision + 1)

    def adopt(self, revision: int, members: dict[str, Member], revoked: frozenset[str]) -> None:
        """Take up the members of another server, unless these have changed since."""
        with self._lock:
            if (roll := self.read()).revision < revision:
                self._save(replace(roll, members=members, revoked=revoked), revision)

    def administrator(self) -> Membership:
        return self._membership(roll := self.read(), ADMINISTRATOR, roll.administrator_seed)

    def write_config(self, roll: Roll, number: int) -> Path:
        """It names files by their whole paths, so it is written again wherever it is used."""
        server, users = roll.servers[number - 1], [{"nkey": _public(roll.administrator_seed)}]
        members = (
            {"nkey": m.nkey, "permissions": layout.permissions(name, is_control=m.is_control)}
            for name, m in roll.members.items()
        )
        tls = {
            "cert_file": str(self.path / certificates.CERTIFICATE),
            "key_file": str(self.path / certificates.KEY),
        }
        config: dict[str, object] = {
            "server_name": f"longwatch-{number}",
            "listen": server.listen,
            "tls": {**tls, "handshake_first": True},
            # By default a power cut loses two minutes of what the server has acknowledged.
            "jetstream": {"store_dir": str(self.data(number)), "sync_interval": "always"},
            "max_payload": subjects.MAX_PAYLOAD,
            "ping_interval": "3s",  # A host that lost its power gets its name back after three.
            "authorization": {"users": [*users, *members]},
        }
        if len(roll.servers) > 1:
            config["cluster"] = {
                "name": "longwatch",
                "listen": _next_port(server.listen),
                "routes": [f"nats://{_next_port(s.address)}" for s in roll.servers if s != server],
                "no_advertise": True,
                "ping_interval": "5s",
                # Each end must show the certificate, whose key only the servers have.
                "tls": {**tls, "ca_file": str(self.path / certificates.AUTHORITY)},
            }
        with self._lock:  # `serve` and `invite` both write it.
            disk.write_json(path := self.path / f"server-{number}.conf", config)
        return path

    def data(self, number: int) -> Path:
        return self.path / "data" / str(number)

    def _membership(self, roll: Roll, name: str, seed: str) -> Membership:
        return Membership(
            name=name,
            servers=tuple(server.address for server in roll.servers),
            authority=(self.path / certificates.AUTHORITY).read_text(),
            seed=seed,
            fleet_key=bytes(SigningKey(roll.fleet_secret).verify_key),
        )

    def _save(self, roll: Roll, revision: int = 0) -> None:
        revision = revision or max(time.time_ns(), roll.revision + 1)
        for number in range(1, len(roll.servers) + 1):
            self.write_config(roll, number)
        disk.write_json(self.roll_file, replace(roll, version=VERSION, revision=revision))


def _member(roll: Roll, name: str) -> Member:
    if name not in roll.members:
        known = ", ".join(sorted(roll.members)) or "none"
        raise MissingError(f"the fleet has no member {name}; it has {known}")
    return roll.members[name]


def _named(name: str, projects: Iterable[str], *, is_control: bool) -> tuple[str, ...]:
    if (named := tuple(sorted({*projects}))) and is_control:
        raise BadRequestError(f"as a control host, {name} reaches every project; name none")
    if odd := [project for project in named if not project or "," in project]:
        raise BadRequestError(f"{odd[0][:60]!r} is no project's name; repeat the option for each")
    return named


def _servers(listen: list[str], reached_at: list[str]) -> tuple[Server, ...]:
    if len(listen) not in (1, 3, 5):
        raise BadRequestError("give --listen once, or for each of three or five servers")
    if reached_at and len(reached_at) != len(listen):
        raise BadRequestError("give --address once for each --listen, or not at all")
    servers = tuple(map(Server, listen, reached_at or listen))
    for server in servers:
        _parse(server.listen)
        if _parse(server.address)[0] in _EVERY_INTERFACE:
            raise BadRequestError(
                f"no host can connect to {server.address}; add --address HOST:PORT, "
                "with the name by which they reach this machine"
            )
    ports = [place for s in servers for place in (s.address, _next_port(s.address))]
    if len(set(ports)) < len(ports):
        raise BadRequestError("each server needs its own port, and the next one for its peers")
    return servers


def _parse(address: str) -> tuple[str, int]:
    if not (found := _ADDRESS.fullmatch(address)) or not 0 < int(found[2]) < 65535:
        raise BadRequestError(f"{address[:100]!r} is not an address like nats.example.org:4222")
    return found[1], int(found[2])


def _next_port(address: str) -> str:
    host, port = _parse(address)
    return f"{host}:{port + 1}"


def _new_seed() -> str:
    return str(nkeys.encode_seed(os.urandom(32), nkeys.PREFIX_BYTE_USER).decode())


def _public(seed: str) -> str:
    return str(nkeys.from_seed(bytearray(seed.encode())).public_key.decode())
