"""How well predictions fit observed outcomes."""

from fedsurv.arrays import Bools, Floats
from fedsurv.curves import Curves
from fedsurv.metrics.concordance import antolini_c, harrell_c
from fedsurv.metrics.weighted import brier, integrated_auc, integrated_brier

METRIC_LABELS = {
    "c_index": "C-index",
    "harrell_c": "Harrell's C",
    "td_auc": "Time-dependent AUC",
    "brier": "Brier score",
    "ibs": "Integrated Brier",
}


def score(time: Floats, event: Bools, curves: Curves, horizon: float) -> dict[str, float]:
    """Every metric; one that these patients leave undefined is NaN."""
    return {
        "c_index": antolini_c(time, event, curves),
        "harrell_c": harrell_c(time, event, curves.risk),
        "td_auc": integrated_auc(time, event, curves),
        "brier": brier(time, event, curves, horizon),
        "ibs": integrated_brier(time, event, curves),
    }
