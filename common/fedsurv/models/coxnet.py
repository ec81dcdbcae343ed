"""The elastic net Cox model (Simon et al. 2011), with its penalty chosen by cross-validation."""

import warnings
from typing import Any, ClassVar

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import Fit, ProportionalLearner, Settings, TrainingSet
from fedsurv.models.linear import linear_predictor
from fedsurv.stats.risk_sets import RiskSets

FOLDS = 5
PENALTIES = 30


class Coxnet(ProportionalLearner):
    defaults: ClassVar = {"l1_ratio": 0.5}
    search_space: ClassVar = {"l1_ratio": (0.05, 1.0)}

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        terms = data.features.shape[1]
        first, second = np.triu_indices(terms * bool(settings["interactions"]), k=1)
        products = data.features[:, first] * data.features[:, second]
        data = TrainingSet(np.hstack([data.features, products]), data.time, data.event, data.edges)
        coef = _cross_validated(data, settings["l1_ratio"], seed)
        if not settings["interactions"]:
            return {"coef": coef}, []
        interactions = np.zeros((terms, terms))
        interactions[first, second] = coef[terms:]
        return {"coef": coef[:terms], "interactions": interactions}, []

    def log_risk(self, weights: Weights, features: Floats) -> Floats:
        """Return x'b + x'Ax for each row x of features (patients, terms), where A holds any interactions."""
        log_risk = linear_predictor(features, weights["coef"])
        for term, row in enumerate(weights.get("interactions", ())):
            log_risk += features[:, term] * linear_predictor(features, row)
        return log_risk


def _cross_validated(data: TrainingSet, l1_ratio: float, seed: int) -> Floats:
    """Return the coefficients (terms,) at the penalty with the best cross-validated partial likelihood.

    With l the log partial likelihood, and -k meaning without fold k, the criterion of Verweij and van
    Houwelingen (1993) is

        sum_k l(b_{-k}) - l_{-k}(b_{-k})
    """
    if data.event.sum() < FOLDS:
        return np.zeros(data.features.shape[1])
    penalties, path = _path(data, l1_ratio, n_alphas=PENALTIES, alpha_min_ratio=0.005)
    gain = np.zeros(len(penalties))
    fold = data.response.folds(FOLDS, seed)
    for rest in (data[fold != left_out] for left_out in range(FOLDS)):
        coef = _path(rest, l1_ratio, alphas=penalties)[1]
        # A path can end early, where the fit is saturated.
        gain[coef.shape[1] :] = -np.inf
        gain[: coef.shape[1]] += _losses(rest, coef) - _losses(data, coef)
    return np.asarray(path[:, gain.argmax()])


def _path(data: TrainingSet, l1_ratio: float, **penalties: Any) -> tuple[Floats, Floats]:
    """Return the penalties (steps,) and the coefficients (terms, steps) along the elastic net's path."""
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.util import Surv

    model = CoxnetSurvivalAnalysis(l1_ratio=l1_ratio, **penalties)
    try:
        with warnings.catch_warnings(action="ignore"):  # about paths that end early or stay at zero
            model.fit(data.features, Surv.from_arrays(data.event, data.time))
    except ArithmeticError:  # so few rows that light penalties diverge
        return np.ones(1), np.zeros((data.features.shape[1], 1))
    return model.alphas_, model.coef_


def _losses(data: TrainingSet, path: Floats) -> Floats:
    """Return Breslow's negative log partial likelihood for each column of ``path``."""
    return RiskSets(data.response, "breslow").loss(data.features @ path)[0]
