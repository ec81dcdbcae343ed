"""Cumulative incidence under competing risks: from counts on the fine grid, and from a patient's hazards."""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.stats.life_table import Z_95, ProductLimit
from fedsurv.stats.timegrid import running_totals


@dataclass(frozen=True)
class IncidenceCurve:
    """Each has shape (times,)."""

    time: Floats
    incidence: Floats
    lower: Floats
    upper: Floats


def aalen_johansen(any_cause: ProductLimit, events: Floats, cuts: Ints) -> IncidenceCurve:
    """Of the cause that has ``events`` (cells,), at some edges, with a 95% band on the log-log scale.

    F(t) is the sum of S(u-) d1 / n up to t (Aalen and Johansen 1978). Its variance is the delta method's
    (Marubini and Valsecchi 1995): with a = S(u-) and b = F(t) - F(u), the sum of

        b^2 d / (n (n - d)) + a^2 d1 (n - d1) / n^3 - 2 a b d1 / n^2
    """
    at_risk = np.where(any_cause.table.events > 0, any_cause.at_risk, np.inf)
    hazard = events / at_risk
    before = any_cause.survival[:-1]
    incidence = running_totals(before * hazard)
    # The first cell is the instant of time zero, so events there leave no curve at zero before them.
    cuts = cuts[cuts > 0] if 1 in cuts or any_cause.table.events[0] else cuts
    later = incidence[cuts, None] - incidence[1:]
    terms = later**2 * np.diff(any_cause.greenwood()) + before * hazard / at_risk * (
        before * (1 - hazard) - 2 * later
    )
    variance = np.sum(terms * (np.arange(len(hazard)) < cuts[:, None]), axis=1)
    lower, upper = log_log_interval(1 - incidence[cuts], np.sqrt(np.maximum(variance, 0)))
    times = np.where(cuts > 1, any_cause.edges[cuts], 0)
    return IncidenceCurve(times, incidence[cuts], 1 - upper, 1 - lower)


def log_log_interval(survival: Floats, se: Floats) -> tuple[Floats, Floats]:
    """95%, for a chance with this standard error."""
    inside = (survival > 0) & (survival < 1)
    safe = np.where(inside, survival, 0.5)
    with np.errstate(over="ignore"):
        factor = np.exp(Z_95 * se * inside / -(safe * np.log(safe)))
    return survival**factor + 0 * se, survival ** (1 / factor) + 0 * se  # NaN where there is no error


def from_hazards(own: Floats, other: Floats, *, subdistribution: bool) -> tuple[Floats, Floats]:
    """The chance of no event, and the incidence, at each edge: (patients, intervals + 1).

    ``own`` and ``other`` have each cause's hazard in each interval, within which their ratio is constant.
    Two subdistribution models can add up to more than one. The competing event's then gives way, so that
    those who will have the event are free of any until they do.
    """
    if subdistribution:
        incidence = -np.expm1(-running_totals(own))
        return np.maximum(np.exp(-running_totals(other)), incidence[:, -1:]) - incidence, incidence
    both = own + other
    event_free = np.exp(-running_totals(both))
    share = np.divide(own, both, out=np.zeros(both.shape), where=both > 0)
    return event_free, running_totals(-np.diff(event_free) * share)


def incidence_slopes(own: Floats, other: Floats, *, subdistribution: bool) -> tuple[Floats, Floats]:
    """The derivatives of the incidence at the last edge by each cause's hazard in each interval."""
    event_free, incidence = from_hazards(own, other, subdistribution=subdistribution)
    if subdistribution:
        return np.broadcast_to(1 - incidence[:, -1:], own.shape), np.zeros(own.shape)
    later = incidence[:, -1:] - midway(incidence)
    return midway(event_free) - later, -later


def product_limit_sums(own: Floats, other: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Aalen and Johansen's incidence at each edge, from each cause's d / n in each interval.

    Then the derivatives by those two of its sums with the ``weights`` (sums, edges): (sums, intervals) each.
    """
    left = np.maximum(1 - own - other, 0)
    before = np.append(1, np.cumprod(left)[:-1])
    incidence = running_totals(before * own / np.maximum(own + other, 1))

    def after(per_edge: Floats) -> Floats:
        return np.asarray(per_edge[:, :0:-1].cumsum(axis=1)[:, ::-1])

    later = (after(weights * incidence) - after(weights) * incidence[1:]) / np.where(left > 0, left, np.inf)
    return incidence, after(weights) * before - later, -later


def midway(at_edges: Floats) -> Floats:
    return (at_edges[..., 1:] + at_edges[..., :-1]) / 2
