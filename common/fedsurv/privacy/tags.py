"""Linear tags, by which a site knows that a total is the sum of the sites' shares.

The sites share a key that the coordinator lacks. Site i tags its share s_i with <r, s_i> + pad_i modulo a
prime, where r and the pads are drawn from that key and the occasion. So the tags add up to the tag of the
total. The pads hide r, and the prime is wider than any total, so a total that was changed by d passes only
if <r, d> is guessed. Each element of r has 64 bits, which makes that chance 2^-64.
"""

import secrets as random
from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap, aes_key_wrap

from fedsurv.privacy.fixed_point import Digits, from_bytes, is_negative
from fedsurv.privacy.pairwise import KEY_BYTES, PairwiseSecrets, derive_key, stream
from fedsurv.study.limits import NUMBER_BYTES

PRIME = 2**130 - 5
# A tag travels as two numbers, each narrow enough that the sum over all sites cannot wrap around.
TAG_NUMBERS = 2
SEALED_BYTES = KEY_BYTES + 8
_LOW_BITS = 96
_PAD_BYTES = 32
# Products of two 16-bit limbs, added over this many rows, are exact in a double on any BLAS kernel.
_EXACT_ROWS = 2**20


def deal_key(secrets: PairwiseSecrets, opening: bytes) -> list[bytes]:
    """A new key for one run, sealed for each site of the roster in turn."""
    key = random.token_bytes(KEY_BYTES)
    return [
        aes_key_wrap(secrets.key_with(site, _sealing(secrets.name, opening)), key) for site in secrets.sites
    ]


def open_key(secrets: PairwiseSecrets, dealer: str, sealed: bytes, opening: bytes) -> bytes:
    try:
        return aes_key_unwrap(secrets.key_with(dealer, _sealing(dealer, opening)), sealed)
    except InvalidUnwrap:
        raise ValueError(f"the key for tags was not dealt by {dealer!r} for this run") from None


class Tagger:
    """For one occasion. A site is given by its place in the roster."""

    def __init__(self, key: bytes, occasion: bytes, sites: int) -> None:
        self._key = derive_key(key, occasion)
        self._pads = stream(derive_key(self._key, b"pads"), _PAD_BYTES * sites)

    def tag(self, summed: Digits, own: Iterable[tuple[int, Digits]]) -> int:
        """Of one share, or of a total. ``own`` has each contributor, with its figures that are not summed."""
        tag = self._product(summed, b"sums")
        for place, figures in own:
            tag += int.from_bytes(self._pads[_PAD_BYTES * place : _PAD_BYTES * (place + 1)])
            tag += self._product(figures, b"site %d" % place) if len(figures) else 0
        return tag % PRIME

    def _product(self, digits: Digits, use: bytes) -> int:
        """<r, digits> as an exact integer, from products of 16-bit limbs."""
        r = np.frombuffer(stream(derive_key(self._key, use), 8 * len(digits)), "<u2").reshape(-1, 4)
        limbs = np.empty((len(digits), 9))
        limbs[:, :8] = digits.view("<u2")
        limbs[:, 8] = -1.0 * is_negative(digits)  # the sign, worth -2^128
        product = 0
        for start in range(0, len(digits), _EXACT_ROWS):
            rows = slice(start, start + _EXACT_ROWS)
            for first, sums in enumerate((r[rows].T.astype(np.float64) @ limbs[rows]).tolist()):
                product += sum(int(each) << 16 * (first + second) for second, each in enumerate(sums))
        return product


def tag_digits(tag: int) -> Digits:
    high, low = divmod(tag, 2**_LOW_BITS)
    return from_bytes(b"".join(part.to_bytes(NUMBER_BYTES, "little") for part in (low, high)), TAG_NUMBERS)


def read_tag(digits: Digits) -> int:
    """One tag, or the sum of several."""
    low, high = (int.from_bytes(row.tobytes(), "little") for row in digits)
    return (low + (high << _LOW_BITS)) % PRIME


def _sealing(dealer: str, opening: bytes) -> bytes:
    return b"fedsurv tag key " + opening + dealer.encode()
