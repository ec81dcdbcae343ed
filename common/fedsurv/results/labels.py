"""What tables and figures call each metric."""

SURVIVAL_LABELS = {
    "c_index": "C-index",
    "harrell_c": "Harrell's C",
    "td_auc": "Time-dependent AUC",
    "brier": "Brier score",
    "ibs": "Integrated Brier",
}
METRIC_LABELS = SURVIVAL_LABELS | {"auc": "AUC at horizon", "accuracy": "Accuracy", "f1": "F1"}
# Those from validation at the sites.
MEASURE_LABELS = METRIC_LABELS | {
    "observed_over_expected": "Observed / expected",
    "calibration_slope": "Calibration slope",
}
