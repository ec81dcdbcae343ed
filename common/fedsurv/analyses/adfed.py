"""AdFed: sparse linear models, with penalties and learning rate chosen by folds within every site.

A round has two halves: gradient steps with a ridge at each site, and the lasso's soft threshold on their
mean. With one local step that is proximal gradient descent on the pooled elastic net.

All candidates and folds are trained side by side in the same rounds. To keep those messages small, each
fold uses only the features that its own training rows rank highest. The final fit uses every feature.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from fedsurv.analyses.baseline import baseline_quotas, finish_model
from fedsurv.analyses.fitting import Fit, FromSums
from fedsurv.analyses.sample import Sample
from fedsurv.arrays import Bools, Floats, Ints
from fedsurv.models.linear import Loss, logistic_loss
from fedsurv.models.logistic import split_intercept, starting_intercept
from fedsurv.models.steepness import confined, is_tempered, limit_notices, tempered
from fedsurv.protocol.analysis import Procedure, Quotas, Run, total_of
from fedsurv.protocol.layout import flatten, unflatten
from fedsurv.protocol.peers import LATEST
from fedsurv.protocol.query import Disclosure, Sum, require, require_counts
from fedsurv.protocol.site import Site
from fedsurv.stats.response import Response
from fedsurv.stats.risk_sets import RiskSets
from fedsurv.study import AdFed, Study

FOLDS = 5
SEARCH_ROUNDS = 40
SCREENED_FEATURES = 400
# Of the penalty that would select nothing. Rounded, since the last bits of a power differ between processors.
LASSO_SHARES = np.geomspace(0.8, 0.03, 10).round(10)
RIDGES = (0.01, 0.5)
RATES = {"logistic": (2.0, 0.4), "cox": (0.8, 0.2)}
# A candidate's rate is halved after a round that undoes more than this share of the one before.
SWING = 0.7
# A model whose loss per patient is lower by more than this on its own patients tells who they were.
MOST_OVERFIT = 0.1
# Rounds end early once no standardised coefficient moves by this much.
SETTLED = 1e-5


@dataclass(frozen=True)
class Candidates:
    """Each has shape (candidates,)."""

    learning_rate: Floats
    ridge: Floats
    lasso: Floats

    @staticmethod
    def of(settings: list[tuple[float, float, float]]) -> "Candidates":
        return Candidates(*np.array(settings).T)

    def setting(self, number: int) -> tuple[float, float, float]:
        return float(self.learning_rate[number]), float(self.ridge[number]), float(self.lasso[number])

    @property
    def shrinkage(self) -> Floats:
        """The ridge is applied implicitly, by dividing by this, which is stable at any rate."""
        return 1 + self.learning_rate * self.ridge


@dataclass(frozen=True)
class DescentSums:
    weights: Floats  # (folds, features + 1, candidates), times the patients; the last is the intercept
    patients: Floats  # (folds,): those trained on
    loss: Floats  # (folds, candidates): at the start, on the rows that the fold leaves out, if any
    training_loss: Floats  # the same, on the rows that it trains on
    tempered: float  # the patients for whom the final fit's model was too steep

    @property
    def mean_weights(self) -> Floats:
        return self.weights / np.maximum(self.patients, 1)[:, None, None]


@dataclass(frozen=True)
class _Fold:
    trained: Bools
    training_loss: Loss
    scored: Bools
    scoring_loss: Loss


@dataclass(frozen=True)
class _Round:
    # Each has shape (candidates,), and is per patient trained on.
    loss: Floats
    overfit: Floats  # by how much the loss per patient is lower on the rows that are trained on
    tempered: float

    @staticmethod
    def of(total: DescentSums) -> "_Round":
        loss = total.loss.sum(axis=0) / total.patients.sum()
        training_loss = total.training_loss.sum(axis=0) / total.patients.sum()
        return _Round(loss, (FOLDS - 1) * loss - training_loss, total.tempered)


class LatestSums(Disclosure):
    kind = LATEST
    sentence = "this site's own model weights after each round, with their losses, to each other peer"


@dataclass(frozen=True)
class DescentQuery(Sum[DescentSums]):
    kind = "query.descent"
    sentence = "model weights after local training, for each fold and candidate, with their losses"

    sample: Sample
    start: Floats  # (folds, features + 1, candidates); with one fold, every row is trained on
    columns: Ints | None  # (folds, features), or None for all features
    candidates: Candidates
    steps: int
    free_rounds: int = 0  # in the asynchronous mode, those that each site takes before this one
    last_move: Floats | None = None  # from the start of the round before

    def blank(self) -> DescentSums:
        folds, _, candidates = self.start.shape
        loss = np.zeros((folds, candidates))
        return DescentSums(np.zeros(self.start.shape), np.zeros(folds), loss, loss.copy(), 0.0)

    def compute(self, site: Site) -> DescentSums:
        query = self
        for _ in range(self.free_rounds):
            assert site.neighbours
            own = flatten(query._one_round(site))
            query = query.after(unflatten(self.blank(), sum(site.neighbours(own), own)))
        return query._one_round(site)

    def check(self, total: DescentSums) -> None:
        """Among n patients no standardised feature is beyond sqrt(n), nor a gradient beyond twice that."""
        require_counts(np.append(total.patients, total.tempered))
        self.sample.require_patients(total.patients.sum() / max(len(total.patients) - 1, 1))
        require(
            np.minimum(total.loss, total.training_loss) >= -1e-6 * total.patients.sum(),
            "a loss is not negative",
        )
        if self.sample.census.same_sites and not self.free_rounds:
            counts = self.sample.census.counts
            per_step = self.candidates.learning_rate * 2 * np.sqrt(counts.patients + counts.held_out)
            reachable = abs(total.mean_weights) <= abs(self.start) + self.steps * per_step
            require(reachable, "the approved optimiser cannot take so long a step")

    def after(self, total: DescentSums) -> "DescentQuery":
        """The next round's query."""
        weights = total.mean_weights
        threshold = self.candidates.learning_rate * self.candidates.lasso / self.candidates.shrinkage
        coef = np.sign(weights[:, :-1]) * np.maximum(abs(weights[:, :-1]) - threshold, 0)
        coef = _largest(coef, self.sample.limits.most_terms(self.sample.patients))
        weights[:, :-1] = confined(coef, axis=1) + 0.0  # no negative zeros
        move = weights - self.start
        candidates = self.candidates
        if self.last_move is not None:
            # Running sums, since their last bits are the same on every processor.
            undone, made = (
                np.cumsum((self.last_move * each).reshape(-1, move.shape[-1]), axis=0)[-1]
                for each in (-move, self.last_move)
            )
            swinging = (undone > SWING * made) & (made > 1e-12)
            candidates = replace(candidates, learning_rate=candidates.learning_rate / (1 + swinging))
        return replace(self, start=weights, candidates=candidates, last_move=move)

    def _one_round(self, site: Site) -> DescentSums:
        rows = self.sample.rows(site)
        everything = rows.features(self.sample.design)
        count = len(self.start)
        response = rows.training.response
        folds = rows.cached(f"{count} folds", self.sample, lambda: _folds(self.sample.study, response, count))
        sums = self.blank()
        for number, (weights, fold) in enumerate(zip(self.start, folds, strict=True)):
            features = everything if self.columns is None else everything[:, self.columns[number]]
            training = features if fold.trained.all() else features[fold.trained]
            predictors = features @ weights[:-1] + weights[-1]
            descended, sums.training_loss[number] = self._descend(training, fold.training_loss, weights)
            sums.weights[number] = len(training) * descended
            sums.patients[number] = len(training)
            sums.loss[number] = fold.scoring_loss(tempered(predictors)[fold.scored])[0]
        return replace(sums, tempered=len(response) * (count == 1 and is_tempered(predictors)))

    def _descend(self, features: Floats, loss: Loss, weights: Floats) -> tuple[Floats, Floats]:
        """Also gives the loss at the start."""
        losses = []
        for _ in range(self.steps if len(features) else 0):
            value, gradient = loss(tempered(features @ weights[:-1] + weights[-1]))
            losses.append(value)
            by_patient = gradient * self.candidates.learning_rate / len(features)
            coef = (weights[:-1] - features.T @ by_patient) / self.candidates.shrinkage
            weights = np.vstack([coef, weights[-1] - by_patient.sum(axis=0)])
        return weights, losses[0] if losses else np.zeros(weights.shape[-1])


