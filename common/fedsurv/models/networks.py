"""What the torch models share: layers, batches, and training in one place or in rounds."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedsurv.arrays import Floats, Ints, Weights
from fedsurv.models.base import Fit, GradientLearner, LocalPlan, LocalResult, Settings, TrainingSet
from fedsurv.stats.timegrid import place_in

BATCH = 256
VALIDATION_FOLDS = 6  # one of which is set aside to stop early
STEPS_PER_CHECK = (3, 20)
MAX_CHECKS = 300

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Batch:
    features: Tensor
    time: Tensor  # in units of the middle edge
    event: Tensor
    interval: Tensor
    share_passed: Tensor  # how much of its interval the patient was followed for

    @staticmethod
    def of(data: TrainingSet) -> "Batch":
        interval, share = place_in(data.time, data.edges)
        features = torch.tensor(data.features, dtype=torch.float32)
        time, event = torch.tensor(data.time / time_unit(data.edges)), torch.tensor(data.event)
        return Batch(features, time, event, torch.tensor(interval), torch.tensor(share, dtype=torch.float32))

    def __getitem__(self, rows: Tensor | Ints | slice) -> "Batch":
        return Batch(*(column[rows] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.time)


class Network(GradientLearner):
    """Trained by AdamW, with the study's ridge as its weight decay."""

    patience: ClassVar[int] = 15  # checks without a gain

    @abstractmethod
    def loss(self, tensors: Tensors, batch: Batch, settings: Settings, *, training: bool) -> Tensor | None:
        """None, and not zero, if the batch says nothing about the weights."""

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        tensors = as_tensors(self.starting_weights(data, seed))
        optimiser = torch.optim.AdamW(
            tensors.values(), settings["learning_rate"], weight_decay=settings["ridge"]
        )
        order = np.random.default_rng(seed).permutation(len(data))
        rows, aside = Batch.of(data)[order], data.response.folds(VALIDATION_FOLDS, seed)[order] == 0
        training, validation = rows[np.flatnonzero(~aside | aside.all())], rows[np.flatnonzero(aside)]
        steps, best, losses = int(np.clip(len(training) // BATCH, *STEPS_PER_CHECK)), as_arrays(tensors), []
        with reproducible(seed):
            for check in range(MAX_CHECKS):
                self._descend(tensors, optimiser, training, settings, steps, proximal_mu=0)
                losses.append(self._mean_loss(tensors, validation, settings))
                if losses[-1] == min(losses):
                    best = as_arrays(tensors)
                if check - np.argmin(losses) >= self.patience:
                    break
        return best, losses

    def starting_weights(self, data: TrainingSet, seed: int) -> Weights:
        """Where the rows are at hand, a model may start closer to them."""
        return self.initial_weights(data.features.shape[1], data.edges, seed)

    def train_locally(self, weights: Weights, data: TrainingSet, plan: LocalPlan) -> LocalResult:
        tensors = as_tensors(weights)
        optimiser = torch.optim.AdamW(tensors.values(), plan.learning_rate, weight_decay=plan.ridge)
        # Shuffled, because a table sorted by time would put only near ties in a batch.
        rows = Batch.of(data)[np.random.default_rng(plan.seed).permutation(len(data))]
        with reproducible(plan.seed):
            starting_loss = self._mean_loss(tensors, rows[: 8 * BATCH], self.defaults)
            taken = self._descend(tensors, optimiser, rows, self.defaults, plan.steps, plan.proximal_mu)
        return LocalResult(as_arrays(tensors) if taken else weights, starting_loss, idle=not taken)

    def _descend(
        self,
        tensors: Tensors,
        optimiser: torch.optim.Optimizer,
        rows: Batch,
        settings: Settings,
        steps: int,
        proximal_mu: float,
    ) -> int:
        """Gives the number of steps that were taken."""
        start, taken = {name: tensor.detach().clone() for name, tensor in tensors.items()}, 0
        for _ in range(steps):
            batch = rows[torch.randint(len(rows), (BATCH,))] if len(rows) > BATCH else rows
            if (loss := self.loss(tensors, batch, settings, training=True)) is not None:
                optimiser.zero_grad()
                torch.autograd.backward(loss + _proximal_term(tensors, start, proximal_mu))
                optimiser.step()
                taken += 1
        return taken

    @torch.no_grad()
    def _mean_loss(self, tensors: Tensors, rows: Batch, settings: Settings) -> float:
        # In batches, because some losses look at every pair.
        batches = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
        losses = [(self.loss(tensors, batch, settings, training=False), len(batch)) for batch in batches]
        return sum(float(loss) * size for loss, size in losses if loss is not None) / len(rows)


def time_unit(edges: Floats) -> float:
    return float(edges[len(edges) // 2])


def new_layers(name: str, widths: Sequence[int], seed: int) -> Weights:
    random, weights = np.random.default_rng([seed, *name.encode()]), {}
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        weights[f"{name}.weight{layer}"] = random.uniform(-1, 1, (outputs, inputs)) / np.sqrt(inputs)
        weights[f"{name}.bias{layer}"] = np.zeros(outputs)
    return weights


def through_layers(tensors: Tensors, name: str, values: Tensor, dropout: float = 0.0) -> Tensor:
    for layer in range(sum(key.startswith(f"{name}.weight") for key in tensors)):
        if layer:
            values = functional.dropout(values.relu(), dropout, training=dropout > 0)
        values = functional.linear(values, tensors[f"{name}.weight{layer}"], tensors[f"{name}.bias{layer}"])
    return values


def predict_layers(weights: Weights, name: str, features: Floats) -> Floats:
    """Equal rows get equal outputs, which a matrix product alone does not promise."""
    distinct, position = np.unique(features, axis=0, return_inverse=True)
    tensors = {key: torch.tensor(array) for key, array in weights.items()}
    chunks = torch.split(torch.tensor(distinct), 10_000)
    return np.asarray(torch.cat([through_layers(tensors, name, chunk) for chunk in chunks]).numpy()[position])


def as_tensors(weights: Weights) -> Tensors:
    return {
        name: torch.tensor(weights[name], dtype=torch.float32, requires_grad=True) for name in sorted(weights)
    }


def as_arrays(tensors: Tensors) -> Weights:
    return {name: tensor.detach().double().numpy() for name, tensor in tensors.items()}


@contextmanager
def reproducible(seed: int) -> Iterator[None]:
    """Fix torch's random numbers and its order of summing, which depends on the number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def _proximal_term(weights: Tensors, start: Tensors, mu: float) -> Tensor | float:
    """FedProx's pull towards the round's starting weights (Li et al. 2020)."""
    if not mu:
        return 0.0
    return mu / 2 * sum((weights[name] - start[name]).square().sum() for name in start)
