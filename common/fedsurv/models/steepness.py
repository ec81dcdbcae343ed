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
NORMAL_IQR = 1.349  # in standard deviations


def confined(coef: Floats, axis: int = 0) -> Floats:
    """The nearest coefficients that are no longer than the limit. Every party does this to every total."""
    length = np.sqrt(np.sum(coef * coef, axis=axis, keepdims=True))
    return np.asarray(coef * (LONGEST_COEF / np.maximum(length, LONGEST_COEF)))


def limit_notices(weights: Weights, tempered_patients: float) -> list[str]:
    """``tempered_patients`` are those whose sites flattened the last round's model."""
    advice = (
        "The fit differs from the pooled one. A covariate may be very skewed, vary far more at one site, or "
        'all but give away the outcome. Transform it, raise method.ridge, or use method.name = "cox".'
    )
    if np.linalg.norm(weights.get("coef", 0)) >= LONGEST_COEF * (1 - 1e-9):
        return [f"The coefficients reached the length that sites allow in rounds. {advice}"]
    return [f"The model was steeper than some sites allow in rounds. {advice}"] if tempered_patients else []


def tempered(predictors: Floats) -> Floats:
    """Each column of (rows, models), flattened and shifted as far as the limits need; mostly not at all.

    A bent total can understate a covariate's standard deviation, so that short coefficients are steep all
    the same. Only the site's rows show that. It is no cause for a refusal, which no mask would hide.
    """
    if not len(predictors):
        return predictors
    suspect = (predictors.std(axis=0) > LARGEST_SD) | (abs(predictors.mean(axis=0)) > LARGEST_MEAN)
    if not suspect.any():
        return predictors
    predictors = predictors.copy()
    for column in np.flatnonzero(suspect):
        predictors[:, column] = _within_limits(predictors[:, column])
    return predictors


def is_tempered(predictors: Floats) -> bool:
    return not np.array_equal(tempered(predictors), predictors)


def _within_limits(predictor: Floats) -> Floats:
    """Patients are told apart only near zero, so a few extreme ones, as of a skewed covariate, do no harm.

    Quartiles are of distinct values, since a majority of tied patients would hide the spread of the rest.
    """
    low, middle, high = np.quantile(np.unique(predictor), [0.25, 0.5, 0.75])
    spread = min((high - low) / NORMAL_IQR, predictor.std())
    if spread <= LARGEST_SD and abs(middle) <= LARGEST_MEAN:
        return predictor
    flattened = (predictor - middle) * (LARGEST_SD / max(spread, LARGEST_SD))
    return np.asarray(flattened + np.clip(middle, -LARGEST_MEAN, LARGEST_MEAN))
