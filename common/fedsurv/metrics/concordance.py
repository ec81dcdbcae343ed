"""Concordance in O(n log n). scikit-survival's is quadratic, and serves as the oracle.

A pair is comparable if one patient has the event while the other is at risk and outlives it. Tied risks
count one half. The ``pairs`` functions give the concordant and the comparable count.
"""

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.curves import Curves

READINGS = 500
Pairs = tuple[float, float]


def harrell_c(time: Floats, event: Bools, risk: Floats, entry: Floats | None = None) -> float:
    return _share(harrell_pairs(time, event, risk, entry))


def antolini_c(
    time: Floats, event: Bools, curves: Curves, entry: Floats | None = None, readings: int = READINGS
) -> float:
    if not curves.may_cross:
        return harrell_c(time, event, curves.risk, entry)
    return _share(antolini_pairs(time, event, curves, entry, reading_times(time[event], readings)))


def reading_times(event_times: Floats, most: int = READINGS) -> Floats:
    """Every distinct event time, or an even selection of them, which keeps the cost near linear."""
    distinct = np.unique(event_times)
    step = max(1, -(-len(distinct) // most))
    return distinct[step // 2 :: step]


def harrell_pairs(time: Floats, event: Bools, risk: Floats, entry: Floats | None = None) -> Pairs:
    """Harrell et al. (1996)."""
    cases, counts = np.flatnonzero(event), np.zeros(2)
    for sign, order, prefix in _comparable(time, event, entry, cases):
        counts += sign * np.array([_concordant(risk[order], risk[cases], prefix), prefix.sum()])
    return counts[0], counts[1]


def antolini_pairs(
    time: Floats, event: Bools, curves: Curves, entry: Floats | None, read_at: Floats
) -> Pairs:
    """Antolini et al. (2005): each pair is ranked by predicted survival at the earlier time.

    Curves are read at the nearest time of ``read_at``. Which pairs count is always exact.
    """
    cases, counts = np.flatnonzero(event), np.zeros(2)
    cases = cases[np.argsort(time[cases], kind="stable")]
    groups = np.split(np.arange(len(cases)), np.searchsorted(time[cases], (read_at[1:] + read_at[:-1]) / 2))
    comparable = _comparable(time, event, entry, cases)
    for reading, group in zip(read_at, groups, strict=False):
        if not len(group):
            continue
        risk = curves.risk_at(reading)
        for sign, order, prefixes in comparable:
            own, prefix = risk[cases[group]], prefixes[group]
            common = prefix.min()
            before_all = np.sort(risk[order[:common]])
            concordant = (
                np.sum(np.searchsorted(before_all, own) + np.searchsorted(before_all, own, "right")) / 2
            )
            concordant += _concordant(risk[order[common : prefix.max()]], own, prefix - common)
            counts += sign * np.array([concordant, prefix.sum()])
    return counts[0], counts[1]


def _share(pairs: Pairs) -> float:
    return float(pairs[0] / pairs[1]) if pairs[1] else np.nan


def _comparable(
    time: Floats, event: Bools, entry: Floats | None, cases: Ints
) -> list[tuple[int, Ints, Ints]]:
    """Each case's partners as the start of an order: those who outlive it, minus those yet to enter.

    A patient censored at the time of an event has outlived it.
    """
    order = np.lexsort((event, -time))
    is_new = np.append(True, (np.diff(time[order]) != 0) | (event[order][1:] != event[order][:-1]))[
        : len(time)
    ]
    outlived_by = np.empty(len(time), dtype=np.int64)
    outlived_by[order] = np.maximum.accumulate(np.where(is_new, np.arange(len(time)), 0))
    if entry is None:
        return [(1, order, outlived_by[cases])]
    by_entry = np.argsort(-entry)
    return [
        (1, order, outlived_by[cases]),
        (-1, by_entry, np.searchsorted(-entry[by_entry], -time[cases], "right")),
    ]


def _concordant(risk: Floats, own: Floats, prefix: Ints) -> float:
    """Over all cases, how many of the first ``prefix`` risks are lower than their own, with ties as halves.

    This walks a wavelet matrix of the ranks from the highest bit down, for all cases at once.
    """
    if not prefix.any():
        return 0.0
    ranks, wanted = np.split(np.unique(np.concatenate([risk, own]), return_inverse=True)[1], [len(risk)])
    start, end, lower = np.zeros_like(prefix), prefix, 0
    for bit in reversed(range(int(max(ranks.max(), wanted.max())).bit_length())):
        is_zero = (ranks >> bit) & 1 == 0
        zeros = np.concatenate([[0], np.cumsum(is_zero)])
        is_one = (wanted >> bit) & 1 == 1
        lower += (zeros[end] - zeros[start])[is_one].sum()
        start = np.where(is_one, zeros[-1] + start - zeros[start], zeros[start])
        end = np.where(is_one, zeros[-1] + end - zeros[end], zeros[end])
        ranks = np.concatenate([ranks[is_zero], ranks[~is_zero]])
    return float(lower + (end - start).sum() / 2)
