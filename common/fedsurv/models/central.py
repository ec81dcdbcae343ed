"""Fitting a study's model to rows that are all in one place, with tuning if the study asks for it."""

from dataclasses import dataclass

import numpy as np

from fedsurv.design.design import Encoder, Moments, model_terms, stratum_of
from fedsurv.models import learner_for
from fedsurv.models.base import BASELINE, ProportionalLearner, Settings, TrainingSet
from fedsurv.models.model import Model
from fedsurv.stats.baseline import Grids, baseline_sums, cumulative_hazards
from fedsurv.stats.cox import CoxData
from fedsurv.stats.metrics.concordance import antolini_c
from fedsurv.stats.newton import maximise
from fedsurv.stats.timegrid import quantile_edges
from fedsurv.study import AdFed, ExactCox, Study, Syndsurv
from fedsurv.tables.cohort import Cohort

INTERVALS = 50
TUNING_FOLDS = 4  # one of which scores the trials
FEWEST_EVENTS_TO_TUNE = 20


@dataclass(frozen=True)
class CentralFit:
    model: Model
    losses: list[float]
    tuned: Settings


def fit_central(study: Study, cohort: Cohort, seed: int, *, clip: bool = False) -> CentralFit:
    """The model's time grid comes from the rows, so only a model of synthetic patients may be saved."""
    trials = study.method.trials if isinstance(study.method, Syndsurv) else 0
    tuned = (
        _tune(study, cohort, trials, seed, clip)
        if trials and cohort.event.sum() >= FEWEST_EVENTS_TO_TUNE
        else {}
    )
    return _fit(study, cohort, tuned, seed, clip)


def _settings(study: Study) -> Settings:
    assert not isinstance(study.method, AdFed)
    own = {"ridge": study.method.ridge, "lasso": 0.0, "interactions": 0.0}
    if isinstance(study.method, Syndsurv):
        own |= {"lasso": study.method.lasso, "interactions": study.method.interactions}
    return learner_for(study.method.model).defaults | own


def _fit(study: Study, cohort: Cohort, tuned: Settings, seed: int, clip: bool) -> CentralFit:
    method, terms, learner = study.method, model_terms(study), learner_for(study.method.model)
    moments = Moments.of(cohort.values, study.covariates, terms)
    encoder = Encoder.from_moments(moments, study.covariates, terms, clip=clip)
    encoder = encoder.with_genes(~np.isnan(cohort.values[:, len(study.covariates) :].sum(axis=0)))
    edges = quantile_edges(cohort.time[cohort.event], INTERVALS, study.outcome.max_time)
    if study.classifies:
        edges = np.array(study.horizon_edges)
    features, stratum = encoder(cohort.values), stratum_of(study, cohort.values)

    losses: list[float] = []
    if isinstance(method, ExactCox):
        sums_at = CoxData(features, cohort.response, stratum, method.ties).newton_sums
        weights = {"coef": maximise(sums_at, len(terms), cohort.event.sum(), method.ridge * len(cohort)).coef}
    else:
        weights, losses = learner.fit(
            TrainingSet(features, cohort.time, cohort.event, edges), _settings(study) | tuned, seed
        )
    if isinstance(learner, ProportionalLearner):
        grids: Grids = [
            edges.tolist() if np.any(stratum == number) else [] for number in range(study.stratum_count)
        ]
        sums = baseline_sums(learner.log_risk(weights, features), cohort.response, stratum, grids, study.ties)
        weights[BASELINE] = cumulative_hazards(sums, grids, edges)
    return CentralFit(Model(study, encoder, edges, weights), losses, tuned)


def _tune(study: Study, cohort: Cohort, trials: int, seed: int, clip: bool) -> Settings:
    """Optuna's TPE on the C-index of an inner split. The defaults count as one trial, and win a tie."""
    import optuna

    space, defaults = learner_for(study.method.model).search_space, _settings(study)
    aside = cohort.response.folds(TUNING_FOLDS, seed) == 0
    inner, scored = cohort[~aside], cohort[aside]

    def c_index(settings: Settings) -> float:
        model = _fit(study, inner, settings, seed, clip).model
        return float(np.nan_to_num(antolini_c(scored.time, scored.event, model.curves(scored.values))))

    def objective(trial: optuna.Trial) -> float:
        for name, (low, high) in space.items():
            if isinstance(low, int) and isinstance(high, int):
                trial.suggest_int(name, low, high, log=True)
            else:
                trial.suggest_float(name, low, high, log=True)
        return c_index(trial.params)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=min(10, max(3, trials // 3)))
    search = optuna.create_study(direction="maximize", sampler=sampler)
    search.optimize(objective, trials - 1)
    untuned = {name: defaults[name] for name in space}
    return search.best_params if trials > 1 and search.best_value > c_index(untuned) else untuned
