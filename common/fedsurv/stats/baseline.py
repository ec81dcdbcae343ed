"""The baseline hazard of a proportional hazards model, from sums per interval that add across sites.

Plain events over exposure would assume a constant hazard within each interval, and misplace the curve
where most deaths come early. So each event is weighted by the mean risk set of its interval over the
risk set at its time. For one site the cumulative hazard at the edges is then R's; for sites of one
patient it is the piecewise exponential estimate.
"""

import numpy as np

from fedsurv.arrays import Floats, Ints, Shapes, Weights
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import RiskSets, Ties
from fedsurv.stats.timegrid import interval_of, sum_by_interval

Grids = list[list[float]]  # edges by stratum; none for a stratum with too few patients
# A diverging coefficient must not overflow the sums.
LOG_RISK_BOUND = 15.0


def baseline_shapes(grids: Grids) -> Shapes:
    return {str(stratum): (2, len(edges) - 1) for stratum, edges in enumerate(grids) if edges}


def baseline_sums(log_risk: Floats, response: Response, stratum: Ints, grids: Grids, ties: Ties) -> Weights:
    risk = np.exp(np.clip(log_risk, -2 * LOG_RISK_BOUND, LOG_RISK_BOUND))
    return {
        str(number): _sums(risk[stratum == number], response[stratum == number], np.array(edges), ties)
        for number, edges in enumerate(grids)
        if edges
    }


def cumulative_hazards(sums: Weights, grids: Grids, edges: Floats) -> Floats:
    """A row per stratum, at ``edges``. A stratum without a grid gets the others' mean."""
    rows, sizes = {}, []
    for name, (events, exposure) in sums.items():
        grid = grids[int(name)]
        hazard = np.divide(events, exposure, out=np.zeros_like(events), where=exposure > 0)
        rows[int(name)] = np.interp(edges, grid, np.append(0.0, np.cumsum(hazard)))
        sizes.append(exposure.sum() + 1e-12)
    mean = np.average(list(rows.values()), axis=0, weights=sizes)
    return np.array([rows.get(stratum, mean) for stratum in range(len(grids))])


def _sums(risk: Floats, response: Response, edges: Floats, ties: Ties) -> Floats:
    """Weighted events, and exposure in units of each interval's width."""
    if not len(response):
        return np.zeros((2, len(edges) - 1))
    sets, entry = RiskSets(response, ties), np.maximum(response.entered, 0)
    hazard = sum_by_interval(sets.time, 1 / sets.sum_at_risk(risk), edges)
    exposure = np.maximum(_exposure(risk, response.stop, edges) - _exposure(risk, entry, edges), 0)
    followed = np.diff(np.clip(edges, entry.min(), response.stop.max()))
    mean_at_risk = np.divide(exposure, followed, out=np.zeros_like(exposure), where=followed > 0)
    return np.array([hazard * mean_at_risk, exposure / np.diff(edges)])


def _exposure(risk: Floats, until: Floats, edges: Floats) -> Floats:
    ending = sum_by_interval(until, risk, edges)
    passing = np.append(np.cumsum(ending[::-1])[::-1][1:], 0.0)
    partial = sum_by_interval(until, risk * (until - edges[interval_of(until, edges)]), edges)
    return np.asarray(partial + passing * np.diff(edges))
