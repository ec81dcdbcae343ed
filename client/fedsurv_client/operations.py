"""What a site computes for each request that is answered by arrays. Nothing else reads its patients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedsurv.arrays import Bools, Floats, Ints, Weights
from fedsurv.design.design import Moments, stratum_of
from fedsurv.models import gradient_learner_for, learner_for
from fedsurv.models.adfed_steps import local_steps, loss_of
from fedsurv.models.base import LocalPlan, ProportionalLearner, TrainingSet
from fedsurv.models.linear import Loss
from fedsurv.protocol import requests
from fedsurv.protocol.refusals import Refusal, Refused
from fedsurv.stats import life_table as groups
from fedsurv.stats import validation
from fedsurv.stats.baseline import baseline_sums
from fedsurv.stats.censoring import Horizon, failed_and_lost
from fedsurv.stats.cox import CoxData
from fedsurv.stats.curves import Curves
from fedsurv.stats.response import Response
from fedsurv.stats.timegrid import interval_of
from fedsurv.study import Categorical, FedProx, Rounds, Study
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


def counts(given: Given, request: requests.CountRequest) -> Weights:
    study, cohort, edges = given.study, given.rows.training, np.array(given.study.outcome.edges)
    ending = np.zeros((study.stratum_count, len(edges) - 1))
    np.add.at(ending, (stratum_of(study, cohort.values), interval_of(cohort.time, edges)), 1)
    sums = {
        "held_out": np.array([len(given.rows.held_out)], dtype=np.float64),
        "lost_before_horizon": np.array(
            [failed_and_lost(cohort.response, study.outcome.horizon)[1].sum()], dtype=np.float64
        ),
        "lacking_gene": np.isnan(cohort.values[0, len(study.covariates) :]).astype(np.float64),
        "tally": given.rows.tally.counts,
        "life_table": groups.life_table_counts(cohort.response, edges),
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
        outcomes, cells = given.rows.by_time(position)
        members = (outcomes[cells == level] for level in range(levels))
        sums[f"life_table.{position}"] = np.array([groups.life_table_counts(each, edges) for each in members])
    return sums


def moments(given: Given, request: requests.MomentRequest) -> Weights:
    return vars(Moments.of(given.rows.training.values, given.study.covariates, request.terms))


def log_rank(given: Given, request: requests.LogRankRequest) -> Weights:
    sums: Weights = {}
    for position, levels in request.levels.items():
        outcomes, cells = given.rows.by_time(position)
        members = np.isin(cells, levels)
        own = groups.log_rank_sums(outcomes[members], np.searchsorted(levels, cells[members]), len(levels))
        sums |= {f"{name}.{position}": part for name, part in own.items()}
    return sums


def train(given: Given, request: requests.TrainRequest) -> Weights:
    method, cohort = given.study.method, given.rows.training
    assert isinstance(method, Rounds)
    learner = gradient_learner_for(method.model)
    plan = LocalPlan(
        steps=method.local_steps,
        learning_rate=method.local_rate,
        ridge=method.ridge,
        proximal_mu=method.proximal_mu if isinstance(method, FedProx) else 0.0,
        seed=int(np.random.SeedSequence([request.seed, given.step]).generate_state(1)[0]),
    )
    features, edges = given.rows.features(request.encoder), np.array(request.edges)
    data = given.rows.kept(
        "training", request, lambda: TrainingSet(features, cohort.time, cohort.event, edges)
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
    cohort, everything = given.rows.training.response, given.rows.features(request.encoder)
    rates, ridges = np.array(request.rates), np.array(request.ridges)

    def folds() -> list[tuple[Bools, Loss, Bools, Loss]]:
        scored = cohort.folds(request.folds, seed=0) == np.arange(request.folds)[:, None]
        pairs = zip(~scored if request.folds > 1 else scored, scored, strict=True)
        return [(a, loss_of(given.study, cohort[a]), b, loss_of(given.study, cohort[b])) for a, b in pairs]

    sums: dict[str, list[Any]] = {"weights": [], "patients": [], "loss": []}
    for number, weights in enumerate(given.weights["weights"]):
        features = everything[:, request.columns[number]] if request.columns else everything
        trained, loss, scored, scoring_loss = given.rows.kept("folds", request.folds, folds)[number]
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
    calibration = validation.calibration_sums(*_to_measure(given, request), request.cuts)
    return {"ratios": _ratio_sums(given, request), "calibration": calibration}


def offer(given: Given, request: requests.OfferRequest) -> Weights:
    offers, topics = _offers(given, request.held_out), requests.topic_shapes(given.study)
    return {"offers": np.array([offers[topic] for topic in topics], dtype=np.float64)}


def figures(given: Given, request: requests.FiguresRequest) -> Weights:
    offers = _offers(given, request.held_out)
    if not all(offers.get(topic) for topic in request.topics):
        raise Refused(Refusal.POLICY)
    released = own_figures.summaries(given.study, given.rows.training, request.topics)
    if requests.PERFORMANCE in request.topics:
        released[requests.PERFORMANCE] = _ratio_sums(given, request)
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


def _offers(given: Given, held_out: bool) -> dict[str, requests.Offer]:
    study, rows, policy = given.study, given.rows, given.policy
    return rows.kept(
        "offers", (policy, held_out), lambda: own_figures.offers(study, rows, policy, held_out=held_out)
    )


def _design(given: Given, request: requests.FittingRequest) -> tuple[Floats, Response, Ints]:
    cohort = given.rows.training
    return given.rows.features(request.encoder), cohort.response, stratum_of(given.study, cohort.values)


def _cox_data(given: Given, request: requests.FittingRequest) -> CoxData:
    return given.rows.kept(
        "cox", request.encoder, lambda: CoxData(*_design(given, request), given.study.ties)
    )


def _predictions(given: Given, request: requests.ScoringRequest) -> tuple[Response, Curves]:
    cohort, model = given.rows.scored(request.held_out), request.model.with_weights(given.weights)
    asked = request.model, request.held_out
    return cohort.response, given.rows.kept("curves", asked, lambda: model.curves(cohort.values))


def _to_measure(given: Given, request: requests.MeasuringRequest) -> tuple[Response, Curves, Horizon]:
    (cohort, curves), outcome = _predictions(given, request), given.study.outcome
    followed = None if request.followed is None else np.array(request.followed)
    return cohort, curves, Horizon.at_site(cohort, outcome.horizon, np.array(outcome.edges), followed)


def _ratio_sums(given: Given, request: requests.MeasuringRequest) -> Floats:
    asked = request.model, request.held_out, request.followed
    return given.rows.kept("ratios", asked, lambda: validation.ratio_sums(*_to_measure(given, request)))
