"""The fleet's directory: its keys, its members, and the server's config that follows from them."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import nkeys
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Struct
from msgspec.structs import replace
from nacl.signing import SigningKey

from longwatch.store import disk

from .. import signing, subjects
from ..membership import Membership
from . import layout

VERSION = 1
ADMINISTRATOR = "_admin"  # No host can have this name.
CERTIFICATE_DAYS = 20 * 365


class Member(Struct, frozen=True, kw_only=True):
    nkey: str  # The public half. The other is only in the invitation.
    control_key: bytes = b""


class Roll(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    listen: str
    fleet_secret: bytes
    administrator_seed: str
    members: dict[str, Member] = {}


class FleetDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.config, self._roll = self.path / "server.conf", self.path / "fleet.json"
        self._authority = self.path / "authority.pem"

    def create(self, listen: str) -> None:
        disk.make_directory(self.path)
        self._make_certificates()
        self._save(Roll(listen=listen, fleet_secret=os.urandom(32), administrator_seed=_new_seed()))

    def read(self) -> Roll:
        return disk.read_json(self._roll, Roll)

    def invite(self, name: str, *, is_control: bool) -> Membership:
        roll, seed, key = self.read(), _new_seed(), SigningKey.generate()
        public = bytes(key.verify_key) if is_control else b""
        member = Member(nkey=_public(seed), control_key=public)
        self._save(replace(roll, members=roll.members | {name: member}))
        membership = self._membership(roll, name, seed)
        if not is_control:
            return membership
        voucher = signing.vouch(roll.fleet_secret, name, public)
        return replace(membership, signing_key=bytes(key), voucher=voucher)

    def administrator(self) -> Membership:
        return self._membership(roll := self.read(), ADMINISTRATOR, roll.administrator_seed)

    def _membership(self, roll: Roll, name: str, seed: str) -> Membership:
        return Membership(
            name=name,
            servers=(roll.listen,),
            authority=self._authority.read_text(),
            seed=seed,
            fleet_key=bytes(SigningKey(roll.fleet_secret).verify_key),
        )

    def _save(self, roll: Roll) -> None:
        disk.write_json(self._roll, roll)
        users = [
            {
                "nkey": m.nkey,
                "permissions": layout.permissions(name, is_control=bool(m.control_key)),
            }
            for name, m in roll.members.items()
        ]
        config = {
            "listen": roll.listen,
            "tls": {
                "cert_file": str(self.path / "server.pem"),
                "key_file": str(self.path / "server.key"),
                "handshake_first": True,
            },
            # By default a power cut loses two minutes of what the server has acknowledged.
            "jetstream": {"store_dir": str(self.path / "data"), "sync_interval": "always"},
            "ping_interval": "5s",
            "authorization": {"users": [{"nkey": _public(roll.administrator_seed)}, *users]},
        }
        disk.write_json(self.config, config)

    def _make_certificates(self) -> None:
        authority_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        issuer, now = x509.Name.from_rfc4514_string("CN=longwatch authority"), datetime.now(UTC)

        def certify(
            name: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
        ) -> bytes:
            builder = x509.CertificateBuilder(
                issuer,
                name,
                key.public_key(),
                x509.random_serial_number(),
                now - timedelta(days=365),
                now + timedelta(days=CERTIFICATE_DAYS),
            )
            identifiers = (
                x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
                x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
            )
            for extension in (*extensions, *identifiers):
                is_critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
                builder = builder.add_extension(extension, is_critical)
            return builder.sign(authority_key, hashes.SHA256()).public_bytes(
                serialization.Encoding.PEM
            )

        signs_certificates = x509.KeyUsage(
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=False,
            encipher_only=False,
            decipher_only=False,
        )
        authority = certify(
            issuer, authority_key, x509.BasicConstraints(True, 0), signs_certificates
        )
        name = x509.Name.from_rfc4514_string(f"CN={subjects.TLS_NAME}")
        server = certify(
            name, server_key, x509.SubjectAlternativeName([x509.DNSName(subjects.TLS_NAME)])
        )
        secret = server_key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        disk.replace_file(self._authority, authority)
        disk.replace_file(self.path / "server.pem", server)
        disk.replace_file(self.path / "server.key", secret)


def _new_seed() -> str:
    return str(nkeys.encode_seed(os.urandom(32), nkeys.PREFIX_BYTE_USER).decode())


def _public(seed: str) -> str:
    return str(nkeys.from_seed(bytearray(seed.encode())).public_key.decode())
