"""The effects that the released scores show: shrunk to label patients with, and unshrunk with intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Bools, Floats
from fedsurv.stats.life_table import Z_95
from fedsurv.synthesis.equations import Equations, Population, events_error, pooled_equations, variance_ratios
from fedsurv.synthesis.labeller import Effect, Labeller
from fedsurv.synthesis.life_table import INTERVALS
from fedsurv.synthesis.network import Dependence
from fedsurv.synthesis.statistics import LINEAR_SCORES, ScoreName
from fedsurv.synthesis.unit_scale import UnitScale

NEWTON_STEPS = 12
WHOLE_STEPS = 3
# In the standard deviation of the log hazard.
LARGEST_STEP = 1.0
SWING = 0.2
SMALLEST_STEP = 0.02
SMALLEST_SHARE_OF_ERROR = 0.25
# The prior on a standardised effect is Student's t: most are small, and a few may be large.
EFFECT_SCALE: dict[Effect, float] = {
    "linear": 0.16,
    "censoring": 0.08,
    "curved": 0.04,
    "drifting": 0.05,
    "interacting": 0.03,
}
# A large effect of the last three kinds is more often the mark of a covariate whose shape was drawn wrong.
DEGREES_OF_FREEDOM: dict[Effect, float] = {
    "linear": 3,
    "censoring": 3,
    "curved": 6,
    "drifting": 6,
    "interacting": 12,
}
FADING_SD = 0.4
# An unshrunk estimate starts from a fit under a wider prior. In its last step, one only keeps it solvable.
WIDE_SCALE: dict[Effect, float] = EFFECT_SCALE | {"linear": 1.5, "censoring": 1.5}
FLAT_SD: dict[Effect, float] = {"linear": 100.0, "censoring": 1.0, "drifting": 0.08}
CORRELATED_ERRORS = 3  # the mean square of a product of two normal errors is up to this times theirs
LARGEST_VARIANCE_ERROR = 0.5  # relative, in a term that gets an estimate
LARGEST_TELLING_ERROR = 0.35  # per standard deviation; the interval then spans a factor of four
LARGEST_ERROR = 1.0  # likewise; beyond it the equations are far from linear over the interval


@dataclass(frozen=True)
class Posterior:
    labeller: Labeller
    variance: Floats  # of each coefficient


@dataclass(frozen=True)
class Estimates:
    """A Cox model's coefficients, per unit of each term. Both are NaN where the noise leaves nothing."""

    coef: Floats
    se: Floats
    sd: Floats  # of each term

    @property
    def drowned(self) -> Bools:
        """The terms whose interval could not tell a strong effect from none."""
        return np.asarray(~((self.se * self.sd < LARGEST_TELLING_ERROR) | (abs(self.coef) > Z_95 * self.se)))


