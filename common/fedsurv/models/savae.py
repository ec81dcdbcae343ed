"""A survival variational auto-encoder, after Beaulac, Rosenthal and Hodgson (2018).

A latent state with a normal prior generates both the covariates and a Weibull time. The encoder sees only
the covariates, so a prediction is the mean Weibull curve over states drawn from it.
"""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from fedsurv.arrays import Floats, Weights
from fedsurv.models import networks
from fedsurv.models.base import CurveLearner, Settings
from fedsurv.models.networks import Batch, Network, Tensors, new_layers, through_layers
from fedsurv.stats.curves import GridCurves

LATENT, HIDDEN = 12, 64
COVARIATE_VARIANCE = 0.25
PREDICTION_DRAWS = 8  # each is used with both signs
# A Weibull density would bend far to fit a few events at almost zero, so they count as this late.
SHORTEST_TIME = 0.01
# Patients' shapes are pulled together, since a small difference reorders their early risks.
SHAPE_PENALTY = 2.0


def _log_cumulative_hazard(outputs: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """And the log of the Weibull shape."""
    log_shape = 2 * torch.tanh(outputs[..., 1] / 2)
    return (outputs[..., 0] + log_shape.exp() * time.clamp(min=SHORTEST_TIME).log()).clamp(max=10), log_shape


class Savae(Network, CurveLearner):
    patience: ClassVar = 40  # the outcome gains little until the state has formed
    # One outcome would otherwise count for little beside many covariates.
    defaults: ClassVar = {"learning_rate": 0.005, "outcome_weight": 10.0}
    search_space: ClassVar = {"learning_rate": (1e-3, 0.02), "outcome_weight": (1.0, 50.0)}

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        return (
            new_layers("encoder", (features, HIDDEN, 2 * LATENT), seed)
            | new_layers("covariates", (LATENT, HIDDEN, features), seed)
            | new_layers("weibull", (LATENT, HIDDEN, 2), seed)
        )

    def loss(self, tensors: Tensors, batch: Batch, settings: Settings, *, training: bool) -> Tensor:
        """The negative evidence lower bound. Outside training, only its outcome part at the mean state."""
        mean, log_spread = through_layers(tensors, "encoder", batch.features).chunk(2, dim=1)
        spread = log_spread.clamp(max=3).exp()
        state = mean + spread * torch.randn_like(mean) if training else mean
        log_hazard, log_shape = _log_cumulative_hazard(
            through_layers(tensors, "weibull", state), batch.time.float()
        )
        outcome = (log_hazard.exp() - batch.event * (log_hazard + log_shape)).mean()
        if not training:
            return outcome
        outcome = outcome + SHAPE_PENALTY * log_shape.var(correction=0)
        misfit = (through_layers(tensors, "covariates", state) - batch.features).square().sum(dim=1)
        divergence = ((mean.square() + spread.square() - 1) / 2 - spread.log()).sum(dim=1)
        return settings["outcome_weight"] * outcome + (misfit / (2 * COVARIATE_VARIANCE) + divergence).mean()

    def curves(self, weights: Weights, features: Floats, edges: Floats) -> GridCurves:
        distinct, position = np.unique(features, axis=0, return_inverse=True)
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        mean, log_spread = through_layers(tensors, "encoder", torch.tensor(distinct)).chunk(2, dim=1)
        # The same draws for everyone, so that a prediction is repeatable.
        draws = torch.tensor(np.random.default_rng(0).standard_normal((PREDICTION_DRAWS, LATENT)))
        times = torch.tensor(edges / networks.time_unit(edges))
        survival = np.zeros((len(distinct), len(edges)))
        for draw in torch.cat([draws, -draws]):
            outputs = through_layers(tensors, "weibull", mean + log_spread.clamp(max=3).exp() * draw)
            survival += torch.exp(-_log_cumulative_hazard(outputs[:, None], times)[0].exp()).numpy()
        survival /= 2 * PREDICTION_DRAWS
        survival[:, 0] = 1
        return GridCurves(edges, survival[position])
