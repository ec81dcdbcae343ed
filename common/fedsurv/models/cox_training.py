"""Training a Cox model by gradient, with Efron's rule for ties (Efron 1977)."""

import numpy as np
import torch
from torch import Tensor

from fedsurv.arrays import Bools, Floats, Weights
from fedsurv.models.base import LocalPlan, LocalResult, TrainingSet
from fedsurv.models.descent import Objective, descend
from fedsurv.models.networks import proximal_term, reproducible


class PartialLikelihood:
    """The negative log partial likelihood per patient, as a function of the log risks."""

    def __init__(self, time: Floats, event: Bools) -> None:
        if not event.any():
            raise ValueError("the partial likelihood needs at least one event")
        order = np.argsort(-time, kind="stable")
        cases = order[event[order]]
        _, first, tie, tied = np.unique(
            -time[cases], return_index=True, return_inverse=True, return_counts=True
        )
        self._order, self._cases, self._tie = map(torch.from_numpy, (order, cases, tie))
        self._last_at_risk = torch.from_numpy(np.searchsorted(-time[order], -time[cases], side="right") - 1)
        self._share_gone = torch.from_numpy((np.arange(len(cases)) - first[tie]) / tied[tie])

    def __call__(self, log_risk: Tensor) -> Tensor:
        log_at_risk = log_risk[self._order].logcumsumexp(0)[self._last_at_risk]
        log_share = log_risk[self._cases] - log_at_risk
        tied_share = torch.zeros_like(log_share).index_add(0, self._tie, log_share.exp())[self._tie]
        return (torch.log1p(-self._share_gone * tied_share) - log_share).sum() / len(log_risk)


def elastic_net(data: TrainingSet, ridge: float, lasso: float) -> tuple[Weights, list[float]]:
    """Writing each coefficient as a difference of two positive parts makes it smooth."""
    from scipy.optimize import minimize

    start = np.zeros(data.features.shape[1])
    smooth = _objective(data, start, ridge, proximal_mu=0)

    def penalised(parts: Floats) -> tuple[float, Floats]:
        loss, gradient = smooth(np.subtract(*np.split(parts, 2)))
        return loss + lasso * parts.sum(), np.concatenate([gradient, -gradient]) + lasso

    with reproducible(seed=0):
        losses = [smooth(start)[0]]
        solution = minimize(
            penalised,
            np.tile(start, 2),
            jac=True,
            method="L-BFGS-B",
            bounds=[(0, None)] * (2 * len(start)),
            callback=lambda intermediate_result: losses.append(float(intermediate_result.fun)),
            options={"ftol": 1e-14, "gtol": 1e-8, "maxiter": 1000},
        )
    return {"coef": np.subtract(*np.split(solution.x, 2))}, losses


def train_locally(coef: Floats, data: TrainingSet, plan: LocalPlan) -> LocalResult:
    with reproducible(plan.seed):
        coef, starting_loss = descend(_objective(data, coef, plan.ridge, plan.proximal_mu), coef, plan)
    return LocalResult({"coef": coef}, starting_loss, idle=not data.event.any())


def _objective(data: TrainingSet, start: Floats, ridge: float, proximal_mu: float) -> Objective:
    """Loss and gradient. A site without events has only the penalties, as its share of the pooled loss."""
    features, anchor = torch.from_numpy(data.features), {"coef": torch.tensor(start)}
    likelihood = PartialLikelihood(data.time, data.event) if data.event.any() else None

    def objective(at: Floats) -> tuple[float, Floats]:
        coef = torch.tensor(at, requires_grad=True)
        loss = ridge / 2 * (coef @ coef) + proximal_term({"coef": coef}, anchor, proximal_mu)
        if likelihood:
            loss = loss + likelihood(features @ coef)
        return loss.item(), torch.autograd.grad(loss, coef)[0].numpy()

    return objective
