"""Keys and certificates for the link."""

from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from fedsurv.errors import InputError


@dataclass(frozen=True)
class Credentials:
    """One party's side of mutual TLS, as PEM text."""

    authority: str
    certificate: str
    private_key: str = field(repr=False)

    @staticmethod
    def of(
        authority: x509.Certificate, certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey
    ) -> "Credentials":
        return Credentials(certificate_text(authority), certificate_text(certificate), key_text(key))


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_text(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = load_pem_private_key(path.read_bytes(), password=None)
    except (OSError, ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{path} is missing, unreadable or damaged; restore it from a backup")
    return key


def certificate_text(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(Encoding.PEM).decode()
