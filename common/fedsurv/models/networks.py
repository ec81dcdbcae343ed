"""What the torch models share: batches, and training in one place or in rounds."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from fedsurv.arrays import Floats, Ints, Weights
from fedsurv.models.base import (
    LOSS_SAMPLE,
    Fit,
    GradientLearner,
    LocalPlan,
    LocalResult,
    Settings,
    TrainingSet,
)
from fedsurv.models.layers import trainable, weights_of
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import RiskSets
from fedsurv.stats.timegrid import place_in

BATCH = 256
VALIDATION_FOLDS = 6  # one of which is set aside to stop early
STEPS_PER_CHECK = (3, 20)
MAX_CHECKS = 300
FEW_PATIENTS = 800  # a penalty that grew below this would soon leave no effect at all
RARE_EVENTS = 0.25  # below this share of the patients, the penalty falls as the gradients do
ADAM_BETAS = (0.9, 0.999)

FLOAT32_ROUNDING = 2.0**-24  # the largest relative error of one operation
FLOAT32_SMALLEST = 2.0**-126
FLOAT32_LARGEST = 2.0**128
# Adam's second moment carries up to four roundings from each of its last 1,000 steps or so. They change
# a step by about 1.2e-4 of its bound at most.
ADAM_ROUNDING_MARGIN = 1.001


@dataclass(frozen=True)
class Batch:
    """Patients as tensors. The features have shape (patients, terms), and the rest (patients,)."""

    features: Tensor
    time: Tensor  # in units of the middle edge
    event: Tensor
    interval: Tensor
    share_passed: Tensor  # how much of its interval the patient was followed for
    competing: Tensor

    @staticmethod
    def of(data: TrainingSet) -> "Batch":
        interval, share = place_in(data.time, data.edges)
        return Batch(
            features=torch.tensor(data.features, dtype=torch.float32),
            time=torch.tensor(data.time / time_unit(data.edges)),
            event=torch.tensor(data.event),
            interval=torch.tensor(interval),
            share_passed=torch.tensor(share, dtype=torch.float32),
            competing=torch.tensor(np.zeros_like(data.event) if data.competing is None else data.competing),
        )

    def __getitem__(self, rows: Tensor | Ints | slice) -> "Batch":
        columns = (self.features, self.time, self.event, self.interval, self.share_passed, self.competing)
        if isinstance(rows, slice):
            return Batch(*(column[rows] for column in columns))
        index = torch.as_tensor(rows)
        # Several times faster than ``column[index]``.
        return Batch(*(column.index_select(0, index) for column in columns))

    def __len__(self) -> int:
        return self.time.shape[0]

    @cached_property
    def risk_sets(self) -> RiskSets:
        """These are kept, because a small site trains on the same batch at every step."""
        return RiskSets(Response.of(self.time.numpy(), self.event.numpy()), "efron")


class _AdamW:
    """Torch's own class loads its compiler, which takes over a second. Its function does not."""

    def __init__(self, network: nn.Module, learning_rate: float, ridge: float) -> None:
        self._parameters: list[Tensor] = list(network.parameters())
        self._means, self._squares = ([torch.zeros_like(each) for each in self._parameters] for _ in range(2))
        self._steps = [torch.tensor(0.0) for _ in self._parameters]
        self._learning_rate = learning_rate
        self._ridge = ridge

    @torch.no_grad()
    def step(self, gradients: list[Tensor]) -> None:
        adamw(
            self._parameters,
            gradients,
            self._means,
            self._squares,
            [],
            self._steps,
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=self._learning_rate,
            weight_decay=self._ridge,
            eps=1e-8,
            maximize=False,
        )


