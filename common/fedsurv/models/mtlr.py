"""Multi-task logistic regression (Yu et al. 2011): one linear score per time point, made consistent."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import CurveLearner, Fit, Settings, TrainingSet
from fedsurv.models.interval_masses import curves_of, marginal_logits, negative_log_likelihood
from fedsurv.models.layers import predict, trainable, weights_of
from fedsurv.models.networks import Batch, Network, reproducible
from fedsurv.stats.curves import GridCurves

COEFFICIENTS = "net.weight0"
INTERCEPTS = "net.bias0"


def interval_logits(scores: Tensor) -> Tensor:
    """Turn scores (patients, intervals) into logits (patients, intervals + 1), as in Yu et al. (2011).

    An event in interval k means having had it by every time point from k on, so logit_k = sum_{j >= k}
    score_j. Outliving all intervals has the logit 0.
    """
    return functional.pad(scores.flip(1).cumsum(dim=1).flip(1), (0, 1))


class Mtlr(Network, CurveLearner):
    shrinkage = 280.0
    # The prior standard deviation of the sum of a feature's coefficients over all time points.
    defaults: ClassVar = {"effect_spread": 0.5}
    search_space: ClassVar = {"effect_spread": (0.1, 5.0)}

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        return {COEFFICIENTS: np.zeros((len(edges) - 1, features)), INTERCEPTS: np.zeros(len(edges) - 1)}

    def matching(self, weights: Weights, survival: Floats, patients: int) -> Weights:
        return weights | {INTERCEPTS: -np.diff(marginal_logits(survival, patients))}

    def loss(self, network: nn.ModuleDict, batch: Batch, settings: Settings) -> Tensor:
        return negative_log_likelihood(interval_logits(network["net"](batch.features)), batch)

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        """Minimise the penalised loss by L-BFGS. That finds the optimum, so no rows are set aside.

        For coefficients W of shape (intervals, terms), the penalty on the total negative log likelihood is

            intervals * |W|^2 / (2 * effect_spread^2)
        """
        network = trainable(self.starting_weights(data, seed))
        coefficients = network.get_parameter("net.0.weight")
        penalty = len(coefficients) / settings["effect_spread"] ** 2 / len(data) / 2
        # Intercepts first: L-BFGS sums over one flat vector, so the order decides the last bits of a fit.
        parameters = [network.get_parameter("net.0.bias"), coefficients]
        optimiser = torch.optim.LBFGS(parameters, max_iter=100, line_search_fn="strong_wolfe")
        rows = Batch.of(data)
        losses = []

        def objective() -> Tensor:
            optimiser.zero_grad()
            loss = self.loss(network, rows, settings) + penalty * coefficients.square().sum()
            torch.autograd.backward(loss)
            losses.append(loss.item())
            return loss

        with reproducible(seed):
            optimiser.step(objective)  # type: ignore[no-untyped-call]
        return weights_of(network), np.minimum.accumulate(losses).tolist()

    def curves(self, weights: Weights, features: Floats, edges: Floats) -> GridCurves:
        scores = torch.tensor(predict(weights, "net", features))
        return curves_of(interval_logits(scores).numpy(), edges)
