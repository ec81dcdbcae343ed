"""Whether training in rounds ended near enough to its goal for the model to be of use."""

from dataclasses import dataclass, field

import numpy as np

from fedsurv.arrays import Floats, Weights
from fedsurv.errors import InputError
from fedsurv.models.base import LOSS_SAMPLE
from fedsurv.protocol.layout import flatten
from fedsurv.study import FedAdam, Rounds

LOSS_NOISE = 0.02  # as a share of the loss
HALF_WAY_ROUNDS = 20  # by when a linear model must have come half of the way
NEAR_ENOUGH = 0.02  # for a standardised coefficient
FAR = 0.1
LAST_ROUNDS = 5
LARGEST_LATE_RISE = 0.01  # of a linear model's loss, per event
USUAL_ROUNDS = 50
LEAST_NETWORK_MOVE = 0.01  # root mean square over its weights, in the usual number of rounds


@dataclass
class Course:
    """Of one training run."""

    method: Rounds
    start: Weights
    event_share: float
    losses: list[float] = field(default_factory=list)
    _comparable: list[float] = field(default_factory=list)  # the losses since a site last dropped out
    _patients: float = 0
    _first_step: Floats = field(init=False)  # the sites' mean, in the first round
    _last_step: Floats = field(init=False)

    def add_round(self, before: Weights, sites_mean: Weights, loss: float, patients: float) -> None:
        self._last_step = flatten(sites_mean) - flatten(before)
        if not self.losses:
            self._first_step = self._last_step
        self.losses.append(loss)
        if patients != self._patients:
            self._comparable = []
        self._comparable.append(loss)
        self._patients = patients

    def require_progress(self, end: Weights) -> None:
        linear = "coef" in end
        first, last = self._comparable[0], self._comparable[-1]
        sampling = (
            0 if linear else 3 * np.sqrt(max(1 / LOSS_SAMPLE - 1 / self._patients, 0) / self.event_share)
        )
        if last > first + (LOSS_NOISE + sampling) * abs(first):
            why = f"its loss rose from {first:.4g} to {last:.4g}. Lower {self._rates}"
        elif linear and self._swings():
            why = f"its loss still swings up and down in the last rounds. Lower {self._rates}"
        elif self._far_from_optimum() if linear else self._hardly_moved(end):
            why = (
                f"it is far from converged. Raise {self._rates}, or method.rounds (now {len(self.losses):,})"
            )
        else:
            return
        raise InputError(f"training failed: {why}")

    def _swings(self) -> bool:
        rise = np.diff(self._comparable[-LAST_ROUNDS - 1 :]).max(initial=0)
        gain = self._comparable[0] - min(self._comparable)
        return bool(rise > max(LARGEST_LATE_RISE * self.event_share, gain / 20))

    def _far_from_optimum(self) -> bool:
        """Much of the way is left, or the gradient has hardly shrunk and over half a standard error is.

        A standardised coefficient has an information of about the number of events.
        """
        rounds = len(self.losses) - 1
        allowed = 0.5 ** min(rounds / HALF_WAY_ROUNDS, 1)
        unshrunk = self._last_step @ self._first_step > allowed * (self._first_step @ self._first_step)
        gradient = abs(self._last_step).max() / (self.method.local_rate * self.method.local_steps)
        left = gradient / (self.event_share + self.method.ridge)
        error = 1 / np.sqrt(self._patients * self.event_share)
        if len(self.losses) >= HALF_WAY_ROUNDS and left > max(2 * error, FAR):
            return True
        return bool(rounds and unshrunk and left > max(error / 2, NEAR_ENOUGH))

    def _hardly_moved(self, end: Weights) -> bool:
        """A network has no optimum to measure against."""
        moved = np.sqrt(np.mean((flatten(end) - flatten(self.start)) ** 2))
        return bool(moved * max(1, USUAL_ROUNDS / len(self.losses)) < LEAST_NETWORK_MOVE)

    @property
    def _rates(self) -> str:
        """Those that the study sets, or else the one that matters most."""
        method = self.method
        local = f"method.learning_rate (now {method.local_rate:g})"
        if not isinstance(method, FedAdam):
            return local
        server = f"method.server_learning_rate (now {method.server_rate:g})"
        if not method.learning_rate:
            return server
        return f"{server} or {local}" if method.server_learning_rate else local
