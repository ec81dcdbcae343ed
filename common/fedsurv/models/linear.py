"""What the linear models share: their losses, their penalties, and a site's share of a round."""

from collections.abc import Callable

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.models.base import GradientLearner, LocalPlan
from fedsurv.models.steepness import confined, tempered
from fedsurv.stats.censoring import own_status
from fedsurv.stats.response import Response

MAX_HALVINGS = 40

# From linear predictors (rows, models) to each model's total loss (models,), and its gradient in them.
Loss = Callable[[Floats], tuple[Floats, Floats]]
Objective = Callable[[Floats], tuple[float, Floats]]  # the loss per patient, and its gradient


class LinearLearner(GradientLearner):
    """Trained in rounds by ``descend``."""

    def could_reach(self, start: Weights, end: Weights, plan: LocalPlan, starting_loss: float) -> bool:
        """A step of rate r gains at least r |gradient|^2 / 2, and a loss is never negative.

        So by the Cauchy-Schwarz inequality |end - start|^2 <= 2 steps learning_rate starting_loss at each
        site, and by Jensen's also for the means over the sites.
        """
        moved = sum(np.sum((end[name] - start[name]) ** 2) for name in start)
        return bool(moved <= 2 * plan.steps * plan.learning_rate * (starting_loss + 1e-6))

    def confine(self, weights: Weights) -> Weights:
        return weights | {"coef": confined(weights["coef"])}


def linear_predictor(features: Floats, coef: Floats) -> Floats:
    # Not a matrix product, whose rounding depends on a row's position and so would break ties.
    return np.asarray((features * coef).sum(axis=1))


def logistic_loss(response: Response, horizon: float) -> Loss:
    """The sum of w (log(1 + exp(z)) - y z), for y an event by the horizon and w its weight for censoring."""
    failed, weight = own_status(response, horizon) or (response.event, np.zeros(len(response)))
    cases = weight * failed

    def loss(log_odds: Floats) -> tuple[Floats, Floats]:
        # exp and log work on whole vectors, and so are several times as quick as logaddexp and expit.
        softplus = np.maximum(log_odds, 0) + np.log(1 + np.exp(-abs(log_odds)))
        gradient = weight[:, None] * np.exp(log_odds - softplus) - cases[:, None]
        return weight @ softplus - cases @ log_odds, gradient

    return loss


def penalised(features: Floats, loss: Loss, start: Floats, ridge: float, proximal_mu: float) -> Objective:
    """loss / rows + ridge |coef|^2 / 2 + proximal_mu |weights - start|^2 / 2 (Li et al. 2020).

    A weight past those of the features (rows, width) is the intercept, which has no ridge.
    """
    patients, width = features.shape
    ridges = ridge * (np.arange(len(start)) < width)

    def objective(weights: Floats) -> tuple[float, Floats]:
        total, by_patient = loss((features @ weights[:width] + weights[width:].sum())[:, None])
        gradient = np.append(by_patient[:, 0] @ features, by_patient.sum())[: len(weights)] / patients
        ridge_gradient = ridges * weights
        proximal_gradient = proximal_mu * (weights - start)
        penalty = (ridge_gradient @ weights + proximal_gradient @ (weights - start)) / 2
        return float(total[0] / patients + penalty), gradient + ridge_gradient + proximal_gradient

    return objective


def descend(features: Floats, loss_of: Loss, start: Floats, plan: LocalPlan) -> tuple[Floats, float]:
    """Full-batch gradient descent with Armijo's rule. Also gives the loss at the start.

    A step is halved until it gains half of what the gradient promises. Without that, a few strongly
    correlated covariates make the default learning rate diverge.
    """
    objective = penalised(features, lambda z: loss_of(tempered(z)), start, plan.ridge, plan.proximal_mu)
    weights = start
    rate = plan.learning_rate
    loss, gradient = objective(weights)
    starting_loss = loss
    for _ in range(plan.steps):
        for _ in range(MAX_HALVINGS):
            tried = weights - rate * gradient
            new_loss, new_gradient = objective(tried)
            if new_loss <= loss - rate / 2 * (gradient @ gradient) + 1e-12:
                weights, loss, gradient = tried, new_loss, new_gradient
                break
            rate /= 2
    return weights, starting_loss
