"""How well predictions fit observed outcomes."""

import numpy as np

from fedsurv.stats.curves import Curves
from fedsurv.stats.metrics.classification import classification_scores
from fedsurv.stats.metrics.concordance import antolini_c, harrell_c, time_for_pairs
from fedsurv.stats.metrics.weighted import brier, integrated_auc, integrated_brier
from fedsurv.stats.response import Response


def score(
    response: Response, curves: Curves, horizon: float, *, classifies: bool = False
) -> dict[str, float]:
    """Return every metric of one curve per patient, by name. One that the patients leave undefined is NaN.

    A model that ``classifies`` predicts only at the horizon, so it gets the classification scores in place of
    those that integrate over time.
    """
    # In order of time, each measure picks runs of patients and not scattered ones.
    order = np.argsort(-response.stop)
    response = response[order].with_ties_fixed()
    curves = curves[order]
    time, event, entry = time_for_pairs(response), response.event, response.start
    harrell = harrell_c(time, event, curves.risk, entry)
    concordance = {
        "c_index": antolini_c(time, event, curves, entry) if curves.may_cross else harrell,
        "harrell_c": harrell,
    }
    if classifies:
        classified = classification_scores(response, curves.failure_at(horizon), horizon)
        return concordance | {"brier": brier(response, curves, horizon)} | classified
    return concordance | {
        "td_auc": integrated_auc(response, curves),
        "brier": brier(response, curves, horizon),
        "ibs": integrated_brier(response, curves),
    }