class AdFedAnalysis(FromSums[AdFed]):
    paragraph = "adfed"
    sparse = True

    def fitting_quotas(self) -> Quotas:
        rounds = SEARCH_ROUNDS + self.method.rounds
        quotas: Quotas = {DescentQuery: 1 + rounds}
        if self.method.asynchronous:
            quotas[LatestSums] = rounds
        return quotas | baseline_quotas(self.study)

    def fit(self, run: Run, sample: Sample) -> Procedure[Fit]:
        method = self.method
        # One plain step from zero gives each feature's gradient.
        screening = yield from total_of(_first_round(sample, FOLDS, None, Candidates.of([(1, 0, 0)]), 1))
        strength = abs(screening.mean_weights[:, :-1, 0])
        columns = np.sort(np.argsort(-strength, axis=1, kind="stable")[:, :SCREENED_FEATURES], axis=1)
        lassos = LASSO_SHARES * strength.mean(axis=0).max()
        settings = list(itertools.product(RATES[method.model], RIDGES, lassos.tolist()))

        search = _first_round(sample, FOLDS, columns, Candidates.of(settings), method.local_steps)
        search, course = yield from self._rounds(run, "Cross-validation", search, SEARCH_ROUNDS)
        # Without effects the two losses differ too, since smaller risk sets give a lower one.
        overfit = course[-1].overfit - _Round.of(screening).overfit
        best = search.candidates.setting(
            int(np.lexsort((course[-1].loss, np.maximum(overfit, MOST_OVERFIT)))[0])
        )

        final = _first_round(sample, 1, None, Candidates.of([best]), method.local_steps)
        final, course = yield from self._rounds(run, "Rounds", final, method.rounds)
        weights = split_intercept(final.start[0, :, 0])
        if not self.study.classifies:
            del weights["intercept"]
        notices = limit_notices(weights, course[-1].tempered)
        if not weights["coef"].any():
            notices.append(f"Cross-validation kept none of the {sample.design.width:,} features.")
        return Fit(
            (yield from finish_model(sample, weights)),
            [float(each.loss[0]) for each in course],
            notices,
            tuned=dict(zip(("learning_rate", "ridge", "lasso"), final.candidates.setting(0), strict=True)),
        )

    def _rounds(
        self, run: Run, stage: str, query: DescentQuery, rounds: int
    ) -> Procedure[tuple[DescentQuery, list[_Round]]]:
        """The query that would follow the last round, and how each common round went."""
        if self.method.asynchronous and run.among_peers:
            query = replace(query, free_rounds=rounds - 1)
        course = []
        last = np.full(query.start.shape, np.inf)
        for done in range(query.free_rounds + 1, rounds + 1):
            total = yield from total_of(query)
            query = query.after(total)
            course.append(_Round.of(total))
            before, last = last, total.mean_weights
            settled = abs(last - before).max() < SETTLED
            run.progress(stage, done, done if settled else rounds)
            if settled:
                break
        return query, course


