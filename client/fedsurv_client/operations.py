"""What a site computes for each request that is answered by arrays. Nothing else reads its patients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedsurv.arrays import Floats, Ints, Weights
from fedsurv.cohort import Cohort
from fedsurv.curves import Curves
from fedsurv.features import Encoder, Moments, Term, all_terms, stratum_of
from fedsurv.inference import groups, validation
from fedsurv.inference.cox_sums import CoxData
from fedsurv.inference.horizon import Horizon, failed_and_lost
from fedsurv.models import gradient_learner_for, learner_for
from fedsurv.models.adfed_steps import local_steps
from fedsurv.models.base import LocalPlan, ProportionalLearner, TrainingSet
from fedsurv.models.baseline import baseline_sums
from fedsurv.models.linear_losses import LOSSES
from fedsurv.protocol import requests
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.protocol.task import Task
from fedsurv.study import AdFed, Categorical, FedProx, Rounds, Study
from fedsurv.timegrid import interval_of
from fedsurv_client import own_figures
from fedsurv_client.holding import Rows
from fedsurv_client.policy import Policy


@dataclass(frozen=True)
class Given:
    """Every setting comes from the site's own copy of the study, not from the request."""

    study: Study
    rows: Rows
    policy: Policy
    weights: Weights
    step: int


def check_request(task: Task, request: requests.Request) -> None:
    """Refuse a request that reaches beyond the study's columns, grid or model."""
    study, fits = task.study, True
    if isinstance(request, requests.MomentRequest):
        fits = _are_study_terms(study, request.terms)
    elif isinstance(request, requests.LogRankRequest):
        allowed = study.groupings
        fits = all(
            levels == sorted(set(levels) & set(range(allowed.get(at, 0))))
            for at, levels in request.levels.items()
        )
    elif isinstance(request, requests.ProductRequest):
        fits = max(request.genes, default=0) < len(study.genes)
    elif isinstance(request, requests.DescentRequest):
        assert isinstance(study.method, AdFed)
        fits = _is_study_encoder(study, request.encoder) and request.steps <= study.method.local_steps
        fits &= len(request.rates) == len(request.ridges)
        if request.columns:
            fits &= (
                len(request.columns) == request.folds
                and np.max(request.columns, initial=0) < request.encoder.width
            )
    elif isinstance(request, requests.FittingRequest):
        fits = _is_study_encoder(study, request.encoder)
        fits &= _is_on_public_grid(study, request.edges)
    elif isinstance(request, requests.ScoringRequest):
        model = request.model
        fits = model.hash == task.model if task.model else model.study == study
        fits &= _are_study_terms(study, model.encoder.terms)
    if isinstance(request, requests.BaselineRequest):
        fits &= len(request.grids) == study.stratum_count
        fits &= all(_is_on_public_grid(study, edges) for edges in request.grids if edges)
    if not fits:
        raise Refused(Refusal.BAD_REQUEST)


def counts(given: Given, request: requests.CountRequest) -> Weights:
    study, cohort, edges = given.study, given.rows.training, np.array(given.study.outcome.edges)
    ending = np.zeros((study.stratum_count, len(edges) - 1))
    np.add.at(ending, (stratum_of(study, cohort.values), interval_of(cohort.time, edges)), 1)
    sums = {
        "held_out": np.array([len(given.rows.held_out)], dtype=np.float64),
        "lost_before_horizon": np.array(
            [failed_and_lost(cohort, study.outcome.horizon)[1].sum()], dtype=np.float64
        ),
        "lacking_gene": np.isnan(cohort.values[0, len(study.covariates) :]).astype(np.float64),
        "tally": given.rows.tally.counts,
        "life_table": groups.life_table_counts(cohort, edges),
        "ending": ending,
    }
    for position, covariate in enumerate(study.covariates.values()):
        cells = cohort.values[:, position]
        sums[f"holding.{position}"] = (
            own_figures.level_counts(cells, covariate)
            if isinstance(covariate, Categorical)
            else np.array([np.sum(~np.isnan(cells))], dtype=np.float64)
        )
    for position, levels in study.groupings.items():
        members = (cohort[cohort.values[:, position] == level] for level in range(levels))
        sums[f"life_table.{position}"] = np.array([groups.life_table_counts(each, edges) for each in members])
    return sums


