"""Numbers as 128-bit integers with 64 binary places, so that sums are exact and masks cancel.

Each is a row of four base 2^32 digits, lowest first, in two's complement. Four narrow numbers, which are
whole and fit in 32 bits, can share one. They add up side by side as long as their totals fit too.
"""

import numpy as np
from numpy.typing import NDArray

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.study.limits import NUMBER_BYTES

Digits = NDArray[np.uint32]

DIGITS = NUMBER_BYTES // 4
BASE = 2**32
# Thousands of sites can add values this large without wrapping around.
LARGEST = 2.0**50


def encode(values: Floats) -> Digits:
    """From (n,) to (n, 4), rounding towards zero."""
    if not (abs(values) < LARGEST).all():
        raise OverflowError("a value is too large or not finite")
    fraction, whole = np.modf(abs(values))
    halves = np.column_stack([fraction * 2.0**64, whole]).astype("<u8")
    return _negated(halves, values < 0).view("<u4")


def decode(digits: Digits) -> Floats:
    negative = is_negative(digits)
    fraction, whole = _negated(digits.view("<u8"), negative).astype(np.float64).T
    return np.asarray((whole + fraction * 2.0**-64) * np.where(negative, -1, 1))


def encode_narrow(values: Floats) -> Digits:
    """Narrow numbers, from (n,) to (ceil(n / 4), 4)."""
    if not (abs(values) < BASE // 2).all():
        raise OverflowError("a value is too large or not finite")
    return carry(np.pad(values.astype(np.int64), (0, -len(values) % DIGITS)).reshape(-1, DIGITS))


def decode_narrow(digits: Digits) -> Floats:
    """Four for each row. A negative one has borrowed from the next, which an offset gives back."""
    return carry(digits.astype(np.int64) + BASE // 2).ravel().astype(np.float64) - BASE // 2


def is_negative(digits: Digits) -> Bools:
    return digits[:, -1] >= BASE // 2


def from_bytes(content: bytes, numbers: int) -> Digits:
    if len(content) != numbers * NUMBER_BYTES:
        raise ValueError(f"it holds {len(content):,} bytes where {numbers * NUMBER_BYTES:,} are due")
    return np.frombuffer(content, "<u4").reshape(numbers, DIGITS)


def carry(digits: Ints) -> Digits:
    """Reduce digits of any size and sign, modulo 2^128."""
    digits = digits.copy()
    for place in range(DIGITS - 1):
        digits[:, place + 1] += digits[:, place] >> 32
    return digits.astype("<u4")


def _negated(halves: NDArray[np.uint64], where: Bools) -> NDArray[np.uint64]:
    """In two's complement: flip every bit, and add one."""
    flipped = halves ^ (-where.astype(np.int64)).view(np.uint64)[:, None]
    flipped[:, 0] += where
    flipped[:, 1] += where & (flipped[:, 0] == 0)
    return flipped
