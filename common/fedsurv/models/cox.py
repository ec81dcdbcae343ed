"""Cox's proportional hazards model (Cox 1972). Only its training by gradient needs torch."""

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import LocalPlan, LocalResult, ProportionalLearner, TrainingSet


class Cox(ProportionalLearner):
    learning_rate = 0.5
    server_learning_rate = 0.05

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        return {"coef": np.zeros(features)}

    def fit(self, data: TrainingSet, *, ridge: float, lasso: float, seed: int) -> tuple[Weights, list[float]]:
        from fedsurv.models.cox_training import elastic_net

        return elastic_net(data, ridge, lasso)

    def train_locally(self, weights: Weights, data: TrainingSet, plan: LocalPlan) -> LocalResult:
        from fedsurv.models.cox_training import descend

        return descend(weights["coef"], data, plan)

    def log_risk(self, weights: Weights, features: Floats) -> Floats:
        # Not a matrix product, whose rounding depends on a row's position and so would break ties.
        return np.asarray((features * weights["coef"]).sum(axis=1))
