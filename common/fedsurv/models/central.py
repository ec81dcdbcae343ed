"""Fitting a study's model to rows that are all in one place."""

from fedsurv.cohort import Cohort
from fedsurv.features import Encoder, Moments, all_terms
from fedsurv.models import learner_for
from fedsurv.models.base import ProportionalLearner, TrainingSet
from fedsurv.models.model import Model
from fedsurv.study import Study, Syndsurv
from fedsurv.timegrid import HazardSums, quantile_edges

INTERVALS = 50


def fit_central(study: Study, cohort: Cohort, seed: int, *, clip: bool = False) -> tuple[Model, list[float]]:
    """The model and its training losses.

    Its time grid comes from the rows, so only a model of synthetic patients may be saved.
    """
    method, terms = study.method, all_terms(study.covariates)
    moments = Moments.of(cohort.values, study.covariates, terms)
    encoder = Encoder.from_moments(moments, study.covariates, terms, clip=clip)
    edges = quantile_edges(cohort.time[cohort.event], INTERVALS, study.outcome.max_time)
    data = TrainingSet(encoder(cohort.values), cohort.time, cohort.event, edges)

    learner = learner_for(method.model)
    lasso = method.lasso if isinstance(method, Syndsurv) else 0.0
    weights, losses = learner.fit(data, ridge=method.ridge, lasso=lasso, seed=seed)
    if isinstance(learner, ProportionalLearner):
        sums = HazardSums.of(learner.log_risk(weights, data.features), data.time, data.event, edges)
        weights[learner.BASELINE] = sums.cumulative_hazard(edges)
    return Model(study, encoder, edges, weights), losses
