"""FedAvg, FedProx and FedAdam. Every party runs Flower's strategy on each round's total."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from flwr.serverapp import strategy as strategies

from fedsurv.analyses.baseline import baseline_quotas, finish_model
from fedsurv.analyses.convergence import Course
from fedsurv.analyses.fitting import Fit, FromSums
from fedsurv.analyses.sample import Sample
from fedsurv.arrays import Floats, Weights
from fedsurv.link import wire
from fedsurv.models import gradient_learner_for
from fedsurv.models.base import GradientLearner, LocalPlan, TrainingSet
from fedsurv.models.steepness import limit_notices
from fedsurv.protocol.analysis import Procedure, Quotas, Run, total_of
from fedsurv.protocol.layout import flatten
from fedsurv.protocol.query import Sum, require
from fedsurv.protocol.site import Site
from fedsurv.stats.incidence import aalen_johansen
from fedsurv.study import FedAdam, FedAvg, FedProx, Rounds

Method = TypeVar("Method", bound=Rounds)

UNITS_PER_MOVE = 2**30  # in the largest that the mean of all sites can make


@dataclass(frozen=True)
class RoundSums:
    """Each is multiplied by the site's patients, so that the total gives their mean."""

    patients: float
    starting_loss: float
    idle: float
    tempered: float
    weights: Weights  # or their moves in whole units, where a move has a bound


@dataclass(frozen=True)
class TrainQuery(Sum[RoundSums]):
    kind = "train"
    sentence = "model weights after local training, with the loss, the number of patients, and any flattening"

    sample: Sample
    learner: GradientLearner
    start: Weights
    plan: LocalPlan

    def blank(self) -> RoundSums:
        kind = np.int32 if self._units else np.float64
        weights: Weights = {name: np.zeros(array.shape, kind) for name, array in self.start.items()}
        return RoundSums(0.0, 0.0, 0.0, 0.0, weights)

    def compute(self, site: Site) -> RoundSums:
        rows = self.sample.rows(site)
        cohort = rows.training
        if not len(cohort):
            return self.blank()

        def prepare() -> TrainingSet:
            return TrainingSet.of(
                rows.features(self.sample.design), cohort.response, self.sample.grid.model_edges
            )

        result = self.learner.train_locally(
            self.start, rows.cached("training", self.sample, prepare), self.plan
        )
        patients = len(cohort)
        return RoundSums(
            patients,
            patients * result.starting_loss,
            patients * result.idle,
            patients * result.tempered,
            {name: self._share(name, array, patients) for name, array in result.weights.items()},
        )

    def mean_weights(self, total: RoundSums) -> Weights:
        if not (units := self._units):
            return {name: array / total.patients for name, array in total.weights.items()}
        return {
            name: self.start[name] + moves * units[name] / total.patients
            for name, moves in total.weights.items()
        }

    def check(self, total: RoundSums) -> None:
        self.sample.require_patients(total.patients)
        require(0 <= total.idle <= total.patients, "only its patients can be idle")
        require(0 <= total.tempered <= total.patients, "only its patients' risks can be flattened")
        starting_loss = total.starting_loss / total.patients
        reachable = self.learner.could_reach(self.start, self.mean_weights(total), self.plan, starting_loss)
        require(reachable, "the approved optimiser cannot take so long a step")

    @cached_property
    def _units(self) -> Weights | None:
        """In these, a network's moves are narrow numbers, and still finer than its 32-bit weights."""
        largest = self.learner.largest_move(self.start, self.plan)
        if not (largest and np.isfinite(flatten(largest)).all()):
            return None
        return {name: bound * self.sample.patients / UNITS_PER_MOVE for name, bound in largest.items()}

    def _share(self, name: str, trained: Floats, patients: int) -> Floats:
        if not self._units:
            return patients * trained
        return np.asarray(np.trunc(patients * (trained - self.start[name]) / self._units[name]))


