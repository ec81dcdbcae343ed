"""DeepHit for one kind of event (Lee et al. 2018): a network gives the chance of each time interval."""

from typing import ClassVar

import torch
from torch import Tensor

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import CurveLearner, Settings, TrainingSet
from fedsurv.models.interval_masses import curves_of, marginal_logits, negative_log_likelihood
from fedsurv.models.networks import Batch, Network, Tensors, new_layers, predict_layers, through_layers
from fedsurv.stats.curves import GridCurves

HIDDEN = (128, 128)


def deephit_loss(logits: Tensor, batch: Batch, likelihood_share: float, ranking_scale: float) -> Tensor:
    time, event = batch.time, batch.event
    failed_by_end, cases = logits.softmax(dim=1).cumsum(dim=1), torch.arange(len(batch))[event]
    outlives = (time > time[cases, None]) | ((time == time[cases, None]) & ~event)
    margin = failed_by_end[cases, batch.interval[cases]][:, None] - failed_by_end[:, batch.interval[cases]].T
    ranking = (outlives * torch.exp(-margin / ranking_scale)).sum() / len(batch) ** 2
    return likelihood_share * negative_log_likelihood(logits, batch) + (1 - likelihood_share) * ranking


class DeepHit(Network, CurveLearner):
    # The common ranking scale of 0.1 ranks a little better, but bends the curves far from the observed ones.
    defaults: ClassVar = {
        "learning_rate": 0.003,
        "dropout": 0.4,
        "likelihood_share": 0.2,
        "ranking_scale": 1.0,
    }
    search_space: ClassVar = {
        "learning_rate": (5e-4, 0.01),
        "dropout": (0.05, 0.6),
        "likelihood_share": (0.1, 0.9),
    }

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        return new_layers("net", (features, *HIDDEN, len(edges)), seed)

    def starting_weights(self, data: TrainingSet, seed: int) -> Weights:
        return super().starting_weights(data, seed) | {f"net.bias{len(HIDDEN)}": marginal_logits(data)}

    def loss(self, tensors: Tensors, batch: Batch, settings: Settings, *, training: bool) -> Tensor:
        logits = through_layers(tensors, "net", batch.features, settings["dropout"] * training)
        return deephit_loss(logits, batch, settings["likelihood_share"], settings["ranking_scale"])

    def curves(self, weights: Weights, features: Floats, edges: Floats) -> GridCurves:
        return curves_of(predict_layers(weights, "net", features), edges)
