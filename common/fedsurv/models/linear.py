"""What the linear models share: their losses, their penalties, and a site's share of a round."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from fedsurv.arrays import Floats
from fedsurv.models.base import LocalPlan
from fedsurv.stats.censoring import own_status
from fedsurv.stats.response import Response

MAX_HALVINGS = 40

# From a score per patient and model: each model's total loss, and the slope in each score.
Loss = Callable[[Floats], tuple[Floats, Floats]]
Objective = Callable[[Floats], tuple[float, Floats]]  # the loss per patient, and its gradient


def linear_predictor(features: Floats, coef: Floats) -> Floats:
    # Not a matrix product, whose rounding depends on a row's position and so would break ties.
    return np.asarray((features * coef).sum(axis=1))


def logistic_loss(response: Response, horizon: float) -> Loss:
    """For an event by the horizon. Those censored before it count through the others' weights."""
    failed, weight = own_status(response, horizon) or (response.event, np.zeros(len(response)))
    observed = failed[:, None]

    def loss(scores: Floats) -> tuple[Floats, Floats]:
        total = weight @ (np.logaddexp(0, scores) - observed * scores)
        return total, weight[:, None] * (expit(scores) - observed)

    return loss


def penalised(features: Floats, loss: Loss, start: Floats, ridge: float, proximal_mu: float) -> Objective:
    """A weight past those of the features is the intercept, which has no ridge."""
    patients, width = features.shape
    ridges = ridge * (np.arange(len(start)) < width)

    def objective(at: Floats) -> tuple[float, Floats]:
        total, slopes = loss((features @ at[:width] + at[width:].sum())[:, None])
        gradient = np.append(slopes[:, 0] @ features, slopes.sum())[: len(at)] / patients
        shrinking, holding = ridges * at, proximal_mu * (at - start)
        penalty = (shrinking @ at + holding @ (at - start)) / 2
        return float(total[0] / patients + penalty), gradient + shrinking + holding

    return objective


def descend(features: Floats, loss_of: Loss, start: Floats, plan: LocalPlan) -> tuple[Floats, float]:
    """Full-batch gradient descent. Also gives the loss at the start.

    A step is halved until it gains half of what the gradient promises. Without that, a few strongly
    correlated covariates make the default learning rate diverge.
    """
    objective = penalised(features, loss_of, start, plan.ridge, plan.proximal_mu)
    at, rate = start, plan.learning_rate
    loss, gradient = objective(at)
    starting_loss = loss
    for _ in range(plan.steps):
        for _ in range(MAX_HALVINGS):
            new_loss, new_gradient = objective(at - rate * gradient)
            if new_loss <= loss - rate / 2 * (gradient @ gradient) + 1e-12:
                at, loss, gradient = at - rate * gradient, new_loss, new_gradient
                break
            rate /= 2
    return at, starting_loss
