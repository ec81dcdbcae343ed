"""A site's share of a round for a linear model."""

from collections.abc import Callable

from fedsurv.arrays import Floats
from fedsurv.models.base import LocalPlan

MAX_HALVINGS = 40
Objective = Callable[[Floats], tuple[float, Floats]]  # the loss and its gradient


def descend(objective: Objective, start: Floats, plan: LocalPlan) -> tuple[Floats, float]:
    """Full-batch gradient descent. Also gives the loss at the start.

    A step is halved until it gains half of what the gradient promises. Without that, a few strongly
    correlated covariates make the default learning rate diverge.
    """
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
