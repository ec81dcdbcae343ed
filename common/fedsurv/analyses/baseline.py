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
from fedsurv.stats.baseline import BaselineSums, baseline_sums, cumulative_hazards
from fedsurv.study import Study
from fedsurv.study.models import MODELS


@dataclass(frozen=True)
class BaselineQuery(Sum[dict[int, BaselineSums]]):
    kind = "query.baseline"
    sentence = "weighted events and time at risk by interval of the public time grid"

    census: Census
    weights: Weights

    def blank(self) -> dict[int, BaselineSums]:
        return {stratum: BaselineSums.zeros(edges) for stratum, edges in self.census.grids.items()}

    def compute(self, site: Site) -> dict[int, BaselineSums]:
        study = self.census.study
        cohort = site.rows.training
        learner = learner_for(study.method.model)
        assert isinstance(learner, ProportionalLearner)
        log_risk = learner.log_risk(self.weights, site.rows.features(self.census.design))
        stratum = stratum_of(study, cohort.values)
        return baseline_sums(log_risk, cohort.response, stratum, self.census.grids, study.method.tie_rule)

    def check(self, total: dict[int, BaselineSums]) -> None:
        require(flatten(total) >= 0, "events and time at risk are not negative")


def baseline_quotas(study: Study) -> Quotas:
    return {BaselineQuery: 1} if MODELS[study.method.model].proportional else {}


def finish_model(census: Census, weights: Weights) -> Procedure[Model]:
    """With its baseline, if it needs one."""
    study = census.study
    if not baseline_quotas(study):
        return Model(study, census.design, census.edges, weights)
    sums = yield from total_of(BaselineQuery(census, weights))
    edges = np.unique(np.concatenate(list(census.grids.values())))
    hazards = cumulative_hazards(sums, census.grids, study.stratum_count, edges)
    return Model(study, census.design, edges, weights | {BASELINE: hazards})
