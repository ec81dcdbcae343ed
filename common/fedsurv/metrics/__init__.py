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
    time, event = cohort.time, cohort.event
    ranks = {
        "c_index": antolini_c(time, event, curves, cohort.entry),
        "harrell_c": harrell_c(time, event, curves.risk, cohort.entry),
    }
    if classifies:
        chance = 1 - curves.survival(np.array([horizon]))[:, 0]
        return (
            ranks
            | {"brier": brier(time, event, curves, horizon)}
            | classification_scores(cohort, chance, horizon)
        )
    if cohort.entry is not None:  # weights for censoring do not allow for delayed entry
        return dict.fromkeys(SURVIVAL_LABELS, np.nan) | ranks
    return ranks | {
        "td_auc": integrated_auc(time, event, curves),
        "brier": brier(time, event, curves, horizon),
        "ibs": integrated_brier(time, event, curves),
    }
