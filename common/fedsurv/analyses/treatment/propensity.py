"""The propensity model, and the check that its weights let no patient stand out."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from fedsurv.analyses.sample import Sample, Weighting, take_sample
from fedsurv.analyses.treatment.arms import ARMS, Arms, arm_of
from fedsurv.arrays import Floats, Ints
from fedsurv.errors import InputError
from fedsurv.protocol.analysis import Procedure, together, total_of
from fedsurv.protocol.query import Sum, require, require_counts, require_positive_semidefinite
from fedsurv.protocol.site import Site
from fedsurv.stats.cox import CoxSums
from fedsurv.stats.newton import Newton
from fedsurv.stats.propensity import (
    LOG_ODDS_EDGES,
    Estimand,
    intercept_score,
    logistic_sums,
    weights_for,
    with_own_intercept,
)
from fedsurv.stats.response import EVENT
from fedsurv.stats.timegrid import interval_of
from fedsurv.study import ExactCox

LARGE_LAST_STEP = 0.05
BIN_RATIO = 1.14  # between the end of a bin and its middle, so that equal weights always pass
NARROW = "Narrow the patients with where, or take a covariate out of propensity"
SITES_DIFFER = (
    "Sites treat like patients differently. The hazard ratio allows for that, but the weighted curves, risks "
    "and restricted means do not, and may be confounded. Set propensity_by_site = true."
)


@dataclass(frozen=True)
class Propensity:
    outcome: Sample
    own: Sample  # the same patients, with the propensity's design
    by_site: bool  # whether each has its own intercept, which it keeps to itself

    def features(self, site: Site, table: int) -> Floats:
        if self.outcome.tables == 1:
            return self.own.rows(site).cached("propensity", self, lambda: self._features(site, 0))
        return self._features(site, table)

    def log_odds(self, site: Site, table: int, coef: Floats) -> Floats:
        shared: Floats = self.features(site, table) @ coef[:-1] + coef[-1]
        return with_own_intercept(shared, arm_of(self.outcome, site)) if self.by_site else shared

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
        model = self.propensity
        return logistic_sums(
            model.features(site, self.table),
            arm_of(model.outcome, site),
            model.log_odds(site, self.table, self.coef),
            profiled=model.by_site,
        )

    def check(self, total: CoxSums) -> None:
        sample = self.propensity.own
        largest = np.append(sample.largest_features, 2)
        require(total.log_likelihood <= 1e-6, "a likelihood is a chance")
        require(abs(total.gradient) <= 2 * sample.patients * largest, "no score is that large")
        require_positive_semidefinite(total.information, 1e-6 * sample.patients, "the information")


@dataclass(frozen=True)
class Scores:
    counts: Floats  # (arms, bins), over all imputations
    between_sites: Floats  # a score test of the sites' intercepts, and the sites that have patients


@dataclass(frozen=True)
class ScoreQuery(Sum[Scores]):
    kind = "query.scores"
    sentence = "by arm, counts of patients by their propensity, and a test of whether sites treat alike"

    propensity: Propensity
    coefs: list[Floats]

    def blank(self) -> Scores:
        return Scores(np.zeros((len(ARMS), len(LOG_ODDS_EDGES) - 1)), np.zeros(2))

    def compute(self, site: Site) -> Scores:
        scores = self.blank()
        treated = arm_of(self.propensity.outcome, site)
        for table, coef in enumerate(self.coefs):
            log_odds = self.propensity.log_odds(site, table, coef)
            np.add.at(scores.counts, (1 * treated, interval_of(log_odds, LOG_ODDS_EDGES)), 1)
        # In whole numbers, so that it is no equation for a site's own patients.
        scores.between_sites[:] = round(intercept_score(log_odds, treated)), len(treated) > 0
        return scores

    def check(self, total: Scores) -> None:
        require_counts(total)


def weigh(sample: Sample, arms: Arms, method: ExactCox) -> Procedure[tuple[Sample, Floats]]:
    """The sample with its weights, and the patients by arm and by the log odds of their propensity."""
    estimand = method.estimand
    study = sample.study.of_propensity
    assert study
    try:
        own = yield from take_sample(sample.census, study, sparse=False)
    except InputError as error:
        raise InputError(f"in its propensity, {error}") from error
    propensity = Propensity(sample, own, method.propensity_by_site)
    fits = yield from together(*(_fit(propensity, table) for table in range(sample.tables)))
    coefs = [coef for coef, _ in fits]
    total = yield from total_of(ScoreQuery(propensity, coefs))
    scores = total.counts / sample.tables
    # Under the other estimands, patients whose arm is certain get no weight, or need no counterpart.
    certain = scores[:, [0, -1]].any() or any(runs_away for _, runs_away in fits)
    matters = estimand == "ate" or (estimand == "att" and scores[1, LOG_ODDS_EDGES[1:] > 8].any())
    are_apart = scores[:, 1:-1].sum(axis=1).min() < sample.floor
    if certain and (matters or are_apart):
        raise InputError(
            "the arms do not overlap: the covariates of some patients tell their treatment. "
            + (NARROW if are_apart else _remedy(estimand))
        )
    largest, least_events = _heaviest(arms, scores, estimand)

    def weights(site: Site, table: int) -> Floats:
        return weights_for(estimand, propensity.log_odds(site, table, coefs[table]), arm_of(sample, site))

    notices = [f"In the propensity, {notice}" for notice in own.notices]
    statistic, sites = total.between_sites
    if method.stratify_by_site and sites > 1 and chdtrc(sites - 1, statistic) < 0.001:
        notices.append(SITES_DIFFER)
    sample = replace(sample, weighting=Weighting(weights, largest, least_events), notices=notices)
    by_cause = {
        cause: each.between(arms.common_cuts(cause, least_events)) for cause, each in sample.by_cause.items()
    }
    return replace(sample, by_cause=by_cause), scores


def _remedy(estimand: Estimand) -> str:
    return NARROW + ', or set estimand = "overlap"' * (estimand != "overlap")


def _fit(propensity: Propensity, table: int) -> Procedure[tuple[Floats, bool]]:
    """Also gives whether a coefficient heads for infinity."""
    newton = Newton(propensity.own.design.width + 1, propensity.own.patients, penalty=0)
    while not newton.finished:
        sums = yield from total_of(PropensityQuery(propensity, table, newton.coef))
        last = newton.coef
        newton.advance(sums)
    return newton.coef, not newton.converged or bool(abs(newton.coef - last).max() > LARGE_LAST_STEP)


def _heaviest(arms: Arms, scores: Floats, estimand: Estimand) -> tuple[float, Ints]:
    """The largest weight, and how many patients of mean weight it takes to match each arm's heaviest.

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
                f"theirs. {_remedy(estimand)}"
            )
    return float(largest), np.maximum(matching, sample.floor)
