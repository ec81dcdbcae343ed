"""AdFed's two halves of a round: L2 in local training, and L1 where the weights are combined.

Weights are indexed by fold, feature and candidate. The last feature is the intercept, which has no penalty.
"""

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.models.linear import Loss, logistic_loss
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import RiskSets
from fedsurv.study import Study

FOLDS = 5
SEARCH_ROUNDS = 40


def loss_of(study: Study, response: Response) -> Loss:
    return (
        logistic_loss(response, study.outcome.horizon)
        if study.classifies
        else RiskSets(response, "breslow").loss
    )


def local_steps(
    features: Floats, loss: Loss, weights: Floats, rates: Floats, ridges: Floats, steps: int
) -> Floats:
    """For one fold. The ridge is applied implicitly, which is stable at any rate."""
    for _ in range(steps if len(features) else 0):
        slopes = loss(features @ weights[:-1] + weights[-1])[1] * rates / len(features)
        weights = np.vstack(
            [(weights[:-1] - features.T @ slopes) / (1 + rates * ridges), weights[-1] - slopes.sum(axis=0)]
        )
    return weights


def combine(total: Weights, rates: Floats, ridges: Floats, lassos: Floats) -> Floats:
    """With one local step this is proximal gradient descent on the pooled elastic net."""
    mean = total["weights"] / np.maximum(total["patients"], 1)[:, None, None]
    threshold = rates * lassos / (1 + rates * ridges)
    mean[:, :-1] = np.sign(mean[:, :-1]) * np.maximum(abs(mean[:, :-1]) - threshold, 0) + 0.0
    return mean
