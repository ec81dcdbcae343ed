"""Concordance in O(n log n). scikit-survival's is quadratic, and serves as the oracle.

A pair is comparable if one patient has the event while the other is at risk and outlives it. Tied risks
count one half. Pairs are counted as two numbers: the concordant, and the comparable.
"""

from collections.abc import Iterator

import numpy as np

from fedsurv.arrays import BLOCK_ROWS, Bools, Floats, Ints
from fedsurv.stats.curves import Curves

READINGS = 500


def harrell_c(time: Floats, event: Bools, risk: Floats, entry: Floats | None = None) -> float:
    """Harrell et al. (1996)."""
    return _share(Comparable(time, event, entry).pairs(risk))


def antolini_c(
    time: Floats, event: Bools, curves: Curves, entry: Floats | None = None, readings: int = READINGS
) -> float:
    """Antolini et al. (2005): each pair is ranked by predicted survival at the earlier time."""
    return _share(Comparable(time, event, entry).antolini_pairs(curves, readings))


class Comparable:
    """Each case's partners, as the start of an order: those who outlive it, minus those yet to enter.

    A patient censored at the time of an event has outlived it. Cases are in order of time, and ``among``
    picks some of them.
    """

    def __init__(self, time: Floats, event: Bools, entry: Floats | None) -> None:
        order = np.lexsort((event, -time))
        places = np.flatnonzero(event[order])[::-1]
        self._cases = order[places]
        self._time = time[self._cases]
        outlived_by = places[np.searchsorted(self._time, self._time, "right") - 1]
        self._orders = [(1, order, outlived_by)]
        if entry is not None:
            by_entry = np.argsort(-entry)
            self._orders.append((-1, by_entry, np.searchsorted(-entry[by_entry], -self._time, "right")))

    def pairs(self, risk: Floats, among: slice = slice(None)) -> Floats:
        own, counts = risk[self._cases[among]], np.zeros(2)
        for sign, order, prefixes in self._orders if len(own) else ():
            prefix = prefixes[among]
            # Neighbouring cases share most partners, and one sort serves for those.
            common, ordered = prefix[-1], risk[order[: prefix[0]]]
            concordant = rank_among(np.sort(ordered[:common]), np.sort(own)).sum()
            concordant += _lower_in_prefix(ordered[common:], own, prefix - common).sum()
            counts += sign * np.array([concordant, prefix.sum()])
        return counts

    def pairs_by_patient(self, risk: Floats, among: slice = slice(None)) -> Floats:
        """The pairs that each patient is in, on either side."""
        cases, counts = self._cases[among], np.zeros((2, len(risk)))
        for sign, order, prefixes in self._orders:
            prefix = prefixes[among]
            outlives = np.searchsorted(-prefix, -np.arange(len(order)))
            counts[:, cases] += sign * np.array([_lower_in_prefix(risk[order], risk[cases], prefix), prefix])
            counts[:, order] += sign * np.array(
                [_lower_in_prefix(-risk[cases], -risk[order], outlives), outlives]
            )
        return counts

    def antolini_pairs(self, curves: Curves, readings: int = READINGS) -> Floats:
        if not curves.may_cross:
            return self.pairs(curves.risk)
        return sum((self.pairs(*reading) for reading in self.read(curves, readings)), np.zeros(2))

    def read(self, curves: Curves, readings: int) -> Iterator[tuple[Floats, slice]]:
        """Risks at every distinct event time, or at an even selection, with the cases nearest to each.

        That keeps the cost near linear. Which pairs count is exact all the same.
        """
        distinct = np.unique(self._time)
        step = max(1, -(-len(distinct) // readings))
        times = distinct[step // 2 :: step]
        ends = [0, *np.searchsorted(self._time, (times[1:] + times[:-1]) / 2), None]
        for at, time in enumerate(times):
            yield curves.risk_at(time), slice(ends[at], ends[at + 1])


def rank_among(ordered: Floats, values: Floats) -> Floats:
    """How many of ``ordered`` are lower than each value, with ties as halves."""
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2


def _share(pairs: Floats) -> float:
    return float(pairs[0] / pairs[1]) if pairs[1] else np.nan


def _lower_in_prefix(risk: Floats, own: Floats, prefix: Ints) -> Floats:
    """For each of ``own``, how many of the first ``prefix`` risks are lower, with ties as halves."""
    if not prefix.any():
        return np.zeros(len(own))
    if len(risk) <= BLOCK_ROWS:
        return _by_wavelet(risk, own, prefix)
    # Split at the median, until a part stays in the cache.
    median = np.partition(risk, len(risk) // 2)[len(risk) // 2]
    low, high = risk < median, risk > median
    below, above = (np.append(0, side.cumsum())[prefix] for side in (low, high))
    lower = (own == median) * (below + prefix - above) / 2 + (own > median) * (prefix - above)
    for side, asking, among in ((low, own < median, below), (high, own > median, above)):
        at = np.flatnonzero(asking)
        lower[at] += _lower_in_prefix(risk.compress(side), own[at], among[at])
    return np.asarray(lower)


def _by_wavelet(risk: Floats, own: Floats, prefix: Ints) -> Floats:
    """Walks a wavelet matrix of the ranks from the highest bit down, for all of ``own`` at once."""
    ranks = np.unique(np.concatenate([risk, own]), return_inverse=True)[1].astype(np.int32)
    bits, (ranks, wanted) = int(ranks.max()).bit_length(), np.split(ranks, [len(risk)])
    ends = np.array([np.zeros_like(prefix), prefix], dtype=np.int32)
    lower, zeros = np.zeros(len(own), dtype=np.int32), np.zeros(len(risk) + 1, dtype=np.int32)
    for bit in reversed(range(bits)):
        is_zero, is_one = ranks & (1 << bit) == 0, (wanted >> bit) & 1
        np.cumsum(is_zero, out=zeros[1:])
        before = zeros.take(ends)
        lower += (before[1] - before[0]) * is_one
        ends = before + (zeros[-1] + ends - 2 * before) * is_one
        ranks = np.concatenate([ranks.compress(is_zero), ranks.compress(~is_zero)])
    return np.asarray(lower + (ends[1] - ends[0]) / 2)
