"""Scores for an event by the horizon, weighted for those who were censored before it."""

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.stats.censoring import own_status
from fedsurv.stats.response import Response


def classification_scores(response: Response, chance: Floats, horizon: float) -> dict[str, float]:
    """Return the AUC, accuracy and F1 of ``chance`` (patients,), the probability of an event by the horizon.

    An event is predicted where its probability is above one half. Patients have the inverse probability of
    censoring weights of the Brier score (Graf et al. 1999). The scores are NaN if nobody has the event by the
    horizon, or nobody is followed to it.
    """
    from sklearn import metrics

    status = own_status(response, horizon)
    if status is None or not status[0].any():
        return dict.fromkeys(("auc", "accuracy", "f1"), np.nan)
    failed, weight = status
    return {
        "auc": float(metrics.roc_auc_score(failed, chance, sample_weight=weight)),
        "accuracy": float(metrics.accuracy_score(failed, chance > 0.5, sample_weight=weight)),
        "f1": float(metrics.f1_score(failed, chance > 0.5, sample_weight=weight, zero_division=0)),
    }
