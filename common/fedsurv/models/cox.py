"""Cox's proportional hazards model (Cox 1972). Only its training by gradient needs torch."""

from typing import ClassVar

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import (
    Fit,
    GradientLearner,
    LocalPlan,
    LocalResult,
    ProportionalLearner,
    Settings,
    TrainingSet,
)


def linear_predictor(features: Floats, coef: Floats) -> Floats:
    # Not a matrix product, whose rounding depends on a row's position and so would break ties.
    return np.asarray((features * coef).sum(axis=1))


class Cox(GradientLearner, ProportionalLearner):
    search_space: ClassVar = {"ridge": (1e-4, 1.0), "lasso": (1e-5, 0.1)}
    learning_rate = 0.5
    server_learning_rate = 0.05

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        return {"coef": np.zeros(features)}

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        from fedsurv.models.cox_training import elastic_net

        return elastic_net(data, settings["ridge"], settings["lasso"])

    def train_locally(self, weights: Weights, data: TrainingSet, plan: LocalPlan) -> LocalResult:
        from fedsurv.models.cox_training import train_locally

        return train_locally(weights["coef"], data, plan)

    def log_risk(self, weights: Weights, features: Floats) -> Floats:
        return linear_predictor(features, weights["coef"])
