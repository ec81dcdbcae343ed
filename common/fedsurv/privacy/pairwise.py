"""The secret that each pair of sites shares, and the keys and streams that are drawn from one."""

from collections.abc import Mapping

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF, HKDFExpand

KEY_BYTES = 32


class PairwiseSecrets:
    """One site's. ``public_keys`` has every site of the roster, this one too."""

    def __init__(self, name: str, key: X25519PrivateKey, public_keys: Mapping[str, bytes]) -> None:
        self.name = name
        self.sites = sorted(public_keys)
        # HKDF's first half is the same for every use, so it is done here, once.
        self._secrets = {
            other: HKDF.extract(SHA256(), None, key.exchange(X25519PublicKey.from_public_bytes(public)))
            for other, public in public_keys.items()
        }

    def key_with(self, other: str, use: bytes) -> bytes:
        return derive_key(self._secrets[other], use)


def derive_key(secret: bytes, use: bytes) -> bytes:
    return HKDFExpand(SHA256(), KEY_BYTES, use).derive(secret)


def stream(key: bytes, length: int) -> bytes:
    """Each key makes one stream, so the nonce can be fixed."""
    return Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor().update(bytes(length))
