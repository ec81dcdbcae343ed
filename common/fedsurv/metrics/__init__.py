"""How well predictions fit observed outcomes."""

import numpy as np

from fedsurv.cohort import Cohort
from fedsurv.curves import Curves
from fedsurv.metrics.classification import CLASSIFICATION_LABELS, classification_scores
from fedsurv.metrics.concordance import antolini_c, harrell_c
from fedsurv.metrics.weighted import brier, integrated_auc, integrated_brier

SURVIVAL_LABELS = {
    "c_index": "C-index",
    "harrell_c": "Harrell's C",
    "td_auc": "Time-dependent AUC",
    "brier": "Brier score",
    "ibs": "Integrated Brier",
}
METRIC_LABELS = SURVIVAL_LABELS | CLASSIFICATION_LABELS


def score(cohort: Cohort, curves: Curves, horizon: float, *, classifies: bool = False) -> dict[str, float]:
    """Every metric; one that these patients leave undefined is NaN."""
    # In order of time, each measure picks runs of patients and not scattered ones.
    order = np.argsort(-cohort.time)
    cohort, curves = cohort.outcomes[order], curves[order]
    time, event, entry = cohort.time, cohort.event, cohort.entry
    harrell = harrell_c(time, event, curves.risk, entry)
    ranks = {
        "c_index": antolini_c(time, event, curves, entry) if curves.may_cross else harrell,
        "harrell_c": harrell,
    }
    if classifies:
        classified = classification_scores(cohort, curves.failure_at(horizon), horizon)
        return ranks | {"brier": brier(cohort, curves, horizon)} | classified
    if cohort.entry is not None:  # weights for censoring do not allow for delayed entry
        return dict.fromkeys(SURVIVAL_LABELS, np.nan) | ranks
    return ranks | {
        "td_auc": integrated_auc(cohort, curves),
        "brier": brier(cohort, curves, horizon),
        "ibs": integrated_brier(cohort, curves),
    }
