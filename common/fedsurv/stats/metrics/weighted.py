"""Scores that weight patients by their inverse probability of remaining uncensored.

That probability is estimated on the scored patients themselves, as R's riskRegression and timeROC do, so
their follow-up may be longer than that of the training rows.
"""

import numpy as np

from fedsurv.arrays import BLOCK_ROWS, Floats, blocks
from fedsurv.stats.censoring import Censoring, Status, own_status
from fedsurv.stats.curves import Curves, since_entry
from fedsurv.stats.metrics.concordance import rank_among
from fedsurv.stats.response import Response

TIME_POINTS = 50
# Censoring weights explode among the last few patients, so integrals stop before them.
LAST_QUANTILE = 0.95


def brier(response: Response, curves: Curves, horizon: float) -> float:
    """Return the Brier score of Graf et al. (1999), or NaN if follow-up ends before the horizon.

    For one curve S_i per patient, y_i an event by the horizon t, and G the reverse Kaplan-Meier estimate,

        BS(t) = mean_i w_i (1 - S_i(t) - y_i)^2

    The weight w_i is 1 / G just before the earlier of t and the patient's time. It is 0 for a patient who was
    censored before t. Under delayed entry, S_i and G are conditional on the patient's entry, and only those
    who could be followed from then to t count.
    """
    response, curves = since_entry(response, curves, horizon)
    status = own_status(response, horizon)
    return _squared_error(status, curves, horizon) / len(response) if status else np.nan


def integrated_brier(response: Response, curves: Curves) -> float:
    """Return the Brier score's mean over time (Graf et al. 1999), or NaN if follow-up has no length.

    It is the integral of BS(t) from a to b, divided by b - a, by the trapezoidal rule. Here a is the shortest
    follow-up and b its ``LAST_QUANTILE``.
    """
    first, last = response.stop.min(), _last_time(response)
    if last <= first:
        return np.nan
    times = np.linspace(first, last, TIME_POINTS)
    if response.start is not None:
        scores = np.array([brier(response, curves, time) for time in times])
        known = scores[~np.isnan(scores)]
        return float(np.trapezoid(known) / (len(known) - 1)) if len(known) > 1 else np.nan
    censoring = Censoring(response, last)
    errors = np.zeros(TIME_POINTS)
    for rows in blocks(len(response)):
        block_curves = curves[rows]
        errors += [_squared_error(censoring.status(time, rows), block_curves, time) for time in times]
    return float(np.trapezoid(errors) / (TIME_POINTS - 1) / len(response))


def integrated_auc(response: Response, curves: Curves) -> float:
    """Return the cumulative/dynamic AUC (Uno et al. 2007), averaged over the distribution of event times.

    At a time t, the cases i have had the event and the controls j are still event-free. With the weights w of
    the Brier score, and ties as halves,

        AUC(t) = sum_ij w_i 1[risk_i(t) > risk_j(t)] / (sum_i w_i * controls)

    Each of up to ``TIME_POINTS`` quantiles of the event times is weighted by the rise in the incidence
    since the one before. The result is NaN without events.
    """
    event_times = response.stop[response.event & (response.stop <= _last_time(response))]
    if not len(event_times):
        return np.nan
    times = np.unique(np.quantile(event_times, np.linspace(0, 1, TIME_POINTS + 1)[1:], method="lower"))
    event_mass = np.diff(response.incidence(times), prepend=0)
    if response.start is not None or response.has_competing:
        areas = np.array([_auc_since_entry(response, curves, time) for time in times])
        known = ~np.isnan(areas) & (event_mass > 0)
        return float(np.average(areas[known], weights=event_mass[known])) if known.any() else np.nan
    starts = np.zeros(1, dtype=np.int64)
    if not curves.may_cross:
        # In order of risk, a block's cases outrank all controls of earlier blocks. Ties stay in one block.
        order = np.argsort(curves.risk)
        response = response[order]
        curves = curves[order]
        starts = np.unique(np.searchsorted(curves.risk, curves.risk[::BLOCK_ROWS]))
    censoring = Censoring(response, times[-1])
    concordant, cases, controls = np.zeros((3, len(times)))
    for rows in map(slice, starts, [*starts[1:], None]):
        block_curves = curves[rows]
        counts = [_pairs(censoring.status(time, rows), block_curves.risk_at(time)) for time in times]
        block_concordant, block_cases, block_controls = np.transpose(counts)
        concordant += block_concordant + block_cases * controls
        cases += block_cases
        controls += block_controls
    return float(np.average(concordant / cases / controls, weights=event_mass))


def _auc_since_entry(response: Response, curves: Curves, time: float) -> float:
    """Under delayed entry or competing risks the controls' weights differ too."""
    from sklearn.metrics import roc_auc_score

    response, curves = since_entry(response, curves, time)
    if not (status := own_status(response, time)) or not status[0].any():
        return np.nan
    return float(roc_auc_score(status[0], curves.risk_at(time), sample_weight=status[1]))


def _squared_error(status: Status, curves: Curves, time: float) -> float:
    failed, weight = status
    return float(weight @ (curves.failure_at(time) - failed) ** 2)


def _pairs(status: Status, risk: Floats) -> tuple[float, float, float]:
    """Return the weight of the concordant pairs, that of the cases, and the number of controls."""
    failed, weight = status
    controls = np.sort(risk.compress(~failed & (weight > 0)))
    cases = np.flatnonzero(failed)
    cases = cases[np.argsort(risk[cases])]
    return float(weight[cases] @ rank_among(controls, risk[cases])), weight[cases].sum(), len(controls)


def _last_time(response: Response) -> float:
    return float(min(np.quantile(response.stop, LAST_QUANTILE), np.nextafter(response.stop.max(), -1)))
