"""Multi-task logistic regression (Yu et al. 2011): one linear score per time point, made consistent."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedsurv.arrays import Floats, Weights
from fedsurv.models import networks
from fedsurv.models.base import CurveLearner, Fit, Settings, TrainingSet
from fedsurv.models.interval_masses import curves_of, marginal_logits, negative_log_likelihood
from fedsurv.models.networks import Batch, Network, Tensors
from fedsurv.stats.curves import GridCurves

SLOPES, INTERCEPTS = "net.weight0", "net.bias0"


def interval_logits(scores: Tensor) -> Tensor:
    """An event in an interval means being dead at its end and at every later time point."""
    return functional.pad(scores.flip(1).cumsum(dim=1).flip(1), (0, 1))


class Mtlr(Network, CurveLearner):
    # The prior spread of a feature's slopes, summed over all time points.
    defaults: ClassVar = {"effect_spread": 0.5}
    search_space: ClassVar = {"effect_spread": (0.1, 5.0)}

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        return {SLOPES: np.zeros((len(edges) - 1, features)), INTERCEPTS: np.zeros(len(edges) - 1)}

    def loss(self, tensors: Tensors, batch: Batch, settings: Settings, *, training: bool) -> Tensor:
        return negative_log_likelihood(
            interval_logits(networks.through_layers(tensors, "net", batch.features)), batch
        )

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        """With all rows at hand the penalised optimum can be found, so nothing is set aside to stop early."""
        tensors = networks.as_tensors(
            self.starting_weights(data, seed) | {INTERCEPTS: -np.diff(marginal_logits(data))}
        )
        penalty = len(tensors[SLOPES]) / settings["effect_spread"] ** 2 / len(data) / 2
        optimiser = torch.optim.LBFGS(tensors.values(), max_iter=100, line_search_fn="strong_wolfe")
        rows, losses = Batch.of(data), []

        def objective() -> Tensor:
            optimiser.zero_grad()
            loss = (
                self.loss(tensors, rows, settings, training=True) + penalty * tensors[SLOPES].square().sum()
            )
            torch.autograd.backward(loss)
            losses.append(loss.item())
            return loss

        with networks.reproducible(seed):
            optimiser.step(objective)  # type: ignore[no-untyped-call]
        return networks.as_arrays(tensors), np.minimum.accumulate(losses).tolist()

    def curves(self, weights: Weights, features: Floats, edges: Floats) -> GridCurves:
        scores = torch.tensor(networks.predict_layers(weights, "net", features))
        return curves_of(interval_logits(scores).numpy(), edges)
