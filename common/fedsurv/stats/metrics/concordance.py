"""Concordance in O(n log n). scikit-survival's is quadratic, and serves as the oracle.

A pair is comparable if one patient has the event while the other is at risk and outlives it. Tied risks
count one half. Pairs are counted as two numbers: the concordant, and the comparable.
"""

from collections.abc import Iterator

import numpy as np

from fedsurv.arrays import BLOCK_ROWS, Bools, Floats, Ints
from fedsurv.stats.curves import Curves
from fedsurv.stats.response import COMPETING, Response

READINGS = 500


def time_for_pairs(response: Response) -> Floats:
    """A patient with a competing event outlives every case, never becoming one (Wolbers et al. 2009)."""
    return np.where(response.cause == COMPETING, np.inf, response.stop)


def harrell_c(time: Floats, event: Bools, risk: Floats, entry: Floats | None = None) -> float:
    """Return the C-index of Harrell et al. (1996), or NaN if no pair is comparable.

    All arrays have shape (patients,). Over the comparable pairs, in which i has the event and j outlives it,

        C = mean(1[risk_i > risk_j] + 1[risk_i = risk_j] / 2)
    """
    return _concordance(Comparable(time, event, entry).pairs(risk))


def antolini_c(
    time: Floats, event: Bools, curves: Curves, entry: Floats | None = None, readings: int = READINGS
) -> float:
    """Return the time-dependent C-index of Antolini et al. (2005), or NaN if no pair is comparable.

    All arrays have shape (patients,). Over the comparable pairs, in which i has the event at t_i,

        C = mean(1[S_i(t_i) < S_j(t_i)] + 1[S_i(t_i) = S_j(t_i)] / 2)

    With more distinct event times than ``readings``, the curves are read at a nearby event time.
    """
    return _concordance(Comparable(time, event, entry).antolini_pairs(curves, readings))


class Comparable:
    """The comparable pairs of a set of patients, held without listing them.

    A case is a patient with the event. Those who outlive it are a prefix of the patients in order of falling
    time. Those yet to enter, who are subtracted, are a prefix in order of falling entry. A patient censored
    at the time of an event has outlived it. Cases are in order of time, and ``among`` selects some of them.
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
        """Count the concordant and the comparable pairs, as shape (2,), for risks of shape (patients,)."""
        case_risk = risk[self._cases[among]]
        counts = np.zeros(2)
        for sign, order, prefixes in self._orders if len(case_risk) else ():
            prefix = prefixes[among]
            # Neighbouring cases share most partners, and one sort serves for those.
            common = prefix[-1]
            ordered = risk[order[: prefix[0]]]
            concordant = rank_among(np.sort(ordered[:common]), np.sort(case_risk)).sum()
            concordant += _lower_in_prefix(ordered[common:], case_risk, prefix - common).sum()
            counts += sign * np.array([concordant, prefix.sum()])
        return counts

    def pairs_by_patient(self, risk: Floats, among: slice = slice(None)) -> Floats:
        """Count the concordant and the comparable pairs that each patient is in, as shape (2, patients)."""
        cases = self._cases[among]
        counts = np.zeros((2, len(risk)))
        for sign, order, prefixes in self._orders:
            prefix = prefixes[among]
            outlives = np.searchsorted(-prefix, -np.arange(len(order)))
            counts[:, cases] += sign * np.array([_lower_in_prefix(risk[order], risk[cases], prefix), prefix])
            counts[:, order] += sign * np.array(
                [_lower_in_prefix(-risk[cases], -risk[order], outlives), outlives]
            )
        return counts

    def antolini_pairs(self, curves: Curves, readings: int = READINGS) -> Floats:
        """Count as ``pairs`` does, but rank each pair by its curves at the case's time."""
        if not curves.may_cross:
            return self.pairs(curves.risk)
        return sum((self.pairs(*reading) for reading in self.read(curves, readings)), np.zeros(2))

    def read(self, curves: Curves, readings: int) -> Iterator[tuple[Floats, slice]]:
        """Yield all risks at each of at most ``readings`` event times, with the cases nearest to it.

        The times are evenly spaced among the distinct event times, which keeps the cost near linear. Which
        pairs are comparable is exact all the same.
        """
        distinct = np.unique(self._time)
        step = max(1, -(-len(distinct) // readings))
        times = distinct[step // 2 :: step]
        ends = [0, *np.searchsorted(self._time, (times[1:] + times[:-1]) / 2), None]
        for reading, time in enumerate(times):
            yield curves.risk_at(time), slice(ends[reading], ends[reading + 1])


def rank_among(ordered: Floats, values: Floats) -> Floats:
    """Count, for each value, the entries of the sorted ``ordered`` that are lower. A tie counts half."""
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2


def _concordance(pairs: Floats) -> float:
    concordant, comparable = pairs
    return float(concordant / comparable) if comparable else np.nan


def _lower_in_prefix(risk: Floats, queries: Floats, prefix: Ints) -> Floats:
    """Count, for each query q, the entries of ``risk[: prefix[q]]`` that are lower. A tie counts half."""
    if not prefix.any():
        return np.zeros(len(queries))
    if len(risk) <= BLOCK_ROWS:
        return _lower_by_wavelet(risk, queries, prefix)
    # Split at the median, until a part stays in the cache.
    median = np.partition(risk, len(risk) // 2)[len(risk) // 2]
    low = risk < median
    high = risk > median
    below, above = (np.append(0, side.cumsum())[prefix] for side in (low, high))
    lower = (queries == median) * (below + prefix - above) / 2 + (queries > median) * (prefix - above)
    for side, on_side, side_prefix in ((low, queries < median, below), (high, queries > median, above)):
        rows = np.flatnonzero(on_side)
        lower[rows] += _lower_in_prefix(risk.compress(side), queries[rows], side_prefix[rows])
    return np.asarray(lower)


def _lower_by_wavelet(risk: Floats, queries: Floats, prefix: Ints) -> Floats:
    """Count as ``_lower_in_prefix`` does, by walking a wavelet matrix of the ranks from its highest bit."""
    ranks = np.unique(np.concatenate([risk, queries]), return_inverse=True)[1].astype(np.int32)
    bits = int(ranks.max()).bit_length()
    ranks, query_ranks = np.split(ranks, [len(risk)])
    ends = np.array([np.zeros_like(prefix), prefix], dtype=np.int32)
    lower = np.zeros(len(queries), dtype=np.int32)
    zeros = np.zeros(len(risk) + 1, dtype=np.int32)
    for bit in reversed(range(bits)):
        is_zero = ranks & (1 << bit) == 0
        is_one = (query_ranks >> bit) & 1
        np.cumsum(is_zero, out=zeros[1:])
        before = zeros.take(ends)
        lower += (before[1] - before[0]) * is_one
        ends = before + (zeros[-1] + ends - 2 * before) * is_one
        ranks = np.concatenate([ranks.compress(is_zero), ranks.compress(~is_zero)])
    return np.asarray(lower + (ends[1] - ends[0]) / 2)
