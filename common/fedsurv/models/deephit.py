"""DeepHit for one kind of event (Lee et al. 2018): a network gives the chance of each time interval."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedsurv.arrays import Floats, Ints, Weights
from fedsurv.curves import GridCurves
from fedsurv.models.base import CurveLearner, LocalPlan, LocalResult, TrainingSet
from fedsurv.models.training import proximal_term, reproducible
from fedsurv.timegrid import interval_of

HIDDEN = (128, 128)
DROPOUT = 0.4
LIKELIHOOD_SHARE = 0.2
# The common choice of 0.1 ranks a little better, but bends the curves far from the observed ones.
RANKING_SCALE = 1.0
BATCH = 256
VALIDATION_SHARE = 0.15
STEPS_PER_CHECK = 20
PATIENCE = 10
MAX_CHECKS = 300

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Batch:
    features: Tensor
    time: Tensor
    event: Tensor
    interval: Tensor
    share_passed: Tensor  # how much of its interval the patient was followed for

    @staticmethod
    def of(data: TrainingSet) -> "Batch":
        interval = interval_of(data.time, data.edges)
        share = (data.time - data.edges[interval]) / np.diff(data.edges)[interval]
        features = torch.tensor(data.features, dtype=torch.float32)
        time, event = torch.tensor(data.time), torch.tensor(data.event)
        return Batch(features, time, event, torch.tensor(interval), torch.tensor(share, dtype=torch.float32))

    def __getitem__(self, rows: Tensor | Ints | slice) -> "Batch":
        return Batch(*(column[rows] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.time)


def deephit_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Likelihood plus ranking loss. The last logit stands for outliving every interval.

    The paper counts a censored patient as having survived the whole interval. On a coarse public grid
    that inflates survival, so here they are credited with the part for which they were followed.
    """
    log_mass = logits.log_softmax(dim=1)
    mass, rows = log_mass.exp(), torch.arange(len(batch))
    failed_by_end = mass.cumsum(dim=1)
    later = mass.flip(1).cumsum(dim=1).flip(1)[rows, batch.interval + 1]
    surviving = later + (1 - batch.share_passed) * mass[rows, batch.interval]
    likelihood = torch.where(batch.event, log_mass[rows, batch.interval], (surviving + 1e-12).log())

    time, event = batch.time, batch.event
    cases = rows[event]
    outlives = (time > time[cases, None]) | ((time == time[cases, None]) & ~event)
    failed = failed_by_end[:, batch.interval[cases]].T
    margin = failed_by_end[cases, batch.interval[cases]][:, None] - failed
    ranking = (outlives * torch.exp(-margin / RANKING_SCALE)).sum() / len(batch) ** 2
    return -LIKELIHOOD_SHARE * likelihood.mean() + (1 - LIKELIHOOD_SHARE) * ranking


class DeepHit(CurveLearner):
    learning_rate = 0.003
    server_learning_rate = 0.01

    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        random, weights = np.random.default_rng(seed), {}
        for layer, (inputs, outputs) in enumerate(
            zip((features, *HIDDEN), (*HIDDEN, len(edges)), strict=True)
        ):
            weights[f"weight{layer}"] = random.uniform(-1, 1, (outputs, inputs)) / np.sqrt(inputs)
            weights[f"bias{layer}"] = np.zeros(outputs)
        return weights

    def fit(self, data: TrainingSet, *, ridge: float, lasso: float, seed: int) -> tuple[Weights, list[float]]:
        """AdamW, stopped early on a share of the rows that is set aside."""
        tensors = _tensors(self.initial_weights(data.features.shape[1], data.edges, seed))
        optimiser = torch.optim.AdamW(tensors.values(), self.learning_rate, weight_decay=ridge)
        rows = Batch.of(data)[np.random.default_rng(seed).permutation(len(data.time))]
        set_aside = int(VALIDATION_SHARE * len(rows))
        training, validation = rows[set_aside:], rows[: set_aside or None]
        with reproducible(seed):
            best, losses = _arrays(tensors), [_mean_loss(tensors, validation)]
            while len(losses) <= MAX_CHECKS and len(losses) - np.argmin(losses) <= PATIENCE:
                _descend(tensors, optimiser, training, STEPS_PER_CHECK, proximal_mu=0)
                losses.append(_mean_loss(tensors, validation))
                if losses[-1] == min(losses):
                    best = _arrays(tensors)
        return best, losses

    def train_locally(self, weights: Weights, data: TrainingSet, plan: LocalPlan) -> LocalResult:
        tensors = _tensors(weights)
        optimiser = torch.optim.AdamW(tensors.values(), plan.learning_rate, weight_decay=plan.ridge)
        # Shuffled, because a table sorted by time would put only near ties in a batch.
        rows = Batch.of(data)[np.random.default_rng(plan.seed).permutation(len(data.time))]
        with reproducible(plan.seed):
            starting_loss = _mean_loss(tensors, rows[: 8 * BATCH])
            _descend(tensors, optimiser, rows, plan.steps, plan.proximal_mu)
        return LocalResult(_arrays(tensors), starting_loss)

    def curves(self, weights: Weights, features: Floats, edges: Floats) -> GridCurves:
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        chunks = torch.split(torch.tensor(features), 10_000)
        mass = torch.cat([_logits(tensors, chunk, training=False).softmax(dim=1) for chunk in chunks]).numpy()
        remaining = np.cumsum(mass[:, ::-1], axis=1)[:, ::-1]
        return GridCurves(edges, remaining / remaining[:, :1])


def _logits(tensors: Tensors, features: Tensor, *, training: bool) -> Tensor:
    for layer in range(len(HIDDEN) + 1):
        features = functional.linear(features, tensors[f"weight{layer}"], tensors[f"bias{layer}"])
        if layer < len(HIDDEN):
            features = functional.dropout(features.relu(), DROPOUT, training)
    return features


def _descend(
    tensors: Tensors, optimiser: torch.optim.Optimizer, rows: Batch, steps: int, proximal_mu: float
) -> None:
    start = {name: tensor.detach().clone() for name, tensor in tensors.items()}
    for _ in range(steps):
        batch = rows[torch.randint(len(rows), (BATCH,))] if len(rows) > BATCH else rows
        loss = deephit_loss(_logits(tensors, batch.features, training=True), batch)
        optimiser.zero_grad()
        torch.autograd.backward(loss + proximal_term(tensors, start, proximal_mu))
        optimiser.step()


@torch.no_grad()
def _mean_loss(tensors: Tensors, rows: Batch) -> float:
    # In batches, because the ranking loss looks at every pair.
    batches = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
    losses = [deephit_loss(_logits(tensors, batch.features, training=False), batch) for batch in batches]
    return float(np.average(losses, weights=[len(batch) for batch in batches]))


def _tensors(weights: Weights) -> Tensors:
    return {
        name: torch.tensor(weights[name], dtype=torch.float32, requires_grad=True) for name in sorted(weights)
    }


def _arrays(tensors: Tensors) -> Weights:
    return {name: tensor.detach().double().numpy() for name, tensor in tensors.items()}
