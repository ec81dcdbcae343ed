"""Logistic regression for an event by the horizon, weighted for censoring."""

from typing import ClassVar

import numpy as np
from scipy.special import logit

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import (
    CurveLearner,
    Fit,
    LocalPlan,
    LocalResult,
    Settings,
    TrainingSet,
)
from fedsurv.models.linear import LinearLearner, descend, linear_predictor, logistic_loss, penalised
from fedsurv.models.steepness import is_tempered
from fedsurv.stats.curves import ProportionalCurves


class Logistic(LinearLearner, CurveLearner):
    search_space: ClassVar = {"ridge": (1e-4, 1.0)}

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        return split_intercept(np.zeros(features + 1))

    def matching(self, weights: Weights, survival: Floats, patients: int) -> Weights:
        return weights | {"intercept": np.array([starting_intercept(survival[0], patients)])}

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        """Minimise the penalised loss over the coefficients b, of shape (terms,), and the intercept a.

        With y_i an event by the horizon, w_i its inverse probability of censoring weight and s_i = a + x_i'b,
        the loss is

            sum_i w_i (log(1 + exp(s_i)) - y_i s_i) / patients + ridge * |b|^2 / 2
        """
        from scipy.optimize import minimize

        start = np.zeros(data.features.shape[1] + 1)
        loss = logistic_loss(data.response, data.edges[1])
        objective = penalised(data.features, loss, start, settings["ridge"], proximal_mu=0)
        return split_intercept(minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-12).x), []

    def train_locally(self, weights: Weights, data: TrainingSet, plan: LocalPlan) -> LocalResult:
        start = np.append(weights["coef"], weights["intercept"])
        end, loss = descend(data.features, logistic_loss(data.response, data.edges[1]), start, plan)
        log_odds = data.features @ start[:-1] + start[-1]
        return LocalResult(split_intercept(end), loss, tempered=is_tempered(log_odds[:, None]))

    def curves(self, weights: Weights, features: Floats, edges: Floats) -> ProportionalCurves:
        """Return curves whose value at the horizon, ``edges[1]``, is 1 - expit(log odds).

        The cumulative hazard there is log(1 + exp(log odds)). Values at other times are not predictions.
        """
        log_odds = linear_predictor(features, weights["coef"]) + weights["intercept"]
        risk = np.log(np.logaddexp(0, np.maximum(log_odds, -500)))
        return ProportionalCurves(
            risk, edges, np.minimum(edges / edges[1], 1)[None], np.zeros(len(risk), dtype=np.int64)
        )


def starting_intercept(survival: float, patients: int) -> float:
    """The log odds of an event, rounded since the last bits of a logarithm differ between processors."""
    return round(float(logit((patients * (1 - survival) + 0.5) / (patients + 1))), 6)


def split_intercept(vector: Floats) -> Weights:
    """Name the parts of a vector (terms + 1,) whose last entry is the intercept."""
    return {"coef": vector[:-1], "intercept": vector[-1:]}