def fit_labeller(
    populations: Sequence[Population],
    scale: UnitScale,
    dependence: Dependence,
    names: Sequence[ScoreName],
    prior: dict[Effect, float],
) -> Posterior:
    """Fit the effects that these scores ask about, by Gauss-Newton steps.

    With the residual r, its Jacobian J and its variance V at the current effects b, a step goes to the
    ``_posterior`` for

        information = J' V^-1 J    and    evidence = J' V^-1 (r + J b)
    """
    labeller = _without_effects(populations, scale, names)
    prior_scale = _by_coefficient(labeller, prior)
    freedom = _by_coefficient(labeller, DEGREES_OF_FREEDOM)
    sample = np.concatenate([each.units[: 1 + 3000 // len(populations)] for each in populations])
    features = labeller.features(sample)
    for number in range(NEWTON_STEPS):
        current = labeller.coefficients
        information, gradient = _normal(pooled_equations(labeller, populations, names, dependence))
        evidence = gradient + information @ current
        mean, variance = _posterior(information, evidence, prior_scale, freedom, _fading(labeller))
        steps = labeller.with_coefficients(mean - current).effects
        lengths = {kind: float((features[kind] @ step).std()) for kind, step in steps.items()}
        # The variance grows with the effects, so under heavy noise whole steps would swing to and fro.
        least = 1 if number < WHOLE_STEPS or lengths.get("censoring", 0) > SWING else 2
        shortening = {kind: max(least, length / LARGEST_STEP) for kind, length in lengths.items()}
        labeller = labeller.with_coefficients(
            current + (mean - current) / _by_coefficient(labeller, shortening)
        )
        error = np.sqrt(variance[: len(scale)].sum())
        if math.hypot(*lengths.values()) < max(SMALLEST_STEP, SMALLEST_SHARE_OF_ERROR * error):
            break
    return Posterior(labeller, variance)


def unshrunk_effects(
    populations: Sequence[Population], scale: UnitScale, dependence: Dependence
) -> Estimates:
    """Return the linear effects without shrinkage, and their standard errors.

    Where effects drift, Cox's model gives about their mean over the events, and so does this.
    One Newton step from the linear fit b, with no prior and with the second moments as they were released,
    removes the shrinkage to first order (as in Zhang and Zhang 2014):

        estimate = b + (J' V^-1 J)^-1 J' V^-1 r,    with the variance (J' V^-1 J)^-1

    V has the sampling error and the noise in every release. What the step leaves is the error in b times
    that in the correlations C, and its variance is added: 3 var(correlation) * trace(var b) * C^-2. The step
    and the errors are divided by each term's released variance over its drawn one, since J is too. That
    ratio's own error, and that in the number of events, widens the interval by half as much as in
    Fieller's (1954).
    """
    names: tuple[ScoreName, ...] = (*LINEAR_SCORES, "drifting")
    shrunk = fit_labeller(populations, scale, dependence, names, WIDE_SCALE)
    labeller = shrunk.labeller
    terms = len(scale)
    equations = pooled_equations(labeller, populations, names, dependence, unshrunk=True)
    information, gradient = _normal(equations)
    prior = np.diag(_by_coefficient(labeller, FLAT_SD) ** 2) + np.outer(*[_fading(labeller)] * 2)
    covariance = np.linalg.inv(information + np.linalg.inv(prior))
    inflation = (np.linalg.inv(dependence.correlation) ** 2).sum(axis=0)
    left_over = CORRELATED_ERRORS * dependence.error * shrunk.variance[:terms].sum() * inflation
    ratio, ratio_error = variance_ratios(populations)
    ratio_error = np.hypot(ratio_error, ratio * events_error(populations))
    ratio = np.where(ratio_error < LARGEST_VARIANCE_ERROR * ratio, ratio, np.nan)
    means = _mean_over_time(labeller, populations)
    coef = means @ labeller.coefficients + means @ covariance @ gradient / ratio
    variance = ((means @ covariance) * means).sum(axis=1) + left_over
    se = np.sqrt(variance / (ratio**2 - (Z_95 * ratio_error) ** 2 / 2))
    sd = labeller.sd * scale.span
    known = np.where(se < LARGEST_ERROR, 1, np.nan)
    return Estimates(known * coef / sd, known * se / sd, sd)


def _mean_over_time(labeller: Labeller, populations: Sequence[Population]) -> Floats:
    """Return the matrix (terms, coefficients) that gives each effect's mean over the events.

    As in Cox's model, an event counts by the term's variance then. So a time at which a group is no longer
    followed says nothing of its effect.
    """
    terms = len(labeller.scale)
    blocks = {kind: np.zeros((terms, len(each))) for kind, each in labeller.effects.items()}
    blocks["linear"] = np.eye(terms)
    if "drifting" in blocks:
        information = np.full((INTERVALS, terms), 1e-9)
        for population in populations:
            features = labeller.features(population.units)
            tables = labeller.life_tables(features, population.margins.outcomes)
            events = tables.cell_shares()[:, :INTERVALS].T * population.margins.size / len(population.units)
            values = features["linear"]
            information += events @ values**2 - (events @ values) ** 2 / (events.sum(axis=1)[:, None] + 1e-9)
        blocks["drifting"] = np.diag(labeller.lateness @ information / information.sum(axis=0))
    return np.hstack(list(blocks.values()))


def _without_effects(
    populations: Sequence[Population], scale: UnitScale, names: Sequence[ScoreName]
) -> Labeller:
    probes = {
        name: score.probe
        for population in populations
        for name, score in population.released.scores.items()
        if name in names
    }
    effects: dict[Effect, Floats] = {"linear": np.zeros(len(scale))}
    if any(len(each.columns) > len(each.released.scores) for each in populations):
        effects["censoring"] = np.zeros(len(scale))
    for name in ("curved", "drifting", "interacting"):
        if name in probes:
            effects[name] = np.zeros(len(probes[name].projection.centre))
    everyone = np.concatenate([population.units for population in populations])
    margins = [population.margins for population in populations]
    lateness = np.average([m.outcomes.lateness() for m in margins], axis=0, weights=[m.size for m in margins])
    sd = np.maximum(everyone.std(axis=0), scale.prior_sd / 4)
    pairs = [pair for probe in probes.values() for pair in probe.pairs or ()]
    return Labeller(scale, everyone.mean(axis=0), sd, lateness, pairs, effects)


def _by_coefficient(labeller: Labeller, by_effect: dict[Effect, float]) -> Floats:
    return np.concatenate([np.full(len(each), by_effect[kind]) for kind, each in labeller.effects.items()])


def _fading(labeller: Labeller) -> Floats:
    """Return the direction in which all effects fade or grow together, as one prior standard deviation."""
    linear = labeller.effects["linear"]
    return np.concatenate(
        [FADING_SD * linear if kind == "drifting" else 0 * each for kind, each in labeller.effects.items()]
    )


def _normal(equations: Equations) -> tuple[Floats, Floats]:
    """Return J' V^-1 J and J' V^-1 r."""
    weighted = np.linalg.solve(equations.variance, equations.jacobian).T
    return weighted @ equations.jacobian, weighted @ equations.residual


def _posterior(
    information: Floats, evidence: Floats, prior_scale: Floats, freedom: Floats, shared: Floats
) -> tuple[Floats, Floats]:
    """Return the effects' means and the variances of their own parts (effects,), by variational Bayes.

    An effect is its own part, with a t prior, plus ``shared`` times one standard normal. Each own part gets a
    ridge 1 / v, by repeating these for nu degrees of freedom:

        covariance = (information + diag(1 / v))^-1
        mean = covariance @ evidence
        v = (nu * prior_scale^2 + mean^2 + diag(covariance)) / (nu + 1)
    """
    from scipy.linalg.lapack import dtrtri

    across = information @ shared
    information = np.block([[information, across[:, None]], [across, shared @ across]])
    evidence = np.append(evidence, shared @ evidence)
    prior_variance = (5 * prior_scale) ** 2
    for _ in range(10):
        factor = np.linalg.cholesky(information + np.diag(np.append(1 / prior_variance, 1)))
        root, _ = dtrtri(factor, lower=True)  # of the covariance, in a third of the time of inverting
        mean = root @ evidence @ root
        variance = np.einsum("ij,ij->j", root, root)
        second_moment = (mean**2 + variance)[:-1]
        earlier, prior_variance = prior_variance, (freedom * prior_scale**2 + second_moment) / (freedom + 1)
        if np.allclose(earlier, prior_variance, rtol=0.05):
            break
    return mean[:-1] + shared * mean[-1], variance[:-1]
