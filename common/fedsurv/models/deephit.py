"""DeepHit for one kind of event (Lee et al. 2018): a network gives the chance of each time interval."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import CurveLearner, Settings
from fedsurv.models.interval_masses import curves_of, marginal_logits, negative_log_likelihood
from fedsurv.models.layers import initial_layers, predict
from fedsurv.models.networks import Batch, Network
from fedsurv.stats.curves import GridCurves

HIDDEN = (128, 128)


def deephit_loss(logits: Tensor, batch: Batch, likelihood_share: float, ranking_scale: float) -> Tensor:
    """Return the loss of Lee et al. (2018) for logits of shape (patients, intervals + 1).

    With a the likelihood's share, s the ranking scale and F the predicted cumulative incidence, it is

        a * negative log likelihood + (1 - a) * sum_ij exp(-(F_i(t_i) - F_j(t_i)) / s) / patients^2

    The sum is over the pairs in which patient i has the event and patient j outlives it.
    """
    cases = batch.event.nonzero()[:, 0]
    case_time = batch.time[cases, None]
    outlives = (batch.time > case_time) | ((batch.time == case_time) & ~batch.event)
    case_interval = batch.interval[cases]
    incidence = logits.softmax(dim=1).cumsum(dim=1)
    # F_i(t_i) - F_j(t_i), with a row per case i and a column per patient j.
    margin = incidence[cases, case_interval][:, None] - incidence.index_select(1, case_interval).T
    ranking = (outlives * torch.exp(-margin / ranking_scale)).sum() / len(batch) ** 2
    return likelihood_share * negative_log_likelihood(logits, batch) + (1 - likelihood_share) * ranking


class DeepHit(Network, CurveLearner):
    shrinkage = 1.4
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
        return initial_layers("net", (features, *HIDDEN, len(edges)), seed)

    def matching(self, weights: Weights, survival: Floats, patients: int) -> Weights:
        return weights | {f"net.bias{len(HIDDEN)}": marginal_logits(survival, patients)}

    def loss(self, network: nn.ModuleDict, batch: Batch, settings: Settings) -> Tensor:
        logits = network["net"](batch.features)
        return deephit_loss(logits, batch, settings["likelihood_share"], settings["ranking_scale"])

    def curves(self, weights: Weights, features: Floats, edges: Floats) -> GridCurves:
        return curves_of(predict(weights, "net", features), edges)