def moments(given: Given, request: requests.MomentRequest) -> Weights:
    return vars(Moments.of(given.rows.training.values, given.study.covariates, request.terms))


def log_rank(given: Given, request: requests.LogRankRequest) -> Weights:
    sums: Weights = {}
    cohort = given.rows.training
    for position, levels in request.levels.items():
        members = cohort[np.isin(cohort.values[:, position], levels)]
        group = np.searchsorted(levels, members.values[:, position])
        sums |= {
            f"{name}.{position}": part
            for name, part in groups.log_rank_sums(members, group, len(levels)).items()
        }
    return sums


def train(given: Given, request: requests.TrainRequest) -> Weights:
    method, cohort = given.study.method, given.rows.training
    assert isinstance(method, Rounds)
    learner = gradient_learner_for(method.model)
    plan = LocalPlan(
        steps=method.local_steps,
        learning_rate=method.learning_rate or learner.learning_rate,
        ridge=method.ridge,
        proximal_mu=method.proximal_mu if isinstance(method, FedProx) else 0.0,
        seed=int(np.random.SeedSequence([request.seed, given.step]).generate_state(1)[0]),
    )
    data = TrainingSet(
        given.rows.features(request.encoder), cohort.time, cohort.event, np.array(request.edges)
    )
    result = learner.train_locally(given.weights, data, plan)
    means = {requests.WEIGHT_PREFIX + name: array for name, array in result.weights.items()}
    means |= {
        "patients": np.ones(1),
        "loss": np.array([result.starting_loss]),
        "idle": np.ones(1) * result.idle,
    }
    return {name: len(cohort) * array for name, array in means.items()}


def descent(given: Given, request: requests.DescentRequest) -> Weights:
    """With folds, the loss is on the rows that each fold leaves out."""
    cohort, everything, study = given.rows.training, given.rows.features(request.encoder), given.study
    fold = TrainingSet(everything, cohort.time, cohort.event, np.empty(0)).folds(request.folds, seed=0)
    outcomes = Cohort(cohort.values[:, :0], cohort.time, cohort.event)
    sums: dict[str, list[Any]] = {"weights": [], "patients": [], "loss": []}
    for number, weights in enumerate(given.weights["weights"]):
        features = everything[:, request.columns[number]] if request.columns else everything
        scored = fold == number
        trained = ~scored if request.folds > 1 else scored
        loss, scoring_loss = (
            LOSSES[study.method.model](outcomes[rows], study.outcome.horizon) for rows in (trained, scored)
        )
        rates, ridges = np.array(request.rates), np.array(request.ridges)
        stepped = local_steps(
            features if trained.all() else features[trained], loss, weights, rates, ridges, request.steps
        )
        sums["weights"].append(trained.sum() * stepped)
        sums["patients"].append(trained.sum())
        sums["loss"].append(scoring_loss((features @ weights[:-1] + weights[-1])[scored])[0])
    return {name: np.array(parts, dtype=np.float64) for name, parts in sums.items()}


def products(given: Given, request: requests.ProductRequest) -> Weights:
    genes = np.nan_to_num(
        given.rows.training.values[:, len(given.study.covariates) + np.array(request.genes, dtype=int)]
    )
    return {"products": genes.T @ genes}


def newton(given: Given, request: requests.NewtonRequest) -> Weights:
    return _cox_data(given, request).newton_sums(given.weights["coef"])


def diagnostics(given: Given, request: requests.DiagnosticsRequest) -> Weights:
    return _cox_data(given, request).final_sums(given.weights["coef"], given.study.outcome.max_time)


