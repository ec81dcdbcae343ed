"""A federation's folder: its authority's key, its address and its members."""

from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Literal

from cryptography import x509
from pydantic import ValidationError

from fedsurv.errors import InputError
from fedsurv.files import check_new_folder, check_not_another_accounts, remove_partial_files, write_atomically
from fedsurv.link.keys import Credentials, certificate_text, key_text, read_key
from fedsurv.link.roster import (
    Address,
    Card,
    CertificateText,
    Invitation,
    Roster,
    expiry,
    has_expired,
    key_id,
    split_address,
)
from fedsurv.locks import SharedLock
from fedsurv.schema import Schema, explain, read_json
from fedsurv_server.federation.certificates import Authority

REGISTER_FILE, KEY_FILE = "federation.json", "authority.key"
AUTHORITY_LIFETIME = timedelta(days=30 * 365)
# The coordinator's own certificate is made anew for each run, so it never needs renewing.
COORDINATOR_LIFETIME = timedelta(days=365)


class Member(Schema):
    card: Card
    certificate: CertificateText
    revoked: bool = False


class _Register(Schema):
    format: Literal[1]
    address: Address | None
    authority: CertificateText
    members: list[Member]

    @cached_property
    def names_by_key(self) -> dict[str, str]:
        return {member.card.link_key: member.card.name for member in self.members if not member.revoked}

    @cached_property
    def roster(self) -> Roster:
        return Roster(
            authority=self.authority, cards=[each.card for each in self.members if not each.revoked]
        )

    @cached_property
    def revoked(self) -> set[str]:
        """A name that was enrolled again, with a new key, is not among them."""
        return {member.card.name for member in self.members} - set(self.names_by_key.values())


class Federation:
    def __init__(self, path: Path) -> None:
        if not (path / REGISTER_FILE).is_file():
            raise InputError(f"{path} is not a federation; make one with `fedsurv federation init`")
        check_not_another_accounts(path)
        self.path = path
        self._lock = SharedLock(path / "federation.lock")
        self._cached: tuple[tuple[int, ...], _Register] | None = None

    @staticmethod
    def create(path: Path, address: str | None) -> "Federation":
        authority = Authority.create(AUTHORITY_LIFETIME)
        try:
            register = _Register(
                format=1, address=address, authority=certificate_text(authority.certificate), members=[]
            )
        except ValidationError as error:
            raise InputError(f"--{explain(error)[0]}") from error
        check_new_folder(path)
        path.mkdir(parents=True, exist_ok=True)
        check_not_another_accounts(path)
        write_atomically(path / KEY_FILE, key_text(authority.key), private=True)
        write_atomically(path / REGISTER_FILE, register.model_dump_json(indent=2))
        return Federation(path)

    @property
    def address(self) -> str | None:
        return self._register.address

    @property
    def members(self) -> list[Member]:
        return self._register.members

    @property
    def revoked(self) -> set[str]:
        return self._register.revoked

    @property
    def roster(self) -> Roster:
        if not self._current:
            raise InputError(f"{self.path} has no site yet; add one with `fedsurv federation enrol`")
        return self._register.roster

    def enrol(self, card: Card, lifetime: timedelta) -> None:
        with self._lock:
            if any(member.revoked and member.card.link_key == card.link_key for member in self.members):
                raise InputError(
                    "this key has been revoked; the site must make a new home with `fedsurv-site init`"
                )
            cards = [member.card for member in self._current.values()]
            if card in cards:
                return
            try:
                Roster(authority=self._register.authority, cards=[*cards, card])
            except ValidationError as error:
                raise InputError(f"{card.name!r} cannot be enrolled: {explain(error)[0]}") from error
            self._save([*self.members, self._certified(card, lifetime)])

    def renew(self, name: str, lifetime: timedelta) -> None:
        with self._lock:
            self._replace(name, self._certified(self._member(name).card, lifetime))

    def revoke(self, name: str) -> None:
        with self._lock:
            self._replace(name, self._member(name).model_copy(update={"revoked": True}))

    def move(self, address: str) -> None:
        """The roster does not hold the address, so approvals stay valid."""
        try:
            split_address(address)
        except ValueError as error:
            raise InputError(f"--address: {error}") from error
        with self._lock:
            self._write(self._register.model_copy(update={"address": address}))

    def card(self, name: str) -> Card:
        return self._member(name).card

    def invitation(self, name: str) -> Invitation:
        certificate = self._member(name).certificate
        if has_expired(certificate):
            raise InputError(f"the certificate of {name!r} has expired; run `fedsurv federation renew` first")
        return Invitation(format=1, address=self.address, certificate=certificate, roster=self.roster)

    def credentials(self) -> Credentials:
        assert self.address
        return self._authority().coordinator_credentials(split_address(self.address)[0], COORDINATOR_LIFETIME)

    def identify(self, certificate: x509.Certificate) -> str | None:
        """TLS has checked the signature and the dates. The key says which site it is."""
        return self._register.names_by_key.get(key_id(certificate.public_key()))

    def why_absent(self, name: str) -> str:
        certificate = self._member(name).certificate
        return (
            f"certificate expired on {expiry(certificate):%Y-%m-%d}"
            if has_expired(certificate)
            else "not connected"
        )

    @property
    def _register(self) -> _Register:
        """Read again whenever the file changes, so that a revocation reaches a running coordinator."""
        status = (self.path / REGISTER_FILE).stat()
        version = (status.st_ino, status.st_mtime_ns, status.st_size)
        if not self._cached or self._cached[0] != version:
            self._cached = version, read_json(self.path / REGISTER_FILE, _Register)
        return self._cached[1]

    @property
    def _current(self) -> dict[str, Member]:
        return {member.card.name: member for member in self.members if not member.revoked}

    def _member(self, name: str) -> Member:
        if name not in self._current:
            raise InputError(f"no site named {name!r} is enrolled; see `fedsurv federation list`")
        return self._current[name]

    def _authority(self) -> Authority:
        key = read_key(self.path / KEY_FILE)
        return Authority(key, x509.load_pem_x509_certificate(self._register.authority.encode()))

    def _certified(self, card: Card, lifetime: timedelta) -> Member:
        authority = self._authority()
        if card.address:
            certificate = authority.certify_peer(card.public_key, card.host_name, lifetime)
        else:
            certificate = authority.certify_site(card.public_key, lifetime)
        return Member(card=card, certificate=certificate_text(certificate))

    def _replace(self, name: str, changed: Member) -> None:
        self._save([changed if member == self._member(name) else member for member in self.members])

    def _save(self, members: list[Member]) -> None:
        self._write(self._register.model_copy(update={"members": members}))

    def _write(self, register: _Register) -> None:
        remove_partial_files(self.path, ".*")
        write_atomically(self.path / REGISTER_FILE, register.model_dump_json(indent=2))
