"""Limits on how steep a linear model may be while sites train it.

At steep weights a logistic gradient is the sum of the patients past a threshold, and two such sums differ
by one patient. A coordinator who also holds a site can bend the totals towards such weights.
"""

import numpy as np

from fedsurv.arrays import Floats, Weights

# The Euclidean length of the standardised coefficients. With uncorrelated features it is the standard
# deviation of the linear predictor, and this one would give an AUC of about 0.96.
LONGEST_COEF = 4.0
# For the linear predictor among a site's own patients.
LARGEST_SD = 4.0
LARGEST_MEAN = 10.0


def confined(coef: Floats, axis: int = 0) -> Floats:
    """The nearest coefficients that are no longer than the limit. Every party does this to every total."""
    length = np.sqrt(np.sum(coef * coef, axis=axis, keepdims=True))
    return np.asarray(coef * (LONGEST_COEF / np.maximum(length, LONGEST_COEF)))


def limit_notices(weights: Weights) -> list[str]:
    if np.linalg.norm(weights.get("coef", 0)) < LONGEST_COEF * (1 - 1e-9):
        return []
    return [
        "The coefficients reached the length that sites allow in rounds, which shrinks them as a larger "
        "ridge would. Either training diverged, or the covariates all but give away the outcome."
    ]


def tempered(predictors: Floats) -> Floats:
    """Each column of (rows, models), flattened and shifted as far as the limits need; mostly not at all.

    A bent total can understate a covariate's standard deviation, so that short coefficients are steep all
    the same. Only the site's rows show that. It is mended in silence, since a refusal would tell of them.
    """
    if not len(predictors):
        return predictors
    mean = predictors.mean(axis=0)
    sd = predictors.std(axis=0)
    within = (sd <= LARGEST_SD) & (abs(mean) <= LARGEST_MEAN)
    if within.all():
        return predictors
    flattened = (predictors - mean) * (LARGEST_SD / np.maximum(sd, LARGEST_SD))
    return np.where(within, predictors, flattened + mean.clip(-LARGEST_MEAN, LARGEST_MEAN))
