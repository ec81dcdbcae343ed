"""DeepSurv (Katzman et al. 2018): a Cox model whose log risk is a network."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import ProportionalLearner, Settings
from fedsurv.models.layers import initial_layers, predict
from fedsurv.models.networks import Batch, Network

HIDDEN = (64, 64)


class DeepSurv(Network, ProportionalLearner):
    shrinkage = 12.5
    defaults: ClassVar = {"learning_rate": 0.003, "dropout": 0.3}
    search_space: ClassVar = {"learning_rate": (5e-4, 0.01), "dropout": (0.05, 0.6)}

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        return initial_layers("net", (features, *HIDDEN, 1), seed)

    def loss(self, network: nn.ModuleDict, batch: Batch, settings: Settings) -> Tensor | None:
        """Return Efron's negative log partial likelihood per patient, over the batch's own risk sets."""
        if not batch.event.any():
            return None
        log_risk: Tensor = network["net"](batch.features)[:, 0]
        total, gradient = batch.risk_sets.loss(log_risk.detach().double().numpy())
        loss = torch.tensor(float(total) / len(batch), dtype=torch.float64)
        if not log_risk.requires_grad:
            return loss
        # This term is zero, and hands the gradient in the log risks to autograd.
        return loss + torch.from_numpy(gradient * (1 / len(batch))) @ (log_risk - log_risk.detach()).double()

    def log_risk(self, weights: Weights, features: Floats) -> Floats:
        # The loss ignores the output's level, so it can drift. This pins it to the average patient.
        average_patient = 0 * features[:1]
        return predict(weights, "net", features)[:, 0] - predict(weights, "net", average_patient)[:, 0]
