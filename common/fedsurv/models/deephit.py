"""DeepHit (Lee et al. 2018): a network gives the chance of each time interval."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import CurveLearner, Settings
from fedsurv.models.interval_masses import curves_of, marginal_logits, negative_log_likelihood
from fedsurv.models.layers import initial_layers, predict
from fedsurv.models.networks import Batch, Network
from fedsurv.stats.curves import GridCurves
from fedsurv.stats.timegrid import running_totals

HIDDEN = (128, 128)
CAUSE_HIDDEN = 64
CAUSES = ("event", "competing")


def deephit_loss(logits: Tensor, batch: Batch, likelihood_share: float, ranking_scale: float) -> Tensor:
    """Return the loss of Lee et al. (2018) for logits of shape (patients, intervals + 1).

    With a the likelihood's share, s the ranking scale and F the predicted cumulative incidence, it is

        a * negative log likelihood + (1 - a) * sum_ij exp(-(F_i(t_i) - F_j(t_i)) / s) / patients^2

    The sum is over the pairs in which patient i has the event and patient j outlives it.
    """
    ranking = _ranking_loss(logits.softmax(dim=1).cumsum(dim=1), batch, ranking_scale)
    return likelihood_share * negative_log_likelihood(logits, batch) + (1 - likelihood_share) * ranking


def competing_loss(logits: Tensor, batch: Batch, likelihood_share: float, ranking_scale: float) -> Tensor:
    """Return the same for logits (patients, 2 intervals + 1): of each cause in turn, and then of no event.

    An event's likelihood is the mass of its own cause and interval. Each cause has its own ranking term.
    """
    by_cause = logits[:, :-1].reshape(len(batch), 2, -1)
    ended = batch.event | batch.competing
    any_cause = torch.cat([by_cause.logsumexp(dim=1), logits[:, -1:]], dim=1)
    own_share = by_cause.log_softmax(dim=1)[torch.arange(len(batch)), batch.competing.long(), batch.interval]
    likelihood: Tensor = (
        negative_log_likelihood(any_cause, replace(batch, event=ended)) - (own_share * ended).mean()
    )
    incidence = logits.softmax(dim=1)[:, :-1].reshape(by_cause.shape).cumsum(dim=2)
    ranking = _ranking_loss(incidence[:, 0], batch, ranking_scale) + _ranking_loss(
        incidence[:, 1], replace(batch, event=batch.competing), ranking_scale
    )
    return likelihood_share * likelihood + (1 - likelihood_share) * ranking


def _ranking_loss(incidence: Tensor, batch: Batch, ranking_scale: float) -> Tensor:
    cases = batch.event.nonzero()[:, 0]
    case_time = batch.time[cases, None]
    outlives = (batch.time > case_time) | ((batch.time == case_time) & ~batch.event)
    case_interval = batch.interval[cases]
    # F_i(t_i) - F_j(t_i), with a row per case i and a column per patient j.
    margin = incidence[cases, case_interval][:, None] - incidence.index_select(1, case_interval).T
    return (outlives * torch.exp(-margin / ranking_scale)).sum() / len(batch) ** 2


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


class CompetingDeepHit(DeepHit):
    """A shared network, and one for each cause on its output and the features, under one softmax."""

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        weights = initial_layers("shared", (features, HIDDEN[0]), seed)
        for cause in CAUSES:
            weights |= initial_layers(cause, (HIDDEN[0] + features, CAUSE_HIDDEN, len(edges) - 1), seed)
        return weights

    def matching(self, weights: Weights, survival: Floats, patients: int) -> Weights:
        """``survival`` is free of any event, or has a row for each cause with one minus its incidence."""
        by_cause = survival if survival.ndim > 1 else np.tile((1 + survival) / 2, (2, 1))
        masses = -np.diff(by_cause, prepend=1)
        logits = marginal_logits(1 - np.cumsum(masses), patients)
        biases = np.split(logits[:-1] - logits[-1], 2)
        return weights | {f"{cause}.bias1": bias for cause, bias in zip(CAUSES, biases, strict=True)}

    def loss(self, network: nn.ModuleDict, batch: Batch, settings: Settings) -> Tensor:
        joined = torch.cat([network["shared"](batch.features).relu(), batch.features], dim=1)
        logits = torch.cat([*(network[cause](joined) for cause in CAUSES), torch.zeros(len(batch), 1)], dim=1)
        return competing_loss(logits, batch, settings["likelihood_share"], settings["ranking_scale"])

    def curves(self, weights: Weights, features: Floats, edges: Floats) -> GridCurves:
        joined = np.hstack([np.maximum(predict(weights, "shared", features), 0), features])
        logits = np.hstack(
            [*(predict(weights, cause, joined) for cause in CAUSES), np.zeros((len(joined), 1))]
        )
        own, other = map(running_totals, np.split(softmax(logits, axis=1)[:, :-1], 2, axis=1))
        return GridCurves(edges, 1 - own, np.maximum(1 - own - other, 0))
