"""Sums over the range of event times at which each patient is at risk."""

from typing import Any

import numpy as np
from scipy import sparse

from fedsurv.arrays import Floats, Ints


def by_group(group: Ints, groups: int) -> Any:
    """Return a sparse matrix (groups, rows) whose product with an array adds up its rows by group."""
    return sparse.csc_array((np.ones(len(group)), group, np.arange(len(group) + 1)), (groups, len(group)))


class Prefixes:
    """One range [0, stop) of ``size`` positions for each entry of ``stop``."""

    def __init__(self, stop: Ints, size: int) -> None:
        self._stop = stop
        self._by_stop = by_group(stop, size + 1)

    def sum_within(self, by_position: Floats) -> Floats:
        """Sum over each range's positions, from shape (size, ...) to (ranges, ...)."""
        running = np.concatenate([np.zeros((1, *by_position.shape[1:])), by_position.cumsum(axis=0)])
        return np.asarray(running[self._stop])

    def sum_covering(self, by_range: Floats) -> Floats:
        """Sum over the ranges that hold each position, from shape (ranges, ...) to (size, ...)."""
        return np.asarray((self._by_stop @ by_range)[:0:-1].cumsum(axis=0)[::-1])


class Spans:
    """Ranges [start, stop) of ``size`` positions, as under delayed entry.

    One very high risk would swamp a running total, and leave nothing of the others after a subtraction. So
    each range is cut into aligned blocks whose lengths are powers of two, and only those are added.
    """

    def __init__(self, start: Ints, stop: Ints, size: int) -> None:
        # Blocks are numbered as in a heap: block b is made of blocks 2b and 2b + 1.
        self._size = size
        self._leaves = 1 << size.bit_length()
        low, high = start + self._leaves, stop + self._leaves
        spans = []
        blocks = []
        for _ in range(self._leaves.bit_length()):
            for block, at_edge in ((low, low % 2 == 1), (high - 1, high % 2 == 1)):
                spans.append(np.flatnonzero(at_edge & (low < high)))
                blocks.append(block[spans[-1]])
            low, high = (low + 1) // 2, high // 2
        places = np.concatenate(spans), np.concatenate(blocks)
        self._blocks_of_range = sparse.csr_array(
            (np.ones(len(places[0])), places), shape=(len(start), 2 * self._leaves)
        )

    def sum_within(self, by_position: Floats) -> Floats:
        """Sum over each range's positions, from shape (size, ...) to (ranges, ...)."""
        blocks = np.zeros((2 * self._leaves, *by_position.shape[1:]))
        blocks[self._leaves : self._leaves + self._size] = by_position
        for level in reversed(range(self._leaves.bit_length() - 1)):
            halves = blocks[2 << level : 4 << level]
            blocks[1 << level : 2 << level] = halves[::2] + halves[1::2]
        return np.asarray(self._blocks_of_range @ blocks)

    def sum_covering(self, by_range: Floats) -> Floats:
        """Sum over the ranges that hold each position, from shape (ranges, ...) to (size, ...)."""
        blocks = self._blocks_of_range.T @ by_range
        for level in range(self._leaves.bit_length() - 1):
            blocks[2 << level : 4 << level] += np.repeat(blocks[1 << level : 2 << level], 2, axis=0)
        return np.asarray(blocks[self._leaves : self._leaves + self._size])


class Lingering:
    """``Prefixes``, of which some go on to the end with the weight ``fading[position] * own[range]``."""

    def __init__(self, stop: Ints, fading: Floats, own: Floats) -> None:
        self._before = Prefixes(stop, len(fading))
        self._after = Prefixes(len(fading) - stop, len(fading))  # counted from the end
        self._fading = fading
        self._own = own

    def sum_within(self, by_position: Floats) -> Floats:
        later = self._after.sum_within(scale_rows(by_position, self._fading)[::-1])
        return self._before.sum_within(by_position) + scale_rows(later, self._own)

    def sum_covering(self, by_range: Floats) -> Floats:
        earlier = self._after.sum_covering(scale_rows(by_range, self._own))[::-1]
        return self._before.sum_covering(by_range) + scale_rows(earlier, self._fading)


def scale_rows(array: Floats, factors: Floats) -> Floats:
    return np.asarray((array.T * factors).T)
