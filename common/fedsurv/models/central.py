"""Fitting a study's model to rows that are all in one place."""

import numpy as np

from fedsurv.cohort import Cohort
from fedsurv.features import Encoder, Moments, model_terms, stratum_of
from fedsurv.inference.cox_sums import CoxData
from fedsurv.inference.newton import maximise
from fedsurv.models import learner_for
from fedsurv.models.base import BASELINE, ProportionalLearner, TrainingSet
from fedsurv.models.baseline import Grids, baseline_sums, cumulative_hazards
from fedsurv.models.model import Model
from fedsurv.study import ExactCox, Study, Syndsurv
from fedsurv.timegrid import quantile_edges

INTERVALS = 50


def fit_central(study: Study, cohort: Cohort, seed: int, *, clip: bool = False) -> tuple[Model, list[float]]:
    """The model and its training losses.

    Its time grid comes from the rows, so only a model of synthetic patients may be saved.
    """
    method, terms, learner = study.method, model_terms(study), learner_for(study.method.model)
    moments = Moments.of(cohort.values, study.covariates, terms)
    encoder = Encoder.from_moments(moments, study.covariates, terms, clip=clip)
    edges = quantile_edges(cohort.time[cohort.event], INTERVALS, study.outcome.max_time)
    features, stratum = encoder(cohort.values), stratum_of(study, cohort.values)

    losses: list[float] = []
    if isinstance(method, ExactCox):
        sums_at = CoxData(features, cohort, stratum, method.ties).newton_sums
        weights = {"coef": maximise(sums_at, len(terms), cohort.event.sum(), method.ridge * len(cohort)).coef}
    else:
        lasso = method.lasso if isinstance(method, Syndsurv) else 0.0
        data = TrainingSet(features, cohort.time, cohort.event, edges)
        weights, losses = learner.fit(data, ridge=method.ridge, lasso=lasso, seed=seed)
    if isinstance(learner, ProportionalLearner):
        grids: Grids = [
            edges.tolist() if np.any(stratum == number) else [] for number in range(study.stratum_count)
        ]
        sums = baseline_sums(learner.log_risk(weights, features), cohort, stratum, grids)
        weights[BASELINE] = cumulative_hazards(sums, grids, edges)
    return Model(study, encoder, edges, weights), losses
