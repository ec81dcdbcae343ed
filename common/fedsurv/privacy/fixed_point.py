"""Numbers as 128-bit integers with 64 binary places, so that sums are exact and masks cancel.

Each is four base 2^32 digits, lowest first, in two's complement. A message ends with a zero, whose
total shows whether the masks cancelled.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fedsurv.arrays import Ints, Shapes, Weights

Digits = NDArray[np.uint32]

DIGITS = 4
BASE = 2**32
# Thousands of sites can add values this large without wrapping around.
LARGEST = 2.0**50
_PLACES = np.array([2.0**-64, 2.0**-32, 1.0, 2.0**32])


def length(shapes: Shapes) -> int:
    return sum(math.prod(shape) for shape in shapes.values()) + 1


def encode(arrays: Weights) -> Digits:
    values = np.concatenate([*(arrays[name].ravel() for name in sorted(arrays)), [0.0]])
    if not (abs(values) < LARGEST).all():
        raise OverflowError("a value is too large or not finite")
    digits = np.floor(abs(values)[:, None] / _PLACES) % BASE
    return carry(digits.astype(np.int64) * np.where(values < 0, -1, 1)[:, None])


def decode_total(shares: Iterable[Digits], shapes: Shapes) -> Weights:
    total, count = np.zeros((length(shapes), DIGITS), dtype=np.int64), 0
    for share in shares:
        total, count = total + share, count + 1
    sign = np.where(carry(total)[:, -1] < BASE // 2, 1, -1)
    digits = carry(total * sign[:, None]) * _PLACES
    values = sign * (digits[:, 0] + digits[:, 1] + digits[:, 2] + digits[:, 3])
    if values[-1] or abs(values).max() > count * LARGEST:
        raise ValueError("the masks did not cancel, or the total is out of range")
    names = sorted(shapes)
    parts = np.split(values, np.cumsum([math.prod(shapes[name]) for name in names], dtype=int))
    return {name: part.reshape(shapes[name]) for name, part in zip(names, parts, strict=False)}


def carry(digits: Ints) -> Digits:
    """Reduce digits of any size and sign, modulo 2^128."""
    digits = digits.copy()
    for place in range(DIGITS - 1):
        digits[:, place + 1] += digits[:, place] >> 32
    return (digits & (BASE - 1)).astype(np.uint32)
