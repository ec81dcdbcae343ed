"""The interface of a model. A learner has no state: all that is learnt is in plain arrays."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from fedsurv.arrays import Bools, Floats, Ints, Weights
from fedsurv.stats.curves import Curves
from fedsurv.stats.response import COMPETING, Response
from fedsurv.stats.risk_sets import RiskSets

BASELINE = "cumulative_hazard"
LOSS_SAMPLE = 2048  # the patients per site on whom a network's loss is measured in a round

Settings = dict[str, float]
Fit = tuple[Weights, list[float]]  # with the loss at each step, if the model has steps


@dataclass(frozen=True)
class TrainingSet:
    features: Floats
    time: Floats
    event: Bools
    edges: Floats
    competing: Bools | None = None

    @staticmethod
    def of(features: Floats, response: Response, edges: Floats) -> "TrainingSet":
        return TrainingSet(features, response.stop, response.event, edges, response.cause == COMPETING)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Ints | Bools) -> "TrainingSet":
        competing = None if self.competing is None else self.competing[rows]
        return TrainingSet(self.features[rows], self.time[rows], self.event[rows], self.edges, competing)

    @property
    def response(self) -> Response:
        return Response.of(self.time, self.event)

    @cached_property
    def risk_sets(self) -> RiskSets:
        return RiskSets(self.response, "efron")


@dataclass(frozen=True)
class LocalPlan:
    """One site's share of a round."""

    steps: int
    learning_rate: float
    ridge: float
    proximal_mu: float
    seed: int
    # At all sites together.
    patients: float = math.inf
    event_share: float = 1.0


@dataclass(frozen=True)
class LocalResult:
    weights: Weights
    starting_loss: float
    idle: bool = False  # the site's patients said nothing about the weights
    tempered: bool = False  # they were too steep for the site's patients


class Learner(ABC):
    defaults: ClassVar[Settings] = {}
    # What tuning may vary, on a log scale. Two whole numbers mean a whole number.
    search_space: ClassVar[dict[str, tuple[float, float]]] = {}

    @abstractmethod
    def fit(self, data: TrainingSet, settings: Settings, seed: int) -> Fit:
        """Fit to rows in one place. ``settings`` also has the study's ridge, lasso and interactions."""


class GradientLearner(Learner):
    """A model that sites can train in rounds."""

    @abstractmethod
    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        """Where training starts."""

    def matching(self, weights: Weights, survival: Floats, patients: int) -> Weights:
        """Initial weights, moved to predict about the cohort's ``survival`` at the end of each interval."""
        return weights

    @abstractmethod
    def train_locally(self, weights: Weights, data: TrainingSet, plan: LocalPlan) -> LocalResult:
        """Take a few steps from the round's weights."""

    @abstractmethod
    def could_reach(self, start: Weights, end: Weights, plan: LocalPlan, starting_loss: float) -> bool:
        """Whether ``end`` and ``starting_loss`` can be the means of honest sites' results from ``start``."""

    def largest_move(self, weights: Weights, plan: LocalPlan) -> Weights | None:
        """A bound on |after - before| for each weight that holds for any patients, if there is one."""
        return None

    def confine(self, weights: Weights) -> Weights:
        """The nearest weights that a round may start from."""
        return weights


class CurveLearner(Learner):
    """A model that predicts each patient's whole curve."""

    @abstractmethod
    def curves(self, weights: Weights, features: Floats, edges: Floats) -> Curves:
        """Predict."""


class ProportionalLearner(Learner):
    """A model whose weights give only a risk. Its baseline is estimated afterwards and stored with them."""

    @abstractmethod
    def log_risk(self, weights: Weights, features: Floats) -> Floats:
        """The log hazard ratio against the baseline."""
