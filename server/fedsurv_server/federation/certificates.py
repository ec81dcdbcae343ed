"""A private certificate authority. It vouches for one coordinator and its sites, and nothing else."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedsurv.link.keys import Credentials, new_key

# Hospital clocks are not all right.
BACKDATED = timedelta(hours=1)


@dataclass(frozen=True)
class Authority:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @staticmethod
    def create(lifetime: timedelta) -> "Authority":
        key, name = new_key(), _name("fedsurv authority")
        builder = _builder(name, name, key.public_key(), lifetime)
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        return Authority(key, builder.sign(key, hashes.SHA256()))

    def coordinator_credentials(self, host: str, lifetime: timedelta) -> Credentials:
        """With a new key, which is never stored."""
        key = new_key()
        try:
            reached_as: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            reached_as = x509.DNSName(host)
        builder = self._leaf(
            "fedsurv coordinator", key.public_key(), lifetime, ExtendedKeyUsageOID.SERVER_AUTH
        )
        builder = builder.add_extension(x509.SubjectAlternativeName([reached_as]), critical=False)
        return Credentials.of(self.certificate, builder.sign(self.key, hashes.SHA256()), key)

    def certify_site(self, key: ec.EllipticCurvePublicKey, lifetime: timedelta) -> x509.Certificate:
        """For dialling only, so that a site cannot pose as the coordinator."""
        builder = self._leaf("fedsurv site", key, lifetime, ExtendedKeyUsageOID.CLIENT_AUTH)
        return builder.sign(self.key, hashes.SHA256())

    def certify_peer(
        self, key: ec.EllipticCurvePublicKey, host_name: str, lifetime: timedelta
    ) -> x509.Certificate:
        builder = self._leaf(
            "fedsurv peer", key, lifetime, ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH
        )
        builder = builder.add_extension(
            x509.SubjectAlternativeName([x509.DNSName(host_name)]), critical=False
        )
        return builder.sign(self.key, hashes.SHA256())

    def _leaf(
        self, name: str, key: ec.EllipticCurvePublicKey, lifetime: timedelta, *usages: x509.ObjectIdentifier
    ) -> x509.CertificateBuilder:
        return (
            _builder(_name(name), self.certificate.subject, key, lifetime)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=True)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False
            )
        )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePublicKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer, subject, key, x509.random_serial_number(), now - BACKDATED, now + lifetime
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
