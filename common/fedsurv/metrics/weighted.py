"""Scores that weight patients by the inverse of their chance of being still followed.

That chance is estimated on the scored patients themselves, as R's riskRegression and timeROC do, so
their follow-up may be longer than that of the training rows.
"""

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.cohort import Cohort
from fedsurv.curves import Curves
from fedsurv.inference.horizon import Censoring, Status
from fedsurv.metrics.concordance import rank_among
from fedsurv.timegrid import kaplan_meier

TIME_POINTS = 50
# Censoring weights explode among the last few patients, so integrals stop before them.
LAST_QUANTILE = 0.95


def brier(cohort: Cohort, curves: Curves, horizon: float) -> float:
    """Graf et al. (1999); NaN if follow-up ends before the horizon."""
    return _brier(Censoring(cohort, horizon).status(horizon), curves, horizon)


def integrated_brier(cohort: Cohort, curves: Curves) -> float:
    first, last = cohort.time.min(), _last_time(cohort)
    if last <= first:
        return np.nan
    censoring, times = Censoring(cohort, last), np.linspace(first, last, TIME_POINTS)
    scores = [_brier(censoring.status(time), curves, time) for time in times]
    return float(np.trapezoid(scores) / (TIME_POINTS - 1))


def integrated_auc(cohort: Cohort, curves: Curves) -> float:
    """Cumulative/dynamic AUC (Uno et al. 2007), averaged over the distribution of event times."""
    event_times = cohort.time[cohort.event & (cohort.time <= _last_time(cohort))]
    if not len(event_times):
        return np.nan
    times = np.unique(np.quantile(event_times, np.linspace(0, 1, TIME_POINTS + 1)[1:], method="lower"))
    # In order of risk, which makes the searches quick.
    order = np.argsort(curves.risk)
    censoring, curves = Censoring(cohort.outcomes[order], times[-1]), curves[order]
    areas = [_auc(censoring.status(time), curves.risk_at(time)) for time in times]
    failing = -np.diff(kaplan_meier(cohort.time, cohort.event, times), prepend=1)
    return float(np.average(areas, weights=failing))


def _brier(status: Status | None, curves: Curves, time: float) -> float:
    if status is None:
        return np.nan
    failed, weight = status
    return float(weight @ (curves.failure_at(time) - failed) ** 2 / len(weight))


def _auc(status: Status | None, risk: Floats) -> float:
    if status is None:
        return np.nan
    failed, weight = status
    controls, cases = np.sort(risk[~failed & (weight > 0)]), risk[failed]
    order = np.argsort(cases)
    return float(
        np.average(rank_among(controls, cases[order]), weights=weight[failed][order]) / len(controls)
    )


def _last_time(cohort: Cohort) -> float:
    return float(min(np.quantile(cohort.time, LAST_QUANTILE), np.nextafter(cohort.time.max(), -1)))
