"""Losses of many linear models at once, for cross-validating them side by side.

Each takes a score per patient and model. It gives each model's total loss, and the slope in each score.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from fedsurv.arrays import Floats
from fedsurv.cohort import Cohort
from fedsurv.inference.horizon import own_status

Loss = Callable[[Floats], tuple[Floats, Floats]]


def logistic_loss(cohort: Cohort, horizon: float) -> Loss:
    """For an event by the horizon. Those censored before it count through the others' weights."""
    failed, weight = own_status(cohort, horizon) or (cohort.event, np.zeros(len(cohort)))

    def loss(scores: Floats) -> tuple[Floats, Floats]:
        observed = failed[:, None]
        return weight @ (np.logaddexp(0, scores) - observed * scores), weight[:, None] * (
            expit(scores) - observed
        )

    return loss


def cox_loss(cohort: Cohort, horizon: float) -> Loss:
    """The negative log partial likelihood, with Breslow's rule for ties."""
    times = np.sort(cohort.time[cohort.event])
    seen = np.searchsorted(times, cohort.time, side="right")

    def loss(scores: Floats) -> tuple[Floats, Floats]:
        scores = np.maximum(scores - scores.max(axis=0, initial=-np.inf), -300)
        at_risk = cohort.at_risk(np.exp(scores), times)
        hazard = np.vstack([np.zeros(scores.shape[1]), np.cumsum(1 / at_risk, axis=0)])[seen]
        return np.log(at_risk).sum(axis=0) - cohort.event @ scores, np.exp(scores) * hazard - cohort.event[
            :, None
        ]

    return loss


LOSSES = {"logistic": logistic_loss, "cox": cox_loss}
