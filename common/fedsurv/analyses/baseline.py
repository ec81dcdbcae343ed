"""The last step of a proportional hazards model: one baseline for all sites."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census.counts import causes_of
from fedsurv.analyses.sample import Sample
from fedsurv.arrays import Floats, Weights
from fedsurv.design.terms import stratum_of
from fedsurv.models import learner_for
from fedsurv.models.base import BASELINE, ProportionalLearner
from fedsurv.models.hazards import MEAN, OF_COMPETING, RISE
from fedsurv.models.model import Model
from fedsurv.protocol.analysis import Procedure, Quotas, together, total_of
from fedsurv.protocol.layout import flatten, unflatten
from fedsurv.protocol.query import Sum, require
from fedsurv.protocol.site import Site
from fedsurv.stats.baseline import Baseline, BaselineSums
from fedsurv.stats.response import COMPETING, EVENT
from fedsurv.stats.risk_sets import periods_between
from fedsurv.study import Study
from fedsurv.study.models import MODELS

# All the digits of a step would tell how many of each kind of patient were at risk.
BASELINE_BITS = 9  # which moves no predicted survival by more than 0.0008
RISE_BITS = 3
MEAN_STEP = 1 / 32  # in standard deviations
PREFIXES = {EVENT: "", COMPETING: OF_COMPETING}


@dataclass(frozen=True)
class BaselineQuery(Sum[BaselineSums]):
    """Under multiple imputation it is the mean over the completed tables."""

    kind = "query.baseline"
    sentence = (
        "sums of risks, of time at risk and under cox of the terms, by interval of the merged time grid, and "
        "where tied events lie"
    )

    sample: Sample
    cause: int
    baseline: Baseline
    weights: Weights

    def blank(self) -> BaselineSums:
        return self.baseline.zeros(
            self.sample.design.width * self.sample.study.method.exact, weighted=bool(self.sample.weighting)
        )

    def compute(self, site: Site) -> BaselineSums:
        """They are kept, since a site subtracts them from the total to validate the others' model."""
        return site.frozen.cached("baseline", self, lambda: self._sums(site))

    def _sums(self, site: Site) -> BaselineSums:
        sample = self.sample
        study = sample.study
        cohort = sample.rows(site).training
        stratum = stratum_of(study, cohort.values)
        learner = learner_for(study.method.model)
        assert isinstance(learner, ProportionalLearner)
        sums = []
        for table in range(sample.tables):
            response = sample.response(site, self.cause, table)
            by_period = sample.design.by_period(sample.values(site, table))
            for features, period in zip(by_period, periods_between(sample.design.splits), strict=True):
                log_risk = learner.log_risk(self.weights, features)
                summed = features if study.method.exact else None
                sums.append(flatten(self.baseline.sums(log_risk, response, stratum, period, summed)))
        return unflatten(self.blank(), np.sum(sums, axis=0) / sample.tables)

    def check(self, total: BaselineSums) -> None:
        for sums in (total.places, *((own.exposure, own.event_risk) for own in total.strata.values())):
            require(np.asarray(sums) >= 0, "risks and times are not negative")


def baseline_quotas(study: Study) -> Quotas:
    return {BaselineQuery: len(causes_of(study.outcome))} if MODELS[study.method.model].proportional else {}


Baselines = list[tuple[BaselineQuery, BaselineSums]]  # for each cause that any patient has


def finish_model(sample: Sample, weights: Weights) -> Procedure[Model]:
    """With its baseline, if it needs one, and on the rounded scales that are stored."""
    if not baseline_quotas(sample.study):
        return Model(
            sample.study, sample.stored_design, sample.grid.model_edges, _restated(sample, weights)[0]
        )
    return model_with((yield from sum_baselines(sample, {EVENT: weights})))


def sum_baselines(sample: Sample, by_cause: dict[int, Weights]) -> Procedure[Baselines]:
    queries = [BaselineQuery(sample, cause, sample.baseline(cause), own) for cause, own in by_cause.items()]
    return list(zip(queries, (yield from together(*map(total_of, queries))), strict=True))


def model_with(baselines: Baselines) -> Model:
    sample = baselines[0][0].sample
    study = sample.study
    fitted = [query.cause for query, _ in baselines]
    parts = [_with_baseline(query, sums) for query, sums in baselines]
    edges = np.unique(np.concatenate([own_edges for own_edges, _ in parts]))
    stored: Weights = {}
    for cause, (own_edges, own) in zip(fitted, parts, strict=True):
        own[BASELINE] = np.array([np.interp(edges, own_edges, hazards) for hazards in own[BASELINE]])
        for name in {RISE, MEAN}.intersection(own):
            own[name] = own[name][:, np.searchsorted(own_edges, edges[1:]) - 1]
        stored |= {PREFIXES[cause] + name: array for name, array in own.items()}
    if study.outcome.competing_values and COMPETING not in fitted:  # nobody had a competing event
        stored |= {OF_COMPETING + name: np.zeros(array.shape) for name, array in stored.items()}
    return Model(study, sample.stored_design, edges, stored)


def _restated(sample: Sample, weights: Weights) -> tuple[Weights, float]:
    """Also gives what that takes from each log risk."""
    stored = dict(weights)
    offset = 0.0
    if MODELS[sample.study.method.model].linear:
        stored["coef"], offset = sample.stored_design.restate(weights["coef"], sample.design)
    if "intercept" in weights:
        stored["intercept"] = weights["intercept"] + offset
    return stored, offset


def _with_baseline(query: BaselineQuery, sums: BaselineSums) -> tuple[Floats, Weights]:
    sample = query.sample
    baseline = query.baseline
    stored, offset = _restated(sample, query.weights)
    edges, hazards = sample.by_cause[query.cause].grid.cumulative_hazards(baseline, sums)
    stored[BASELINE] = _to_bits(hazards * np.exp(offset), BASELINE_BITS)
    if sample.study.method.exact:
        fitted, kept = sample.design, sample.stored_design
        rise, mean = baseline.risk_sets(sums, sample.study.stratum_count, edges)
        stored[RISE] = _to_bits(rise * np.exp(offset), RISE_BITS)
        stored[MEAN] = MEAN_STEP * np.round(
            (mean * fitted.scale + fitted.centre - kept.centre) / kept.scale / MEAN_STEP
        )
    return edges, stored


def _to_bits(values: Floats, bits: int) -> Floats:
    mantissa, exponent = np.frexp(values)
    return np.asarray(np.ldexp(np.round(np.ldexp(mantissa, bits)), exponent - bits))
