"""DeepSurv (Katzman et al. 2018): a Cox model whose log risk is a network."""

from typing import ClassVar

import torch
from torch import Tensor

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import ProportionalLearner, Settings
from fedsurv.models.networks import Batch, Network, Tensors, new_layers, predict_layers, through_layers
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import RiskSets

HIDDEN = (64, 64)


class DeepSurv(Network, ProportionalLearner):
    defaults: ClassVar = {"learning_rate": 0.003, "dropout": 0.3}
    search_space: ClassVar = {"learning_rate": (5e-4, 0.01), "dropout": (0.05, 0.6)}

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        return new_layers("net", (features, *HIDDEN, 1), seed)

    def loss(self, tensors: Tensors, batch: Batch, settings: Settings, *, training: bool) -> Tensor | None:
        """Risk sets are those of the batch."""
        if not batch.event.any():
            return None
        log_risk = through_layers(tensors, "net", batch.features, settings["dropout"] * training)[:, 0]
        sets = RiskSets(Response.of(batch.time.numpy(), batch.event.numpy()), "efron")
        total, slopes = sets.loss(log_risk.detach().double().numpy())
        # The second term is zero, and carries the slopes into torch's gradient.
        return (float(total) + torch.tensor(slopes) @ (log_risk - log_risk.detach()).double()) / len(batch)

    def log_risk(self, weights: Weights, features: Floats) -> Floats:
        # The loss ignores the output's level, so it can drift. This pins it to the average patient.
        return (
            predict_layers(weights, "net", features)[:, 0]
            - predict_layers(weights, "net", 0 * features[:1])[:, 0]
        )
