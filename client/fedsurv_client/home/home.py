"""A site's home folder: its keys, its federation, its policy and its records."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedsurv.errors import InputError
from fedsurv.files import check_new_folder, check_not_another_accounts, write_atomically
from fedsurv.link.keys import Credentials, key_text, new_key, read_key
from fedsurv.link.roster import Card, Invitation, check_name, expiry, has_expired, key_id, split_address
from fedsurv.locks import SharedLock
from fedsurv.privacy.pairwise import PairwiseSecrets
from fedsurv.protocol.plan import Plan
from fedsurv.schema import read_json
from fedsurv_client.home.audit_log import AuditLog
from fedsurv_client.home.policy import Policy, load_policy
from fedsurv_client.home.records import read_record, read_records

CARD, INVITATION, POLICY = "site.json", "invitation.json", "policy.toml"
LINK_KEY, MASK_KEY = "link.key", "mask.key"
LOCK, SERVICE_LOCK = "records.lock", "run.lock"
FILES = (CARD, INVITATION, POLICY, LINK_KEY, MASK_KEY, LOCK, SERVICE_LOCK)


class Home:
    def __init__(self, path: Path, *, only_reading: bool = False) -> None:
        if not any((path / name).is_file() for name in (CARD, INVITATION)):
            raise InputError(f"{path} is not a site's home; make one with `fedsurv-site init`")
        if not only_reading:
            check_not_another_accounts(path)
        self.path = path
        # Held while records are read and then written, by whichever process does it.
        self.lock = SharedLock(path / LOCK)
        self.log = AuditLog(path, self.lock)

    @cached_property
    def card(self) -> Card:
        return read_record(
            self.path / CARD, Card, "Restore it, or copy the site's request file in its place."
        )

    @staticmethod
    def create(path: Path, name: str, address: str | None = None) -> "Home":
        try:
            check_name(name)
            if address:
                split_address(address)
        except ValueError as error:
            raise InputError(str(error)) from error
        check_new_folder(path)
        path.mkdir(parents=True, exist_ok=True)
        check_not_another_accounts(path)
        path.chmod(0o700)
        key, mask_key = new_key(), X25519PrivateKey.generate()
        card = Card.signed(name, key, mask_key.public_key().public_bytes_raw(), address)
        write_atomically(path / LINK_KEY, key_text(key), private=True)
        write_atomically(path / MASK_KEY, mask_key.private_bytes_raw().hex(), private=True)
        write_atomically(path / POLICY, Policy().to_toml(), private=True)
        AuditLog(path, SharedLock(path / LOCK)).start(site=name, fingerprint=card.fingerprint)
        write_atomically(path / CARD, card.model_dump_json(indent=2), private=True)
        return Home(path)

    def join(
        self, file: Path, confirm_leaving: Callable[[Invitation], None] = lambda held: None
    ) -> Invitation:
        """``confirm_leaving`` raises unless the site is to leave its federation for another."""
        invitation = read_json(file, Invitation)
        certificate = x509.load_pem_x509_certificate(invitation.certificate.encode())
        if key_id(certificate.public_key()) != self.card.link_key or self.card not in invitation.roster.cards:
            raise InputError(f"{file} was not made for the site {self.card.name!r} and its keys")
        try:
            certificate.verify_directly_issued_by(
                x509.load_pem_x509_certificate(invitation.roster.authority.encode())
            )
        except (ValueError, InvalidSignature) as error:
            raise InputError(f"{file}: its certificate is not signed by its own authority") from error
        _check_current(invitation)
        held, _ = read_records(self.path.glob(INVITATION), Invitation)
        if held and held[0].roster.authority != invitation.roster.authority:
            confirm_leaving(held[0])
        with self.lock:
            self.log.append("joined", address=invitation.address, roster=invitation.roster.fingerprint)
            write_atomically(self.path / INVITATION, invitation.model_dump_json(indent=2), private=True)
        return invitation

    @property
    def invitation(self) -> Invitation:
        path = self.path / INVITATION
        if not path.is_file():
            raise InputError(
                f"the site at {self.path} is in no federation yet; run `fedsurv-site join` first"
            )
        return read_record(path, Invitation, "Run `fedsurv-site join` with the invitation again.")

    @property
    def policy(self) -> Policy:
        return load_policy(self.path / POLICY)

    def require_allowed(self, plan: Plan, patients: int | None) -> None:
        """For a command at the site. The message names what the policy objects to."""
        if objections := self.policy.objections(plan, len(self.invitation.roster.cards), patients):
            raise InputError("\n  ".join([f"{self.path / POLICY} does not allow this study:", *objections]))

    def credentials(self) -> Credentials:
        invitation = self.invitation
        _check_current(invitation)
        return Credentials(
            invitation.roster.authority, invitation.certificate, key_text(read_key(self.path / LINK_KEY))
        )

    def secrets(self) -> PairwiseSecrets:
        try:
            key = X25519PrivateKey.from_private_bytes(bytes.fromhex((self.path / MASK_KEY).read_text()))
        except (FileNotFoundError, ValueError):
            raise InputError(
                f"{self.path / MASK_KEY} is missing or damaged; restore it from a backup"
            ) from None
        return PairwiseSecrets(
            self.card.name,
            key,
            {each.name: bytes.fromhex(each.mask_key) for each in self.invitation.roster.cards},
        )


def _check_current(invitation: Invitation) -> None:
    if has_expired(invitation.certificate):
        raise InputError(
            f"this site's certificate expired on {expiry(invitation.certificate):%Y-%m-%d}. Ask the "
            "coordinator to renew it and send a new invitation, then run `fedsurv-site join`. If that date "
            "is yet to come, this machine's clock is wrong"
        )
