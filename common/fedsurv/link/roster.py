"""Who is in a federation: the enrolment request that a site makes, and the invitation that it gets."""

import hashlib
import json
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Literal, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import AfterValidator, Field, model_validator

from fedsurv.schema import Schema

MAX_SITES = 1000
_SIGNATURE = ec.ECDSA(hashes.SHA256())


def check_name(name: str) -> str:
    if not (0 < len(name) <= 64 and name.isprintable() and name == name.strip()):
        raise ValueError("a site's name has 1 to 64 printable characters, and no space at either end")
    return name


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    bare = host.removeprefix("[").removesuffix("]")
    allowed = "-.:" if host == f"[{bare}]" else "-._"
    if not (
        address.isascii()
        and bare
        and all(character.isalnum() or character in allowed for character in bare)
        and port.isdigit()
        and 0 < int(port) < 2**16
    ):
        raise ValueError(f"{address!r} is not HOST:PORT, such as coordinator.example.org:8443")
    return bare, int(port)


def _check_address(address: str) -> str:
    split_address(address)
    return address


def _check_certificate(text: str) -> str:
    x509.load_pem_x509_certificate(text.encode())
    return text


Address = Annotated[str, AfterValidator(_check_address)]
CertificateText = Annotated[str, AfterValidator(_check_certificate)]
Hex = Annotated[str, Field(pattern="^([0-9a-f]{2})+$")]


class Card(Schema):
    """A site's name and public keys, signed by the site. It is also the request to enrol."""

    format: Literal[1]
    name: Annotated[str, AfterValidator(check_name)]
    link_key: Hex
    mask_key: Annotated[Hex, Field(min_length=64, max_length=64)]
    signature: Hex
    address: Address | None = None  # where its peers reach it

    @staticmethod
    def signed(name: str, key: ec.EllipticCurvePrivateKey, mask_key: bytes, address: str | None) -> "Card":
        return Card(
            format=1,
            name=name,
            link_key=key_id(key.public_key()),
            mask_key=mask_key.hex(),
            signature=sign(key, _statement(name, mask_key.hex(), address)),
            address=address,
        )

    @property
    def public_key(self) -> ec.EllipticCurvePublicKey:
        return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), bytes.fromhex(self.link_key))

    @property
    def fingerprint(self) -> str:
        return _fingerprint([self.name, self.link_key, self.mask_key, self.address or ""])

    @property
    def host_name(self) -> str:
        """What a peer's certificate is for. It follows from the key, so no peer can pose as another party."""
        return f"{hashlib.sha256(self.link_key.encode()).hexdigest()[:32]}.peer.invalid"

    def has_signed(self, statement: bytes, signature: str) -> bool:
        try:
            self.public_key.verify(bytes.fromhex(signature), statement, _SIGNATURE)
        except InvalidSignature:
            return False
        return True

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.has_signed(_statement(self.name, self.mask_key, self.address), self.signature):
            raise ValueError(f"the request of {self.name!r} was changed after the site signed it")
        return self


class Roster(Schema):
    authority: CertificateText
    cards: Annotated[list[Card], Field(min_length=1, max_length=MAX_SITES)]

    @cached_property
    def names(self) -> list[str]:
        return sorted(card.name for card in self.cards)

    @cached_property
    def fingerprint(self) -> str:
        """Covers keys and not certificates, so that a renewal leaves it unchanged."""
        return _fingerprint([self.authority, *sorted(card.fingerprint for card in self.cards)])

    def describe(self) -> str:
        lines = [
            f"  {card.fingerprint}  {card.name}  {card.address or ''}".rstrip()
            for card in sorted(self.cards, key=lambda card: card.name)
        ]
        return "\n".join([*lines, f"Roster fingerprint: {self.fingerprint}"])

    @model_validator(mode="after")
    def _check(self) -> Self:
        for field in ("name", "link_key", "mask_key"):
            if len({getattr(card, field).casefold() for card in self.cards}) < len(self.cards):
                raise ValueError(f"two sites have the same {field.replace('_', ' ')}")
        return self


class Invitation(Schema):
    format: Literal[1]
    address: Address | None
    certificate: CertificateText
    roster: Roster


def sign(key: ec.EllipticCurvePrivateKey, statement: bytes) -> str:
    return key.sign(statement, _SIGNATURE).hex()


def key_id(key: object) -> str:
    if not isinstance(key, ec.EllipticCurvePublicKey):
        return ""
    return key.public_bytes(serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint).hex()


def expiry(certificate: str) -> datetime:
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc


def has_expired(certificate: str) -> bool:
    return expiry(certificate) < datetime.now(UTC)


def _statement(name: str, mask_key: str, address: str | None) -> bytes:
    return json.dumps(["fedsurv site 1", name, mask_key, address]).encode()


def _fingerprint(parts: list[str]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).digest()[:16].hex("-", 2)
