"""The baseline hazard of a proportional hazards model, from sums per interval that add across sites.

Plain events over exposure would assume a constant hazard within each interval, and misplace the curve
where most deaths come early. So each event is weighted by the mean risk set of its interval over the
risk set at its time. For one site the cumulative hazard at the edges is then R's; for sites of one
patient it is the piecewise exponential estimate.
"""

from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import RiskSets, Ties
from fedsurv.stats.timegrid import interval_of, sum_by_interval

Grids = dict[int, Floats]  # the edges of each stratum that has enough patients
# A diverging coefficient must not overflow the sums.
LOG_RISK_BOUND = 15.0


@dataclass(frozen=True)
class BaselineSums:
    """For one stratum, each of shape (intervals,). The hazard of an interval is their ratio."""

    events: Floats  # weighted
    exposure: Floats  # risk times time at risk, in units of the interval's width

    @staticmethod
    def zeros(edges: Floats) -> "BaselineSums":
        return BaselineSums(*np.zeros((2, len(edges) - 1)))


def baseline_sums(
    log_risk: Floats, response: Response, stratum: Ints, grids: Grids, ties: Ties
) -> dict[int, BaselineSums]:
    """``log_risk`` and ``stratum`` have shape (rows,)."""
    risk = np.exp(np.clip(log_risk, -2 * LOG_RISK_BOUND, LOG_RISK_BOUND))
    return {
        number: _sums(risk[stratum == number], response[stratum == number], edges, ties)
        for number, edges in grids.items()
    }


def cumulative_hazards(sums: dict[int, BaselineSums], grids: Grids, strata: int, edges: Floats) -> Floats:
    """The running sum of events over exposure: (strata, edges). A stratum without a grid gets the mean."""
    curves = {}
    for number, own in sums.items():
        hazard = np.divide(own.events, own.exposure, out=np.zeros_like(own.events), where=own.exposure > 0)
        curves[number] = np.interp(edges, grids[number], np.append(0.0, np.cumsum(hazard)))
    sizes = [own.exposure.sum() + 1e-12 for own in sums.values()]
    mean = np.average(list(curves.values()), axis=0, weights=sizes)
    return np.array([curves.get(stratum, mean) for stratum in range(strata)])


def _sums(risk: Floats, response: Response, edges: Floats, ties: Ties) -> BaselineSums:
    if not len(response):
        return BaselineSums.zeros(edges)
    sets = RiskSets(response, ties)
    entry = np.maximum(response.entered, 0)
    hazard = sum_by_interval(sets.time, sets.event_weight / sets.sum_at_risk(risk), edges)
    risk = sets.weighted(risk)
    exposure = np.maximum(_exposure(risk, response.stop, edges) - _exposure(risk, entry, edges), 0)
    followed = np.diff(np.clip(edges, entry.min(), response.stop.max()))
    mean_at_risk = np.divide(exposure, followed, out=np.zeros_like(exposure), where=followed > 0)
    return BaselineSums(hazard * mean_at_risk, exposure / np.diff(edges))


def _exposure(risk: Floats, until: Floats, edges: Floats) -> Floats:
    ending = sum_by_interval(until, risk, edges)
    passing = np.append(np.cumsum(ending[::-1])[::-1][1:], 0.0)
    partial = sum_by_interval(until, risk * (until - edges[interval_of(until, edges)]), edges)
    return np.asarray(partial + passing * np.diff(edges))
