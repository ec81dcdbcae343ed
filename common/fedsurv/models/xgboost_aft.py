"""XGBoost's accelerated failure time model (Barnwal, Cho and Hocking 2022), with a log-normal time."""

import json
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_ndtr, ndtr

from fedsurv.arrays import Floats, Weights
from fedsurv.models import trees
from fedsurv.models.base import CurveLearner, Fit, Settings, TrainingSet
from fedsurv.models.trees import Tree
from fedsurv.stats.curves import GridCurves

FOLDS = 3
MAX_ROUNDS = 600
PATIENCE = 20


class XgboostAft(CurveLearner):
    defaults: ClassVar = {"depth": 2, "learning_rate": 0.08, "leaf_weight": 3.0}
    search_space: ClassVar = {"depth": (1, 6), "learning_rate": (0.03, 0.3), "leaf_weight": (1.0, 50.0)}

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        intercept, sd = _log_normal(data, np.zeros(len(data)))
        booster, losses = boost(data, settings, intercept, sd, seed)
        grown, leaves = zip(*map(_plain_tree, _dumped_trees(booster)), strict=True)
        weights = trees.store_trees(grown, leaves)
        # XGBoost takes the standard deviation as given, so it is estimated again around the fitted locations.
        offset = trees.sum_of_leaves(weights, data.features)
        weights["log_normal"] = np.array(_log_normal(data, offset))
        if (data.event & (data.time == 0)).any():
            weights["earliest"] = np.array([_earliest(data)])
        return weights, losses

    def curves(self, weights: Weights, features: Floats, edges: Floats) -> GridCurves:
        """Return S(t) = Phi((intercept + the sum of the patient's leaves - log t) / sd) at the edges."""
        intercept, sd = weights["log_normal"]
        location = intercept + trees.sum_of_leaves(weights, features)
        survival = ndtr((location[:, None] - np.log(np.maximum(edges[1:], weights.get("earliest", 0)))) / sd)
        return GridCurves(edges, np.column_stack([np.ones(len(features)), survival]))


def boost(
    data: TrainingSet, settings: Settings, intercept: float, sd: float, seed: int
) -> tuple[Any, list[float]]:
    """Boost for as many rounds as cross-validation gains. Return the booster and each round's loss."""
    import xgboost

    upper = np.where(data.event, np.maximum(data.time, _earliest(data)), np.inf)
    lower = np.where(data.event & (data.time == 0), 0, np.maximum(data.time, _earliest(data)))
    rows = xgboost.DMatrix(data.features, label_lower_bound=lower, label_upper_bound=upper)
    parameters = {
        "objective": "survival:aft",
        "aft_loss_distribution": "normal",
        "aft_loss_distribution_scale": sd,
        "base_score": np.exp(intercept),
        "max_depth": int(settings["depth"]),
        "learning_rate": settings["learning_rate"],
        "min_child_weight": settings["leaf_weight"],
        "subsample": 0.7,
        "nthread": 1,
        "seed": seed,
    }
    losses = []
    fold = data.response.folds(FOLDS, seed)
    if len(data) >= FOLDS:
        folds = [(np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in range(FOLDS)]
        history = xgboost.cv(
            parameters, rows, MAX_ROUNDS, folds=folds, early_stopping_rounds=PATIENCE, as_pandas=False
        )
        losses = np.asarray(history["test-aft-nloglik-mean"]).tolist()
    return xgboost.train(parameters, rows, max(len(losses), 1)), losses


def _earliest(data: TrainingSet) -> float:
    """The model is for the logarithm of time, so an event at zero counts as one by this time."""
    return float(data.time[data.time > 0].min(initial=data.edges[-1]) / 2)


def _log_normal(data: TrainingSet, offset: Floats) -> tuple[float, float]:
    """Estimate the intercept and the standard deviation of log time by maximum likelihood.

    The model is log T = intercept + offset + sd * Z, for an offset of shape (patients,) and a standard normal
    Z. An event contributes its density, and a censoring its survival probability.
    """
    from scipy.optimize import minimize

    residual = np.log(np.maximum(data.time, _earliest(data))) - offset

    def loss(parameters: Floats) -> float:
        intercept, sd = parameters
        z = (residual - intercept) / sd
        of_event = np.where(data.time > 0, z**2 / 2 + np.log(sd), -log_ndtr(z))
        return float(np.where(data.event, of_event, -log_ndtr(-z)).mean())

    start = residual.mean()
    intercept, sd = minimize(loss, [start, 1.0], bounds=[(start - 10, start + 10), (0.1, 10)]).x
    return float(intercept), float(sd)


def _dumped_trees(booster: Any) -> Any:
    return json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]


def _plain_tree(dumped: dict[str, Any]) -> tuple[Tree, Floats]:
    """Convert one of XGBoost's trees, and return it with its leaves' values.

    XGBoost goes left below a threshold, not at it, and keeps a leaf's value in the threshold's place.
    """
    values = np.array(dumped["split_conditions"], dtype=np.float32)
    just_below = np.nextafter(values, np.float32(-np.inf)).astype(np.float64)
    tree = Tree(
        np.array(dumped["split_indices"]),
        just_below,
        np.array(dumped["left_children"]),
        np.array(dumped["right_children"]),
    )
    return tree, values[tree.is_leaf].astype(np.float64)
