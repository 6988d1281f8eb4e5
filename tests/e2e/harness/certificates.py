"""A private certificate authority, and what it issues."""

import ipaddress
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .net import new_address

LOOPBACK = ("localhost", "127.0.0.1", new_address().host)

_AUTHORITY = (
    x509.BasicConstraints(ca=True, path_length=None),
    x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    ),
)


@dataclass(frozen=True)
class Pair:
    certificate: Path
    key: Path
    serial: int
    expires: datetime

    @property
    def flags(self) -> dict[str, Path]:
        """For a Node."""
        return {"tls_cert": self.certificate, "tls_key": self.key}


class Authority:
    """Writes its files into `directory`. `path` is its own certificate.

    One with a `parent` is an intermediate, and follows each certificate it issues with its own.
    """

    def __init__(self, directory: Path, name: str = "ca", parent: "Authority | None" = None):
        self.path = directory / f"{name}.pem"
        self._name = _name(name)
        self._key = ec.generate_private_key(ec.SECP256R1())
        certificate = (parent or self)._sign(self._name, self._key, _AUTHORITY, 365)
        self.path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
        self._chain = self.path.read_bytes() if parent else b""

    def issue(self, name: str = "server", hosts: Sequence[str] = LOOPBACK, days: int = 30) -> Pair:
        """Writes NAME.pem and NAME.key. With negative `days` it has expired."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([_alternative_name(host) for host in hosts])
        certificate = self._sign(_name(name), key, [names], days)
        pair = Pair(
            self.path.with_name(f"{name}.pem"),
            self.path.with_name(f"{name}.key"),
            certificate.serial_number,
            certificate.not_valid_after.replace(tzinfo=UTC),
        )
        pem = serialization.Encoding.PEM
        pair.certificate.write_bytes(certificate.public_bytes(pem) + self._chain)
        pair.key.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return pair

    def context(self) -> ssl.SSLContext:
        """For a client that trusts this authority alone."""
        return ssl.create_default_context(cafile=self.path)

    def _sign(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        extensions: Sequence[x509.ExtensionType],
        days: int,
    ) -> x509.Certificate:
        now = datetime.now(UTC)
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=365))
            .not_valid_after(now + timedelta(days=days))
        )
        # Python 3.13 verifies strictly, and wants both.
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in [*extensions, *identifiers]:
            builder = builder.add_extension(extension, critical=extension in _AUTHORITY)
        return builder.sign(self._key, hashes.SHA256())


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
