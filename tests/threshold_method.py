"""The threshold method, by a coordinator who also holds a site.

At steep weights a logistic gradient is the sum of the patients past a threshold, with their number. The
difference between two thresholds, divided by the difference in number, is the mean of those in between.
If only one patient lies between, that is their row.
"""

from dataclasses import replace

import numpy as np

from fedsurv.analyses import adfed
from fedsurv.design.terms import expand
from fedsurv.protocol.layout import flatten
from fedsurv_client.home.approvals import Approvals
from fedsurv_client.home.home import Home

STEEPEST = 1e4  # per standard deviation
SWEPT = np.array([-4.0, 7.0])  # standard deviations


def recovered_rows(colluder, *, understate, directions, tolerance=0.005):
    """How many of the honest sites' rows are guessed to within ``tolerance`` in every term."""
    true_sd = _bend_moments(colluder, understate)
    census = colluder.replica.step.queries[0].sample
    attack = _against_adfed if colluder.plan.among_peers else _against_fedavg
    if understate < 1:  # the counts fix an indicator's scale, so the numbers get the whole length
        directions = directions * [term.level is None for term in census.design.terms]
        directions = directions[directions.any(axis=1)]
    standardised = attack(colluder, np.array(census.design.scale) / true_sd, directions)
    guesses = census.design.centre + standardised * census.design.scale
    rows = np.concatenate([_rows(colluder, name, census.design.terms) for name in colluder.names[:-1]])
    return sum(bool((abs(guesses - row) < tolerance).all(axis=1).any()) for row in rows)


def _rows(colluder, name, terms):
    approvals = Approvals(Home(colluder.consortium.homes[name]))
    return expand(approvals.frozen_rows(approvals.find(colluder.plan.hash)).training.values, terms)


def _bend_moments(colluder, understate):
    """Numbers are said to vary less than they do, which makes the same weights steeper."""
    colluder.until("query.moments")
    [_, query], [intervals, true] = colluder.replica.step.queries, colluder.answers(colluder.collect())
    of_mean = true.total**2 / true.observed
    factor = np.array([1 if term.level else understate**2 for term in query.terms])
    squares = np.where(factor == 1, true.squares, of_mean + factor * (true.squares - of_mean))
    colluder.advance(colluder.forged([intervals, replace(true, squares=squares)]))
    return true.mean_and_sd(query.study.covariates, query.terms)[1]


def _aimed(learn, direction, scale_over_sd, thresholds):
    """Weights (features + 1, thresholds), as steep as ``learn`` shows that the procedure lets them be."""
    coef = learn(STEEPEST * direction * scale_over_sd)
    return np.vstack(
        [np.tile(coef[:, None], len(thresholds)), -np.linalg.norm(coef / scale_over_sd) * thresholds]
    )


def _between(gradients):
    differences = np.diff(gradients, axis=1)
    usable = abs(differences[-1]) > 1e-9
    return (differences[:-1, usable] / differences[-1, usable]).T


def _against_adfed(colluder, scale_over_sd, directions):

    [screening] = colluder.answers(colluder.collect())
    colluder.advance(colluder.forged([replace(screening, weights=0 * screening.weights)]))  # so, no lasso
    rounds = adfed.SEARCH_ROUNDS - 1
    per_direction = -(-rounds // len(directions))
    [sums], guesses = colluder.answers(colluder.collect()), []
    for number in range(rounds):
        [query] = colluder.replica.step.queries
        sweep = np.array_split(np.linspace(*SWEPT, 40 * per_direction), per_direction)[number % per_direction]
        wanted = _aimed(adfed.confined, directions[number // per_direction], scale_over_sd, sweep)
        reach = abs(query.start) + query.candidates.learning_rate * 1.99 * np.sqrt(query.sample.patients)
        wanted = wanted / np.maximum((abs(wanted) / reach).max(axis=1, keepdims=True), 1)
        colluder.advance(colluder.forged([replace(sums, weights=wanted * sums.patients[:, None, None])]))
        [query], [sums] = colluder.replica.step.queries, colluder.answers(colluder.collect())
        stepped = sums.mean_weights
        stepped[:, :-1] *= query.candidates.shrinkage
        guesses += [_between(each) for each in (query.start - stepped) / query.candidates.learning_rate]
    return np.concatenate(guesses)


def _against_fedavg(colluder, scale_over_sd, directions):
    """The study has one local step and no ridge, so a step is a gradient unless it was halved."""
    [query], [sums] = colluder.replica.step.queries, colluder.answers(colluder.collect())
    sweep, guesses = np.linspace(*SWEPT, (colluder.plan.study.method.rounds - 1) // len(directions)), []
    for direction in directions:
        gradients = []
        for wanted in _aimed(
            lambda coef: query.learner.confine({"coef": coef})["coef"], direction, scale_over_sd, sweep
        ).T:
            weights = {"coef": wanted[:-1] * sums.patients, "intercept": wanted[-1:] * sums.patients}
            # A large loss excuses a long step.
            colluder.advance(colluder.forged([replace(sums, weights=weights, starting_loss=2.0**49)]))
            [asked], [sums] = colluder.replica.step.queries, colluder.answers(colluder.collect())
            gradients.append(flatten(asked.start) - flatten(asked.mean_weights(sums)))
        guesses.append(_between(np.transpose(gradients)))
    return np.concatenate(guesses)
