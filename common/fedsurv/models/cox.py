"""Cox's proportional hazards model (Cox 1972), trained by gradient with Efron's rule for ties."""

from typing import ClassVar

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import (
    Fit,
    LocalPlan,
    LocalResult,
    ProportionalLearner,
    Settings,
    TrainingSet,
)
from fedsurv.models.linear import LinearLearner, descend, linear_predictor, penalised
from fedsurv.models.steepness import is_tempered


class Cox(LinearLearner, ProportionalLearner):
    search_space: ClassVar = {"ridge": (1e-4, 1.0), "lasso": (1e-5, 0.1)}

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        return {"coef": np.zeros(features)}

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        """Minimise the elastic net's objective over the coefficients b, of shape (terms,):

            -log partial likelihood(b) / patients + ridge * |b|_2^2 / 2 + lasso * |b|_1

        Writing b as the difference of two non-negative parts makes that smooth, so L-BFGS-B applies.
        """
        from scipy.optimize import minimize

        start = np.zeros(data.features.shape[1])
        lasso = settings["lasso"]
        smooth = penalised(data.features, data.risk_sets.loss, start, settings["ridge"], proximal_mu=0)

        def objective(parts: Floats) -> tuple[float, Floats]:
            loss, gradient = smooth(np.subtract(*np.split(parts, 2)))
            return loss + lasso * parts.sum(), np.concatenate([gradient, -gradient]) + lasso

        losses = [smooth(start)[0]]
        solution = minimize(
            objective,
            np.tile(start, 2),
            jac=True,
            method="L-BFGS-B",
            bounds=[(0, None)] * (2 * len(start)),
            callback=lambda intermediate_result: losses.append(float(intermediate_result.fun)),
            options={"ftol": 1e-14, "gtol": 1e-8, "maxiter": 1000},
        )
        return {"coef": np.subtract(*np.split(solution.x, 2))}, losses

    def train_locally(self, weights: Weights, data: TrainingSet, plan: LocalPlan) -> LocalResult:
        """Take gradient steps. A site without events has only the penalties as its share of the loss."""
        coef, loss = descend(data.features, data.risk_sets.loss, weights["coef"], plan)
        return LocalResult(
            {"coef": coef},
            loss,
            idle=not data.event.any(),
            tempered=is_tempered((data.features @ weights["coef"])[:, None]),
        )

    def log_risk(self, weights: Weights, features: Floats) -> Floats:
        return linear_predictor(features, weights["coef"])
