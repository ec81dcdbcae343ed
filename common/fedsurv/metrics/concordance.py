"""Concordance in O(n log n). scikit-survival's is quadratic, and serves as the oracle."""

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.curves import Curves, ProportionalCurves

MAX_COMPARISON_TIMES = 500


def harrell_c(time: Floats, event: Bools, risk: Floats) -> float:
    """Harrell et al. (1996). Tied risks count one half; NaN if no pair is comparable."""
    order, outlived_by = _by_falling_time(time, event)
    cases = np.flatnonzero(event[order])
    return _share(_concordant(risk[order], cases, outlived_by[cases]), outlived_by[cases].sum())


def antolini_c(time: Floats, event: Bools, curves: Curves) -> float:
    """Antolini et al. (2005): each pair is ranked by predicted survival at the earlier time.

    With more than ``MAX_COMPARISON_TIMES`` distinct event times, neighbouring events share the time at
    which curves are read, which keeps the cost near linear. Which pairs count is always exact.
    """
    if isinstance(curves, ProportionalCurves):
        return harrell_c(time, event, curves.risk)
    order, outlived_by = _by_falling_time(time, event)
    cases = np.flatnonzero(event[order])
    if not len(cases):
        return np.nan
    starts = np.flatnonzero(np.diff(outlived_by[cases], prepend=-1))
    starts = starts[:: -(-len(starts) // MAX_COMPARISON_TIMES)]

    concordant = 0.0
    for group in np.split(cases, starts[1:]):
        risk = curves.risk_at(time[order[group[len(group) // 2]]])[order[: group[-1] + 1]]
        common = outlived_by[group[0]]
        outliving_all = np.sort(risk[:common])
        below = np.searchsorted(outliving_all, risk[group], side="left")
        up_to = np.searchsorted(outliving_all, risk[group], side="right")
        concordant += (below.sum() + up_to.sum()) / 2
        if outlived_by[group[-1]] > common:
            concordant += _concordant(risk[common:], group - common, outlived_by[group] - common)
    return _share(concordant, outlived_by[cases].sum())


def _share(concordant: float, pairs: int) -> float:
    return float(concordant / pairs) if pairs else np.nan


def _by_falling_time(time: Floats, event: Bools) -> tuple[Ints, Ints]:
    """An order in which those who outlive an event come first, and how many do for each position.

    A patient censored at the time of an event has outlived it.
    """
    order = np.lexsort((event, -time))
    time, event = time[order], event[order]
    is_new = np.concatenate([[True], (time[1:] != time[:-1]) | (event[1:] != event[:-1])])
    return order, np.maximum.accumulate(np.where(is_new, np.arange(len(time)), 0))


def _concordant(risk: Floats, cases: Ints, prefix: Ints) -> float:
    """Over all cases, how many of the first ``prefix`` risks are lower, with ties as halves.

    This walks a wavelet matrix of the ranks from the highest bit down, for all cases at once.
    """
    ranks = np.unique(risk, return_inverse=True)[1]
    wanted, start, end, lower = ranks[cases], np.zeros_like(prefix), prefix, 0
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_zero = (ranks >> bit) & 1 == 0
        zeros = np.concatenate([[0], np.cumsum(is_zero)])
        is_one = (wanted >> bit) & 1 == 1
        lower += (zeros[end] - zeros[start])[is_one].sum()
        start = np.where(is_one, zeros[-1] + start - zeros[start], zeros[start])
        end = np.where(is_one, zeros[-1] + end - zeros[end], zeros[end])
        ranks = np.concatenate([ranks[is_zero], ranks[~is_zero]])
    return float(lower + (end - start).sum() / 2)