def baseline(given: Given, request: requests.BaselineRequest) -> Weights:
    learner = learner_for(given.study.method.model)
    if not isinstance(learner, ProportionalLearner):
        raise Refused(Refusal.PAST_APPROVAL)
    features, cohort, stratum = _design(given, request)
    return baseline_sums(
        learner.log_risk(given.weights, features), cohort, stratum, request.grids, given.study.ties
    )


def risk_counts(given: Given, request: requests.RiskCountRequest) -> Weights:
    outcome = given.study.outcome
    return validation.validation_counts(
        *_predictions(given, request), outcome.horizon, np.array(outcome.edges)
    )


def validate(given: Given, request: requests.ValidationRequest) -> Weights:
    scored = _to_measure(given, request)
    return {
        "ratios": validation.ratio_sums(*scored),
        "calibration": validation.calibration_sums(*scored, request.cuts),
    }


def offer(given: Given, request: requests.OfferRequest) -> Weights:
    offers = own_figures.offers(given.study, given.rows, given.policy, held_out=request.held_out)
    return {
        "offers": np.array([offers[topic] for topic in requests.topic_shapes(given.study)], dtype=np.float64)
    }


def figures(given: Given, request: requests.FiguresRequest) -> Weights:
    offers = own_figures.offers(given.study, given.rows, given.policy, held_out=request.held_out)
    if not all(offers.get(topic) for topic in request.topics):
        raise Refused(Refusal.POLICY)
    released = own_figures.summaries(given.study, given.rows.training, request.topics)
    if requests.PERFORMANCE in request.topics:
        released[requests.PERFORMANCE] = validation.ratio_sums(*_to_measure(given, request))
    return released


OPERATIONS: dict[type[requests.Request], Callable[[Given, Any], Weights]] = {
    requests.CountRequest: counts,
    requests.MomentRequest: moments,
    requests.LogRankRequest: log_rank,
    requests.TrainRequest: train,
    requests.DescentRequest: descent,
    requests.ProductRequest: products,
    requests.NewtonRequest: newton,
    requests.DiagnosticsRequest: diagnostics,
    requests.BaselineRequest: baseline,
    requests.RiskCountRequest: risk_counts,
    requests.ValidationRequest: validate,
    requests.OfferRequest: offer,
    requests.FiguresRequest: figures,
}


def _are_study_terms(study: Study, terms: list[Term]) -> bool:
    return len(terms) == len(set(terms) & set(all_terms(study.covariates)))


def _is_study_encoder(study: Study, encoder: Encoder) -> bool:
    return _are_study_terms(study, encoder.terms) and encoder.genes == len(study.genes) and not encoder.clip


def _is_on_public_grid(study: Study, edges: list[float]) -> bool:
    """A grid of the coordinator's choosing could be fine enough to single out one patient's time."""
    return edges == sorted({0.0, study.outcome.max_time} | set(edges) & set(study.outcome.edges))


def _design(given: Given, request: requests.FittingRequest) -> tuple[Floats, Cohort, Ints]:
    cohort = given.rows.training
    return given.rows.features(request.encoder), cohort, stratum_of(given.study, cohort.values)


def _cox_data(given: Given, request: requests.FittingRequest) -> CoxData:
    return CoxData(*_design(given, request), given.study.ties)


def _predictions(given: Given, request: requests.ScoringRequest) -> tuple[Cohort, Curves]:
    cohort = given.rows.scored(request.held_out)
    return cohort, request.model.with_weights(given.weights).curves(cohort.values)


def _to_measure(given: Given, request: requests.MeasuringRequest) -> tuple[Cohort, Curves, Horizon]:
    (cohort, curves), outcome = _predictions(given, request), given.study.outcome
    followed = None if request.followed is None else np.array(request.followed)
    return cohort, curves, Horizon.at_site(cohort, outcome.horizon, np.array(outcome.edges), followed)
