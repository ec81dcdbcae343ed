"""A survival variational auto-encoder, after Beaulac, Rosenthal and Hodgson (2018).

A latent state with a normal prior generates both the covariates and a Weibull time. The encoder sees only
the covariates, so a prediction is the mean Weibull curve over states drawn from it.
"""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import CurveLearner, Settings
from fedsurv.models.layers import initial_layers, perceptron
from fedsurv.models.networks import Batch, Network, time_unit
from fedsurv.stats.curves import GridCurves

LATENT = 12
HIDDEN = 64
COVARIATE_VARIANCE = 0.25
PREDICTION_DRAWS = 8  # each is used with both signs
# A Weibull density would bend far to fit a few events at almost zero, so they count as this late.
SHORTEST_TIME = 0.01
# Patients' shapes are pulled together, since a small difference reorders their early risks.
SHAPE_PENALTY = 2.0


def _weibull(outputs: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log cumulative hazard at ``time`` and the log shape, from outputs (..., 2).

    With outputs (a, b), the shape k has log k = 2 tanh(b / 2), and log H(t) = a + k log t.
    """
    log_shape = 2 * torch.tanh(outputs[..., 1] / 2)
    log_cumulative_hazard = outputs[..., 0] + log_shape.exp() * time.clamp(min=SHORTEST_TIME).log()
    return log_cumulative_hazard.clamp(max=10), log_shape


def _posterior(encoder: nn.Module, features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the standard deviation of the latent state, each of shape (patients, LATENT)."""
    mean, log_sd = encoder(features).chunk(2, dim=1)
    return mean, log_sd.clamp(max=3).exp()


class Savae(Network, CurveLearner):
    shrinkage = 62.0
    patience: ClassVar = 40  # the outcome gains little until the state has formed
    # One outcome would otherwise count for little beside many covariates.
    defaults: ClassVar = {"learning_rate": 0.005, "outcome_weight": 10.0}
    search_space: ClassVar = {"learning_rate": (1e-3, 0.02), "outcome_weight": (1.0, 50.0)}

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        return (
            initial_layers("encoder", (features, HIDDEN, 2 * LATENT), seed)
            | initial_layers("covariates", (LATENT, HIDDEN, features), seed)
            | initial_layers("weibull", (LATENT, HIDDEN, 2), seed)
        )

    def loss(self, network: nn.ModuleDict, batch: Batch, settings: Settings) -> Tensor:
        """Return the negative evidence lower bound per patient, up to a constant, with a weighted outcome.

        For a state z drawn from the encoder's q(z | x), that is

            -outcome_weight * log p(time, event | z) - log p(x | z) + KL(q(z | x) || N(0, I))

        The outcome's term includes the penalty on the shapes. In evaluation mode the loss is only
        -log p(time, event | z), at the mean state.
        """
        mean, sd = _posterior(network["encoder"], batch.features)
        state = mean + sd * torch.randn_like(mean) if network.training else mean
        log_cumulative_hazard, log_shape = _weibull(network["weibull"](state), batch.time.float())
        outcome = (log_cumulative_hazard.exp() - batch.event * (log_cumulative_hazard + log_shape)).mean()
        if not network.training:
            return outcome
        outcome = outcome + SHAPE_PENALTY * log_shape.var(correction=0)
        decoded: Tensor = network["covariates"](state)
        reconstruction = (decoded - batch.features).square().sum(dim=1) / (2 * COVARIATE_VARIANCE)
        divergence = ((mean.square() + sd.square() - 1) / 2 - sd.log()).sum(dim=1)
        return settings["outcome_weight"] * outcome + (reconstruction + divergence).mean()

    @torch.no_grad()
    def curves(self, weights: Weights, features: Floats, edges: Floats) -> GridCurves:
        distinct, position = np.unique(features, axis=0, return_inverse=True)
        encoder = perceptron(weights, "encoder", torch.float64).eval()
        decoder = perceptron(weights, "weibull", torch.float64).eval()
        mean, sd = _posterior(encoder, torch.tensor(distinct))
        # The same draws for everyone, so that a prediction is repeatable.
        draws = torch.tensor(np.random.default_rng(0).standard_normal((PREDICTION_DRAWS, LATENT)))
        times = torch.tensor(edges / time_unit(edges))
        survival = np.zeros((len(distinct), len(edges)))
        for draw in torch.cat([draws, -draws]):
            log_cumulative_hazard, _ = _weibull(decoder(mean + sd * draw)[:, None], times)
            survival += torch.exp(-log_cumulative_hazard.exp()).numpy()
        survival /= 2 * PREDICTION_DRAWS
        survival[:, 0] = 1
        return GridCurves(edges, survival[position])
