"""Pairwise masks that cancel in the sum over all sites (Bonawitz et al. 2017, without dropouts)."""

import hashlib
from collections.abc import Mapping

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedsurv.privacy.fixed_point import Digits, carry

# Small masks are added many at a time, since NumPy's cost per call would outweigh the work.
BATCH_BYTES = 2**18


class Masker:
    """One site's masks. ``public_keys`` has every site of the roster, this one too."""

    def __init__(self, name: str, key: X25519PrivateKey, public_keys: Mapping[str, bytes]) -> None:
        # HKDF's first half is the same for every request, so it is done here, once.
        self._pairs: dict[int, list[HMAC]] = {1: [], -1: []}
        for other, public in public_keys.items():
            if other != name:
                secret = key.exchange(X25519PublicKey.from_public_bytes(public))
                extracted = HKDF.extract(hashes.SHA256(), None, secret)
                self._pairs[1 if name < other else -1].append(HMAC(extracted, hashes.SHA256()))

    def mask(self, digits: Digits, occasion: bytes) -> Digits:
        """An ``occasion`` must never be used for two different values."""
        masked, zeros = digits.astype(np.int64), bytes(digits.nbytes)
        info, batch = b"fedsurv mask 1" + hashlib.sha256(occasion).digest(), 1 + BATCH_BYTES // len(zeros)
        for sign, pairs in self._pairs.items():
            for start in range(0, len(pairs), batch):
                streams = b"".join(_stream(pair, info, zeros) for pair in pairs[start : start + batch])
                masked += sign * np.frombuffer(streams, "<u4").reshape(-1, *digits.shape).sum(0, np.int64)
        return carry(masked)


def _stream(pair: HMAC, info: bytes, zeros: bytes) -> bytes:
    """HKDF's second half, for one block (RFC 5869). Each key is used once, so the nonce can be fixed."""
    expanding = pair.copy()
    expanding.update(info + b"\x01")
    return Cipher(algorithms.ChaCha20(expanding.finalize(), bytes(16)), mode=None).encryptor().update(zeros)
