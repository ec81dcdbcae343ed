"""The last step of a proportional hazards model: one baseline for all sites."""

from dataclasses import dataclass

import numpy as np

from fedsurv.analyses.census import Census
from fedsurv.arrays import Weights
from fedsurv.design.terms import stratum_of
from fedsurv.models import learner_for
from fedsurv.models.base import BASELINE, ProportionalLearner
from fedsurv.models.model import Model
from fedsurv.protocol.analysis import Procedure, Quotas, total_of
from fedsurv.protocol.layout import flatten
from fedsurv.protocol.query import Sum, require
from fedsurv.protocol.site import Site
from fedsurv.stats.baseline import Baseline, BaselineSums
from fedsurv.study import Study
from fedsurv.study.models import MODELS

BASELINE_BITS = 9  # which moves no predicted survival by more than 0.0008


@dataclass(frozen=True)
class BaselineQuery(Sum[BaselineSums]):
    kind = "query.baseline"
    sentence = (
        "sums of risks and of time at risk by interval of the merged time grid, and where tied events lie"
    )

    census: Census
    baseline: Baseline
    weights: Weights

    def blank(self) -> BaselineSums:
        return self.baseline.zeros()

    def compute(self, site: Site) -> BaselineSums:
        study = self.census.study
        rows = self.census.rows(site)
        learner = learner_for(study.method.model)
        assert isinstance(learner, ProportionalLearner)
        log_risk = learner.log_risk(self.weights, rows.features(self.census.design))
        return self.baseline.sums(log_risk, rows.training.response, stratum_of(study, rows.training.values))

    def check(self, total: BaselineSums) -> None:
        require(flatten(total) >= 0, "risks and times are not negative")


def baseline_quotas(study: Study) -> Quotas:
    return {BaselineQuery: 1} if MODELS[study.method.model].proportional else {}


def finish_model(census: Census, weights: Weights) -> Procedure[Model]:
    """With its baseline, if it needs one, and on the rounded scales that are stored."""
    study = census.study
    stored = dict(weights)
    offset = 0.0
    if MODELS[study.method.model].linear:
        stored["coef"], offset = census.stored_design.restate(weights["coef"], census.design)
    if "intercept" in weights:
        stored["intercept"] = weights["intercept"] + offset
    if not baseline_quotas(study):
        return Model(study, census.stored_design, census.grid.model_edges, stored)
    baseline = census.grid.baseline(census.intervals.stratum_events)
    sums = yield from total_of(BaselineQuery(census, baseline, weights))
    edges, hazards = census.grid.cumulative_hazards(baseline, sums)
    # All the digits of a step would tell how many of each kind of patient were at risk.
    mantissa, exponent = np.frexp(hazards * np.exp(offset))
    stored[BASELINE] = np.ldexp(np.round(np.ldexp(mantissa, BASELINE_BITS)), exponent - BASELINE_BITS)
    return Model(study, census.stored_design, edges, stored)
