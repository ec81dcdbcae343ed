"""Scores that weight patients by the inverse of their chance of being still followed.

That chance is estimated on the scored patients themselves, as R's riskRegression and timeROC do, so
their follow-up may be longer than that of the training rows.
"""

import numpy as np

from fedsurv.arrays import BLOCK_ROWS, Floats, blocks
from fedsurv.stats.censoring import Censoring, Status, own_status
from fedsurv.stats.curves import Curves
from fedsurv.stats.metrics.concordance import rank_among
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import kaplan_meier

TIME_POINTS = 50
# Censoring weights explode among the last few patients, so integrals stop before them.
LAST_QUANTILE = 0.95


def brier(response: Response, curves: Curves, horizon: float) -> float:
    """Graf et al. (1999); NaN if follow-up ends before the horizon."""
    status = own_status(response, horizon)
    return _squared_error(status, curves, horizon) / len(response) if status else np.nan


def integrated_brier(response: Response, curves: Curves) -> float:
    first, last = response.stop.min(), _last_time(response)
    if last <= first:
        return np.nan
    censoring, times = Censoring(response, last), np.linspace(first, last, TIME_POINTS)
    errors = np.zeros(TIME_POINTS)
    for rows in blocks(len(response)):
        own = curves[rows]
        errors += [_squared_error(censoring.status(time, rows), own, time) for time in times]
    return float(np.trapezoid(errors) / (TIME_POINTS - 1) / len(response))


def integrated_auc(response: Response, curves: Curves) -> float:
    """Cumulative/dynamic AUC (Uno et al. 2007), averaged over the distribution of event times."""
    event_times = response.stop[response.event & (response.stop <= _last_time(response))]
    if not len(event_times):
        return np.nan
    times = np.unique(np.quantile(event_times, np.linspace(0, 1, TIME_POINTS + 1)[1:], method="lower"))
    failing = -np.diff(kaplan_meier(response.stop, response.event, times), prepend=1)
    starts = np.zeros(1, dtype=np.int64)
    if not curves.may_cross:
        # In order of risk, a block's cases outrank all controls of earlier blocks. Ties stay in one block.
        order = np.argsort(curves.risk)
        response, curves = response[order], curves[order]
        starts = np.unique(np.searchsorted(curves.risk, curves.risk[::BLOCK_ROWS]))
    censoring, (concordant, cases, controls) = Censoring(response, times[-1]), np.zeros((3, len(times)))
    for rows in map(slice, starts, [*starts[1:], None]):
        own = curves[rows]
        counts = np.transpose([_pairs(censoring.status(time, rows), own.risk_at(time)) for time in times])
        concordant += counts[0] + counts[1] * controls
        cases, controls = cases + counts[1], controls + counts[2]
    return float(np.average(concordant / cases / controls, weights=failing))


def _squared_error(status: Status, curves: Curves, time: float) -> float:
    failed, weight = status
    return float(weight @ (curves.failure_at(time) - failed) ** 2)


def _pairs(status: Status, risk: Floats) -> tuple[float, float, float]:
    """The concordant pairs and the cases, both weighted, and the controls, whose weights are all equal."""
    failed, weight = status
    controls, cases = np.sort(risk.compress(~failed & (weight > 0))), np.flatnonzero(failed)
    cases = cases[np.argsort(risk[cases])]
    return float(weight[cases] @ rank_among(controls, risk[cases])), weight[cases].sum(), len(controls)


def _last_time(response: Response) -> float:
    return float(min(np.quantile(response.stop, LAST_QUANTILE), np.nextafter(response.stop.max(), -1)))
