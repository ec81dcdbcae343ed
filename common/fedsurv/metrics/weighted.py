"""Scores that weight patients by the inverse of their chance of being still followed.

That chance is estimated on the scored patients themselves, as R's riskRegression and timeROC do, so
their follow-up may be longer than that of the training rows.
"""

import numpy as np
from sksurv import metrics

from fedsurv.arrays import Bools, Floats
from fedsurv.curves import Curves

TIME_POINTS = 50
# Censoring weights explode among the last few patients, so integrals stop before them.
LAST_QUANTILE = 0.95


def brier(time: Floats, event: Bools, curves: Curves, horizon: float) -> float:
    """Graf et al. (1999); NaN if follow-up ends before the horizon."""
    time = _outlast_final_time(time, event)
    if horizon >= time.max():
        return np.nan
    times = np.array([horizon])
    if horizon < time.min():
        return float(np.mean((1 - curves.survival(times)) ** 2))
    outcome = _outcome_until(horizon, time, event)
    return float(metrics.brier_score(outcome, outcome, curves.survival(times), times)[1][0])


def integrated_brier(time: Floats, event: Bools, curves: Curves) -> float:
    time = _outlast_final_time(time, event)
    times = np.unique(np.linspace(time.min(), _last_time(time), TIME_POINTS))
    if len(times) < 2:
        return np.nan
    outcome = _outcome_until(times[-1], time, event)
    return float(metrics.integrated_brier_score(outcome, outcome, curves.survival(times), times))


def integrated_auc(time: Floats, event: Bools, curves: Curves) -> float:
    """Cumulative/dynamic AUC (Uno et al. 2007), averaged over the distribution of event times."""
    time = _outlast_final_time(time, event)
    event_times = time[event & (time <= _last_time(time)) & (time < time.max())]
    if not len(event_times):
        return np.nan
    times = np.unique(np.quantile(event_times, np.linspace(0, 1, TIME_POINTS + 1)[1:], method="lower"))
    risk = 1 - curves.survival(times) if curves.may_cross else curves.risk
    outcome = _outcome_until(times[-1], time, event)
    return float(metrics.cumulative_dynamic_auc(outcome, outcome, risk, times, tied_tol=0)[1])


def _outlast_final_time(time: Floats, event: Bools) -> Floats:
    """Patients censored at the end of the study are known to be event-free at that time."""
    return np.where(~event & (time == time.max()), np.nextafter(time.max(), np.inf), time)


def _last_time(time: Floats) -> float:
    latest = min(np.quantile(time, LAST_QUANTILE), np.nextafter(time.max(), 0))
    return float(max(latest, time.min()))


def _outcome_until(last: float, time: Floats, event: Bools) -> np.ndarray:
    """scikit-survival's outcome array, made safe for scores up to ``last``.

    What happens later does not enter those scores. Turning it into one common event avoids the
    library's refusals of a zero censoring weight and of a sample without events.
    """
    later = time > last
    columns = [event | later, np.where(later, time.max(), time)]
    return np.rec.fromarrays(columns, dtype=[("event", bool), ("time", float)])