class Network(GradientLearner):
    """A model that is trained by AdamW, with the study's ridge as its weight decay."""

    patience: ClassVar[int] = 15  # checks without a gain
    shrinkage: ClassVar[float] = 0.0  # see ``penalty``

    @abstractmethod
    def loss(self, network: nn.ModuleDict, batch: Batch, settings: Settings) -> Tensor | None:
        """Return the loss per patient, or None if the batch says nothing about the weights."""

    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        """Train until the validation loss stops falling, and return the weights at its minimum."""
        network = trainable(self.starting_weights(data, seed), settings.get("dropout", 0.0))
        optimiser = _AdamW(network, settings["learning_rate"], settings["ridge"])
        order = np.random.default_rng(seed).permutation(len(data))
        rows = Batch.of(data)[order]
        aside = data.response.folds(VALIDATION_FOLDS, seed)[order] == 0
        training = rows[np.flatnonzero(~aside | aside.all())]
        validation = rows[np.flatnonzero(aside)]
        steps = int(np.clip(len(training) // BATCH, *STEPS_PER_CHECK))
        best = weights_of(network)
        losses = []
        with reproducible(seed):
            for check in range(MAX_CHECKS):
                self._descend(network, optimiser, training, settings, steps)
                losses.append(self._mean_loss(network, validation, settings))
                if losses[-1] == min(losses):
                    best = weights_of(network)
                if check - np.argmin(losses) >= self.patience:
                    break
        return best, losses

    def starting_weights(self, data: TrainingSet, seed: int) -> Weights:
        """Return where ``fit`` starts."""
        weights = self.initial_weights(data.features.shape[1], data.edges, seed)
        return self.matching(weights, data.response.kaplan_meier(data.edges[1:]), len(data))

    def train_locally(self, weights: Weights, data: TrainingSet, plan: LocalPlan) -> LocalResult:
        network = trainable(weights, self.defaults.get("dropout", 0.0))
        optimiser = _AdamW(network, plan.learning_rate, plan.ridge)
        # Shuffled, because a table sorted by time would put only near ties in a batch.
        rows = Batch.of(data)[np.random.default_rng(plan.seed).permutation(len(data))]
        penalty = self.penalty(data.features.shape[1], plan)
        with reproducible(plan.seed):
            starting_loss = self._mean_loss(network, rows[:LOSS_SAMPLE], self.defaults)
            taken = self._descend(
                network, optimiser, rows, self.defaults, plan.steps, plan.proximal_mu, penalty
            )
        return LocalResult(weights_of(network) if taken else weights, starting_loss, idle=not taken)

    def penalty(self, terms: int, plan: LocalPlan) -> float:
        """The factor on half the sum of the squared weights, biases apart, in each site's loss.

        In rounds nothing stops a network early, and without this it would learn its patients by heart.
        """
        rare = min(plan.event_share / RARE_EVENTS, 1)
        return self.shrinkage * rare * math.sqrt(terms) / max(plan.patients, FEW_PATIENTS)

    def could_reach(self, start: Weights, end: Weights, plan: LocalPlan, starting_loss: float) -> bool:
        largest = self.largest_move(start, plan)
        return all((abs(end[name] - start[name]) <= largest[name]).all() for name in start)

    def largest_move(self, weights: Weights, plan: LocalPlan) -> Weights:
        """Bound |after - before| for each weight under ``train_locally``, whatever the patients.

        With the learning rate r and the decay d = 1 - r * ridge, AdamW sets w_t = d w_{t-1} - r u_t, where
        |u_t| is at most c_t, the ``largest_adam_step``. So

            |w_t - w_0| <= |d^t - 1| |w_0| + r * sum_{k <= t} |d|^(t - k) c_k

        The proximal term and the shrinkage only change the gradients. A batch may be skipped, so the bound
        holds for every t up to ``plan.steps``. It is infinite if the decay alone diverges. Training that
        overflows ends in weights that are not finite, and no bound applies to those.
        """
        decay = 1 - plan.learning_rate * plan.ridge
        kept = 1.0  # d^t
        travelled = 0.0  # the second term above
        relative = absolute = 0.0
        for step in range(1, plan.steps + 1):
            kept *= decay
            travelled = abs(decay) * travelled + plan.learning_rate * largest_adam_step(step)
            if abs(kept) > FLOAT32_LARGEST:
                return {name: np.full(array.shape, np.inf) for name, array in weights.items()}
            # A weight is rounded once on loading. Each step rounds the decay, a product and a sum.
            rounding = (1 + FLOAT32_ROUNDING) ** (1 + 3 * step)
            relative = max(relative, abs(kept - 1) + abs(kept) * (rounding - 1))
            absolute = max(absolute, travelled * rounding * ADAM_ROUNDING_MARGIN)
        return {name: relative * abs(array) + absolute + FLOAT32_SMALLEST for name, array in weights.items()}

    def _descend(
        self,
        network: nn.ModuleDict,
        optimiser: _AdamW,
        rows: Batch,
        settings: Settings,
        steps: int,
        proximal_mu: float = 0,
        penalty: float = 0,
    ) -> int:
        """Try ``steps`` batches, and return how many of them gave a step."""
        network.train()
        parameters = list(network.parameters())
        anchors = [(each, each.detach().clone()) for each in parameters] if proximal_mu else []
        taken = 0
        for _ in range(steps):
            batch = rows[torch.randint(len(rows), (BATCH,))] if len(rows) > BATCH else rows
            loss = self.loss(network, batch, settings)
            if loss is None:
                continue
            if proximal_mu:
                # FedProx's pull towards the round's starting weights (Li et al. 2020).
                loss = loss + proximal_mu / 2 * sum((now - start).square().sum() for now, start in anchors)
            optimiser.step(
                [
                    gradient.add(each.detach(), alpha=penalty) if penalty and each.ndim > 1 else gradient
                    for each, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True)
                ]
            )
            taken += 1
        return taken

    @torch.inference_mode()
    def _mean_loss(self, network: nn.ModuleDict, rows: Batch, settings: Settings) -> float:
        network.eval()
        # In batches, because some losses look at every pair.
        batches = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
        losses = [(self.loss(network, batch, settings), len(batch)) for batch in batches]
        return sum(float(loss) * size for loss, size in losses if loss is not None) / len(rows)


def largest_adam_step(step: int) -> float:
    """Bound the size of Adam's step number t, counted from 1, in units of the learning rate.

    For gradients g_k the step is sum_k a_k g_k / (sqrt(sum_k b_k g_k^2) + eps), where

        a_k = (1 - beta1) beta1^(t - k) / (1 - beta1^t)

    and b_k is the same in beta2. By the Cauchy-Schwarz inequality its size is at most
    sqrt(sum_k a_k^2 / b_k), which is a geometric series. The bound is 1 at first and tends to 7.27.
    """
    beta1, beta2 = ADAM_BETAS
    newest_a = (1 - beta1) / (1 - beta1**step)
    newest_b = (1 - beta2) / (1 - beta2**step)
    ratio = beta1**2 / beta2
    return math.sqrt(newest_a**2 / newest_b * (1 - ratio**step) / (1 - ratio))


def time_unit(edges: Floats) -> float:
    """Return the middle edge. Networks measure time in multiples of it."""
    return float(edges[len(edges) // 2])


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
