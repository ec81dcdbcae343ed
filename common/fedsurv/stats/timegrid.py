"""Sums over time intervals. An interval includes its end, and the first one also includes zero."""

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints


def interval_of(time: Floats, edges: Floats) -> Ints:
    return np.searchsorted(edges[1:-1], time, side="left")


def place_in(time: Floats, edges: Floats) -> tuple[Ints, Floats]:
    """Each time's interval, and the share of it that has passed by then."""
    interval = interval_of(time, edges)
    return interval, (time - edges[interval]) / np.diff(edges)[interval]


def sum_by_interval(time: Floats, weights: Floats | Bools, edges: Floats) -> Floats:
    return np.bincount(interval_of(time, edges), weights, len(edges) - 1).astype(np.float64)


def running_totals(counts: Floats) -> Floats:
    """From counts by interval to those up to each edge, along the last axis."""
    return np.cumsum(np.insert(counts, 0, 0, axis=-1), axis=-1)


def sums_between(per_interval: Floats, cuts: Ints, coarser: Ints) -> Floats:
    """From the intervals of ``cuts`` to those of some of them, along the last axis."""
    return np.add.reduceat(per_interval, np.searchsorted(cuts, coarser[:-1]), axis=-1)


def merge_sparse(edges: Floats, patients: Floats, minimum: float) -> Floats:
    """Join neighbouring intervals until each holds at least ``minimum`` of the patients."""
    kept, pending, remaining = [edges[0]], 0.0, patients.sum()
    for edge, ending in zip(edges[1:-1], patients, strict=False):
        pending, remaining = pending + ending, remaining - ending
        if pending >= minimum and remaining >= minimum:
            kept.append(edge)
            pending = 0.0
    return np.array([*kept, edges[-1]])
