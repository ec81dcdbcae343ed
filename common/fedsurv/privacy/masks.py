"""Pairwise masks that cancel in the sum over all sites (Bonawitz et al. 2017, without dropouts)."""

import hashlib
from collections.abc import Mapping

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedsurv.privacy.fixed_point import Digits, carry


class Masker:
    """One site's masks. ``public_keys`` has every site of the roster, this one too."""

    def __init__(self, name: str, key: X25519PrivateKey, public_keys: Mapping[str, bytes]) -> None:
        self._pairs = [
            (name < other, key.exchange(X25519PublicKey.from_public_bytes(public)))
            for other, public in public_keys.items()
            if other != name
        ]

    def mask(self, digits: Digits, occasion: bytes) -> Digits:
        """An ``occasion`` must never be used for two different values."""
        masked, zeros = digits.astype(np.int64), bytes(digits.nbytes)
        info = b"fedsurv mask 1" + hashlib.sha256(occasion).digest()
        for adds, secret in self._pairs:
            key = HKDF(hashes.SHA256(), length=32, salt=None, info=info).derive(secret)
            # Each key is used once, so the nonce can be fixed.
            stream = Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor().update(zeros)
            (np.add if adds else np.subtract)(
                masked, np.frombuffer(stream, "<u4").reshape(digits.shape), out=masked
            )
        return carry(masked)
