"""A network's torch modules, built from its stored weights and turned back into them.

A network has one or more parts, each a multilayer perceptron. Layer i of the part ``net`` is stored as
``net.weight{i}``, of shape (outputs, inputs), and ``net.bias{i}``, of shape (outputs,).
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from fedsurv.arrays import Floats, Weights

PREDICTION_ROWS = 10_000  # at a time, which bounds the memory for hidden layers


def initial_layers(part: str, widths: Sequence[int], seed: int) -> Weights:
    """Draw one part's weights uniformly within 1 / sqrt(inputs) of zero, and set its biases to zero."""
    random = np.random.default_rng([seed, *part.encode()])
    weights = {}
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        weights[f"{part}.weight{layer}"] = random.uniform(-1, 1, (outputs, inputs)) / np.sqrt(inputs)
        weights[f"{part}.bias{layer}"] = np.zeros(outputs)
    return weights


class StoredLinear(nn.Linear):
    """A linear layer that starts from a copy of the given arrays."""

    def __init__(self, weight: Floats, bias: Floats, dtype: torch.dtype) -> None:
        outputs, inputs = weight.shape
        super().__init__(inputs, outputs, dtype=dtype)
        self.weight.detach().numpy()[:] = weight
        self.bias.detach().numpy()[:] = bias

    def reset_parameters(self) -> None:
        """Do nothing, so that building a layer does not advance torch's random numbers."""


def perceptron(weights: Weights, part: str, dtype: torch.dtype, dropout: float = 0.0) -> nn.Sequential:
    """Build one part: its linear layers, with a ReLU and any dropout between them."""
    modules: list[nn.Module] = []
    for layer in range(sum(name.startswith(f"{part}.weight") for name in weights)):
        if layer:
            modules.append(nn.ReLU(inplace=True))
            if dropout:
                modules.append(nn.Dropout(dropout))
        modules.append(StoredLinear(weights[f"{part}.weight{layer}"], weights[f"{part}.bias{layer}"], dtype))
    return nn.Sequential(*modules)


def trainable(weights: Weights, dropout: float = 0.0) -> nn.ModuleDict:
    """Build all parts by name, in single precision."""
    parts = sorted({name.partition(".")[0] for name in weights})
    return nn.ModuleDict({part: perceptron(weights, part, torch.float32, dropout) for part in parts})


def weights_of(network: nn.ModuleDict) -> Weights:
    """Copy the parameters of a ``trainable`` network, under their stored names."""
    weights = {}
    for part, modules in network.items():
        linear_layers = (module for module in modules.children() if isinstance(module, nn.Linear))
        for layer, linear in enumerate(linear_layers):
            weights[f"{part}.weight{layer}"] = linear.weight.detach().double().numpy()
            weights[f"{part}.bias{layer}"] = linear.bias.detach().double().numpy()
    return dict(sorted(weights.items()))


@torch.no_grad()
def predict(weights: Weights, part: str, features: Floats) -> Floats:
    """Map features (patients, inputs) to one part's outputs (patients, outputs), in double precision.

    Equal rows get equal outputs, which a matrix product alone does not promise.
    """
    distinct, position = np.unique(features, axis=0, return_inverse=True)
    module = perceptron(weights, part, torch.float64).eval()
    outputs = torch.cat([module(chunk) for chunk in torch.split(torch.tensor(distinct), PREDICTION_ROWS)])
    return np.asarray(outputs.numpy()[position])
