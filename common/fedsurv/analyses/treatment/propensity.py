"""The propensity model, and the check that its weights let no patient stand out."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fedsurv.analyses.sample import Sample, Weighting, take_sample
from fedsurv.analyses.treatment.arms import ARMS, Arms, arm_of
from fedsurv.arrays import Floats
from fedsurv.errors import InputError
from fedsurv.protocol.analysis import Procedure, together, total_of
from fedsurv.protocol.query import Sum, require, require_counts, require_positive_semidefinite
from fedsurv.protocol.site import Site
from fedsurv.stats.cox import CoxSums
from fedsurv.stats.newton import Newton
from fedsurv.stats.propensity import LOG_ODDS_EDGES, Estimand, logistic_sums, weights_for
from fedsurv.stats.response import EVENT
from fedsurv.stats.timegrid import interval_of

LARGE_LAST_STEP = 0.05
BIN_RATIO = 1.14  # between the end of a bin and its middle, so that equal weights always pass
REMEDY = 'Narrow the patients with where, take a covariate out of propensity, or set estimand = "overlap"'


@dataclass(frozen=True)
class Propensity:
    outcome: Sample
    own: Sample  # the same patients, with the propensity's design

    def features(self, site: Site, table: int) -> Floats:
        if self.outcome.tables == 1:
            return self.own.rows(site).cached("propensity", self, lambda: self._features(site, 0))
        return self._features(site, table)

    def log_odds(self, site: Site, table: int, coef: Floats) -> Floats:
        return np.asarray(self.features(site, table) @ coef[:-1] + coef[-1])

    def _features(self, site: Site, table: int) -> Floats:
        return self.own.design.matrix(self.outcome.values(site, table))


@dataclass(frozen=True)
class PropensityQuery(Sum[CoxSums]):
    kind = "query.propensity"
    sentence = "the log-likelihood, score and information of the logistic model of the treatment"

    propensity: Propensity
    table: int
    coef: Floats

    def blank(self) -> CoxSums:
        return CoxSums.zeros(len(self.coef))

    def compute(self, site: Site) -> CoxSums:
        treated = arm_of(self.propensity.outcome, site)
        return logistic_sums(self.propensity.features(site, self.table), treated, self.coef)

    def check(self, total: CoxSums) -> None:
        sample = self.propensity.own
        largest = np.append(sample.largest_features, 2)
        require(total.log_likelihood <= 1e-6, "a likelihood is a chance")
        require(abs(total.gradient) <= sample.patients * largest, "no score is that large")
        require_positive_semidefinite(total.information, 1e-6 * sample.patients, "the information")


@dataclass(frozen=True)
class ScoreQuery(Sum[Floats]):
    """The reply has shape (arms, bins), and adds up the imputations."""

    kind = "query.scores"
    sentence = "by arm, counts of patients by their propensity"

    propensity: Propensity
    coefs: list[Floats]

    def blank(self) -> Floats:
        return np.zeros((len(ARMS), len(LOG_ODDS_EDGES) - 1))

    def compute(self, site: Site) -> Floats:
        counts = self.blank()
        arm = arm_of(self.propensity.outcome, site).astype(np.int64)
        for table, coef in enumerate(self.coefs):
            np.add.at(
                counts, (arm, interval_of(self.propensity.log_odds(site, table, coef), LOG_ODDS_EDGES)), 1
            )
        return counts

    def check(self, total: Floats) -> None:
        require_counts(total)


def weigh(sample: Sample, arms: Arms, estimand: Estimand) -> Procedure[tuple[Sample, Floats]]:
    """The sample with its weights, and the patients by arm and by the log odds of their propensity."""
    study = sample.study.of_propensity
    assert study
    try:
        own = yield from take_sample(sample.census, study, sparse=False)
    except InputError as error:
        raise InputError(f"in its propensity, {error}") from error
    propensity = Propensity(sample, own)
    fits = yield from together(*(_fit(propensity, table) for table in range(sample.tables)))
    coefs = [coef for coef, _ in fits]
    scores = (yield from total_of(ScoreQuery(propensity, coefs))) / sample.tables
    # Under the other estimands, patients whose arm is certain get no weight, or need no counterpart.
    certain = scores[:, [0, -1]].any() or any(runs_away for _, runs_away in fits)
    if certain and (estimand == "ate" or (estimand == "att" and scores[1, LOG_ODDS_EDGES[1:] > 8].any())):
        raise InputError(
            f"the arms do not overlap: the covariates of some patients tell their treatment. {REMEDY}"
        )
    largest, least_events = _heaviest(arms, scores, estimand)

    def weights(site: Site, table: int) -> Floats:
        return weights_for(estimand, propensity.log_odds(site, table, coefs[table]), arm_of(sample, site))

    notices = [f"In the propensity, {notice}" for notice in own.notices]
    sample = replace(sample, weighting=Weighting(weights, largest, least_events), notices=notices)
    by_cause = {
        cause: each.between(arms.common_cuts(cause, sample.least_events))
        for cause, each in sample.by_cause.items()
    }
    return replace(sample, by_cause=by_cause), scores


def _fit(propensity: Propensity, table: int) -> Procedure[tuple[Floats, bool]]:
    """Also gives whether a coefficient heads for infinity."""
    newton = Newton(propensity.own.design.width + 1, propensity.own.patients, penalty=0)
    while not newton.finished:
        sums = yield from total_of(PropensityQuery(propensity, table, newton.coef))
        last = newton.coef
        newton.advance(sums)
    return newton.coef, not newton.converged or bool(abs(newton.coef - last).max() > LARGE_LAST_STEP)


def _heaviest(arms: Arms, scores: Floats, estimand: Estimand) -> tuple[float, int]:
    """The largest weight, and how many patients of mean weight it takes to match one that heavy in an arm.

    Raises InputError if one patient could have a floor's share of an arm, or outweigh all its other events.
    """
    sample = arms.sample
    largest = 0.0
    matching = []
    for arm, counts in zip(ARMS, scores, strict=True):
        # Rounded, since the last bits of an exponential differ between processors.
        at_edges = weights_for(estimand, LOG_ODDS_EDGES, bool(arm)).astype(np.float32).astype(np.float64)
        most = np.maximum(at_edges[1:], at_edges[:-1])[counts > 0].max()
        total = math.fsum(counts * np.sqrt(at_edges[1:] * at_edges[:-1]))
        patients = arms.counts[arm].patients
        matching.append(math.ceil(most / total * patients))
        largest = max(largest, most)
        if most > total / sample.floor * BIN_RATIO or matching[-1] > max(
            arms.counts[arm].events[EVENT].sum(), sample.floor
        ):
            raise InputError(
                "the arms overlap too little: one patient would weigh so much that the sums would be mostly "
                f"theirs. {REMEDY}"
            )
    return float(largest), max(matching)
