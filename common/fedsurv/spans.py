"""Sums over ranges of positions, without subtracting one running total from another.

Under delayed entry a patient is at risk for a range of event times. One very high risk would swamp a
running total, and leave nothing of the others after the subtraction. So each range is cut into aligned
blocks whose lengths are powers of two, and only those are added.
"""

import numpy as np
from scipy import sparse

from fedsurv.arrays import Floats, Ints


class Spans:
    """Ranges from ``start`` up to but not including ``stop``, among ``size`` positions."""

    def __init__(self, start: Ints, stop: Ints, size: int) -> None:
        # Blocks are numbered as in a heap: block b is made of blocks 2b and 2b + 1.
        self._size, self._leaves = size, 1 << size.bit_length()
        low, high = start + self._leaves, stop + self._leaves
        spans, blocks = [], []
        for _ in range(self._leaves.bit_length()):
            for block, at_edge in ((low, low % 2 == 1), (high - 1, high % 2 == 1)):
                spans.append(np.flatnonzero(at_edge & (low < high)))
                blocks.append(block[spans[-1]])
            low, high = (low + 1) // 2, high // 2
        places = np.concatenate(spans), np.concatenate(blocks)
        self._holds = sparse.csr_array(
            (np.ones(len(places[0])), places), shape=(len(start), 2 * self._leaves)
        )

    def sum_within(self, by_position: Floats) -> Floats:
        """For each range, the sum over its positions."""
        blocks = np.zeros((2 * self._leaves, *by_position.shape[1:]))
        blocks[self._leaves : self._leaves + self._size] = by_position
        for level in reversed(range(self._leaves.bit_length() - 1)):
            halves = blocks[2 << level : 4 << level]
            blocks[1 << level : 2 << level] = halves[::2] + halves[1::2]
        return np.asarray(self._holds @ blocks)

    def sum_covering(self, by_range: Floats) -> Floats:
        """For each position, the sum over the ranges that hold it."""
        blocks = self._holds.T @ by_range
        for level in range(self._leaves.bit_length() - 1):
            blocks[2 << level : 4 << level] += np.repeat(blocks[1 << level : 2 << level], 2, axis=0)
        return np.asarray(blocks[self._leaves : self._leaves + self._size])
