"""The fleet's own certificate authority, and the certificate of its servers."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from longwatch.store import disk

from .. import subjects

AUTHORITY, CERTIFICATE, KEY = "authority.pem", "server.pem", "server.key"
CERTIFICATE_DAYS = 20 * 365


def make_certificates(directory: Path, hosts: list[str]) -> None:
    """The authority's key is thrown away, so nothing else can ever pass for this fleet's server."""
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
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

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
    authority = certify(issuer, authority_key, x509.BasicConstraints(True, 0), signs_certificates)
    name = x509.Name.from_rfc4514_string(f"CN={subjects.TLS_NAME}")
    # Servers know each other by their addresses, and hosts know them by the one name.
    names = [*map(_as_name, dict.fromkeys([subjects.TLS_NAME, *hosts]))]
    server = certify(name, server_key, x509.SubjectAlternativeName(names))
    secret = server_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    disk.replace_file(directory / AUTHORITY, authority)
    disk.replace_file(directory / CERTIFICATE, server)
    disk.replace_file(directory / KEY, secret)


def _as_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        return x509.DNSName(host)
