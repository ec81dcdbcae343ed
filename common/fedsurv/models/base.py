"""The interface of a model. A learner has no state: all that is learnt is in plain arrays."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from fedsurv.arrays import Bools, Floats, Weights
from fedsurv.curves import Curves

BASELINE = "cumulative_hazard"


@dataclass(frozen=True)
class TrainingSet:
    features: Floats
    time: Floats
    event: Bools
    edges: Floats


@dataclass(frozen=True)
class LocalPlan:
    """One site's share of a round."""

    steps: int
    learning_rate: float
    ridge: float
    proximal_mu: float
    seed: int


@dataclass(frozen=True)
class LocalResult:
    weights: Weights
    starting_loss: float
    idle: bool = False  # the site's patients said nothing about the weights


class Learner(ABC):
    learning_rate: ClassVar[float]
    server_learning_rate: ClassVar[float]

    @abstractmethod
    def initial_weights(self, features: int, edges: Floats, seed: int) -> Weights:
        """Where training starts."""

    @abstractmethod
    def fit(self, data: TrainingSet, *, ridge: float, lasso: float, seed: int) -> tuple[Weights, list[float]]:
        """Fit to rows held in one place. Also gives the loss at each step."""

    @abstractmethod
    def train_locally(self, weights: Weights, data: TrainingSet, plan: LocalPlan) -> LocalResult:
        """Take a few steps from the coordinator's weights."""


class CurveLearner(Learner):
    """A model that predicts each patient's whole curve."""

    @abstractmethod
    def curves(self, weights: Weights, features: Floats, edges: Floats) -> Curves:
        """Predict."""


class ProportionalLearner(Learner):
    """A model whose weights give only a risk. Its baseline is estimated afterwards and stored with them."""

    @abstractmethod
    def log_risk(self, weights: Weights, features: Floats) -> Floats:
        """The log hazard ratio against the average patient."""
