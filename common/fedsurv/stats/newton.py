"""Maximising the partial likelihood from its sums, wherever they are worked out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Bools, Floats, Weights

MAX_EVALUATIONS = 40
# Stop when a step promises less gain than this. It is still taken, which squares the remaining error.
SMALLEST_GAIN = 1e-8
# A feature is aliased when earlier ones leave it less than this information per event.
SMALLEST_INFORMATION = 1e-9
LARGEST_STEP = 10.0  # per standard deviation of a feature


@dataclass(frozen=True)
class Maximum:
    coef: Floats
    estimable: Bools
    null_log_likelihood: float
    converged: bool


def maximise(sums_at: Callable[[Floats], Weights], terms: int, events: float, penalty: float) -> Maximum:
    """Newton's method with step halving, on standardised features. ``penalty`` is a ridge on the total."""
    coef, ridge = np.zeros(terms), penalty * np.eye(terms)
    sums = sums_at(coef)
    null = best = float(sums["log_likelihood"][0])
    free = _estimable(sums["information"] + ridge, events)
    step = newton_step(sums, coef, free, penalty)
    for _ in range(MAX_EVALUATIONS - 1):
        if newton_step(sums, coef, free, penalty) @ (sums["score"] - penalty * coef) < SMALLEST_GAIN:
            return Maximum(coef + step, free, null, converged=True)
        step *= LARGEST_STEP / max(LARGEST_STEP, abs(step).max())
        tried = sums_at(coef + step)
        reached = float(tried["log_likelihood"][0] - penalty / 2 * np.sum((coef + step) ** 2))
        if reached >= best - 1e-12 * abs(best):
            coef, sums, best = coef + step, tried, reached
            step = newton_step(sums, coef, free, penalty)
        else:
            step /= 2
    return Maximum(coef, free, null, converged=False)


def newton_step(sums: Weights, coef: Floats, free: Bools, penalty: float) -> Floats:
    information = (sums["information"] + penalty * np.eye(len(coef)))[np.ix_(free, free)]
    step = np.zeros(len(coef))
    step[free] = np.linalg.lstsq(information, (sums["score"] - penalty * coef)[free], rcond=1e-15)[0]
    return step


def _estimable(information: Floats, events: float) -> Bools:
    """Of collinear features the earliest is kept, as in R."""
    left, free = information.copy(), np.zeros(len(information), dtype=bool)
    for term in range(len(left)):
        if left[term, term] > SMALLEST_INFORMATION * max(events, information[term, term]):
            free[term] = True
            left -= np.outer(left[term], left[term]) / left[term, term]
    return free
