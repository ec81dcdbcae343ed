"""Fitting a study's model to rows that are all in one place, with tuning if the study asks for it."""

from dataclasses import dataclass

import numpy as np

from fedsurv.design.cells import model_terms
from fedsurv.design.design import Design
from fedsurv.design.moments import Moments
from fedsurv.design.terms import stratum_of
from fedsurv.design.time_grid import TimeGrid, fine_counts, with_ties_fixed
from fedsurv.models import learner_for, learner_of
from fedsurv.models.base import BASELINE, ProportionalLearner, Settings, TrainingSet
from fedsurv.models.model import Model
from fedsurv.stats.metrics.concordance import antolini_c
from fedsurv.stats.timegrid import sum_by_interval
from fedsurv.study import Study
from fedsurv.tables.cohort import Cohort

TUNING_FOLDS = 4  # one of which scores the trials
FEWEST_EVENTS_TO_TUNE = 20


@dataclass(frozen=True)
class CentralFit:
    model: Model
    losses: list[float]
    tuned: Settings


def fit_central(study: Study, cohort: Cohort, seed: int, *, clip: bool = False) -> CentralFit:
    """The model's time grid comes from the rows, so only a model of synthetic patients may be saved."""
    trials = study.method.tuning_trials
    can_tune = trials and cohort.event.sum() >= FEWEST_EVENTS_TO_TUNE
    return _fit(study, cohort, _tune(study, cohort, trials, seed, clip) if can_tune else {}, seed, clip)


def _settings(study: Study) -> Settings:
    return learner_for(study.method.model).defaults | study.method.penalties


def _fit(study: Study, cohort: Cohort, tuned: Settings, seed: int, clip: bool) -> CentralFit:
    learner = learner_of(study)
    terms = model_terms(study, cohort.values)
    moments = Moments.of(cohort.values, study.covariates, terms)
    shared_genes = ~np.isnan(cohort.values[:, len(study.covariates) :].sum(axis=0))
    design = Design.of(terms, moments, study.covariates, shared_genes, clip=clip)
    response = with_ties_fixed(cohort.response, study.outcome)
    grid = TimeGrid.of(study, fine_counts(response.of_any_cause(), study.outcome), floor=1)
    edges = grid.model_edges
    features = design.matrix(cohort.values)
    stratum = stratum_of(study, cohort.values)
    settings = _settings(study) | tuned

    weights, losses = learner.fit(TrainingSet.of(features, response, edges), settings, seed)
    if isinstance(learner, ProportionalLearner):
        events = {
            int(number): sum_by_interval(response.stop, response.event & (stratum == number), grid.edges)
            for number in np.unique(stratum)
        }
        baseline = grid.baseline(events)
        sums = baseline.sums(learner.log_risk(weights, features), response, stratum)
        edges, weights[BASELINE] = grid.cumulative_hazards(baseline, sums)
    return CentralFit(Model(study, design, edges, weights), losses, tuned)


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