class _RoundsAnalysis(FromSums[Method]):
    paragraph = "rounds"
    title: ClassVar[str]

    @abstractmethod
    def strategy(self) -> strategies.FedAvg:
        """It is driven round by round, since its own ``start`` would choose the requests."""

    @property
    def proximal_mu(self) -> float:
        return 0.0

    def begin_round(self, strategy: strategies.FedAvg, weights: Weights) -> None:
        """Tell a strategy that has state where the round starts."""

    def fitting_quotas(self) -> Quotas:
        training: Quotas = {TrainQuery: self.method.rounds}
        return training | baseline_quotas(self.study)

    def fit(self, run: Run, sample: Sample) -> Procedure[Fit]:
        method = self.method
        patients = sample.patients
        event_share = sample.events() / patients
        learner = gradient_learner_for(method.model, competing=bool(self.study.outcome.competing_values))
        strategy = self.strategy()
        weights = learner.initial_weights(sample.design.width, sample.grid.model_edges, run.seed)
        weights = learner.matching(weights, _marginal(sample), patients)
        course = Course(method, weights, event_share)
        run.progress("Rounds", 0, method.rounds)
        for number in range(1, method.rounds + 1):
            seed = int(np.random.SeedSequence([run.seed, number]).generate_state(1)[0])
            plan = LocalPlan(
                method.local_steps,
                method.local_rate,
                method.ridge,
                self.proximal_mu,
                seed,
                patients,
                event_share,
            )
            query = TrainQuery(sample, learner, weights, plan)
            total = yield from total_of(query)
            mean = query.mean_weights(total)
            course.add_round(weights, mean, total.starting_loss / total.patients, total.patients)
            self.begin_round(strategy, weights)
            weights = learner.confine(_aggregate(strategy, number, mean, total.patients))
            run.progress("Rounds", number, method.rounds)

        course.require_progress(weights)
        notices = limit_notices(weights, total.tempered)
        if total.idle:
            notices.append("Some patients are at sites without events, and inform only the baseline.")
        return Fit((yield from finish_model(sample, weights)), course.losses, notices)


class FedAvgAnalysis(_RoundsAnalysis[FedAvg]):
    title = "FedAvg"

    def strategy(self) -> strategies.FedAvg:
        return strategies.FedAvg()


class FedProxAnalysis(_RoundsAnalysis[FedProx]):
    title = "FedProx"

    @property
    def proximal_mu(self) -> float:
        return self.method.proximal_mu

    def strategy(self) -> strategies.FedAvg:
        return strategies.FedProx(proximal_mu=self.proximal_mu)


class FedAdamAnalysis(_RoundsAnalysis[FedAdam]):
    title = "FedAdam"

    def strategy(self) -> strategies.FedAvg:
        return strategies.FedAdam(eta=self.method.server_rate)

    def begin_round(self, strategy: strategies.FedAvg, weights: Weights) -> None:
        assert isinstance(strategy, strategies.FedAdam)
        strategy.current_arrays = weights


def _marginal(sample: Sample) -> Floats:
    """The cohort's survival at the end of each interval, or one minus the incidence of each cause."""
    by_cause = sample.census.counts.by_cause
    if not by_cause:
        return sample.grid.model_survival
    overall = sample.census.grid.overall
    ends = np.searchsorted(overall.edges, sample.grid.model_edges[1:])
    return 1 - np.array(
        [aalen_johansen(overall, own.table.events, ends).incidence for own in by_cause.values()]
    )


def _aggregate(strategy: strategies.FedAvg, number: int, mean: Weights, patients: float) -> Weights:
    """Masks hide each site's reply, so the strategy is handed their mean as if it came from one site."""
    record = ArrayRecord({name: Array(array) for name, array in mean.items()})
    reply = RecordDict({"arrays": record, "metrics": MetricRecord({strategy.weighted_by_key: patients})})
    arrays, _ = strategy.aggregate_train(number, [wire.unsent_message(reply)])
    assert arrays is not None
    return {name: array.numpy() for name, array in arrays.items()}