def _first_round(
    sample: Sample, folds: int, columns: Ints | None, candidates: Candidates, steps: int
) -> DescentQuery:
    """It starts from no effects, and the log odds of an event by the horizon."""
    survival = sample.grid.overall.survival[sample.grid.horizon]
    features = sample.design.width if columns is None else columns.shape[1]
    start = np.zeros((folds, features + 1, len(candidates.lasso)))
    start[:, -1] = starting_intercept(survival, sample.patients)
    return DescentQuery(sample, start, columns, candidates, steps)


def _largest(coef: Floats, most: float) -> Floats:
    """Of (folds, features, candidates), with all but the ``most`` largest features set to zero."""
    if np.count_nonzero(coef, axis=1).max() <= most:
        return coef
    first_dropped = -np.partition(-abs(coef), int(most), axis=1)[:, int(most), None]
    return np.asarray(coef * (abs(coef) > first_dropped))


def _folds(study: Study, response: Response, count: int) -> list[_Fold]:
    def loss_of(rows: Bools) -> Loss:
        if study.classifies:
            return logistic_loss(response[rows], study.outcome.horizon)
        return RiskSets(response[rows], "breslow").loss

    folds = []
    for scored in response.folds(count, seed=0) == np.arange(count)[:, None]:
        trained = ~scored if count > 1 else scored
        folds.append(_Fold(trained, loss_of(trained), scored, loss_of(scored)))
    return folds
