"""The survival model that labels synthetic patients, fitted to the released scores.

The log hazard is linear in the covariates, with curvature and a drift over time if a site asked about them.
Effects are shared and each site has its own baseline. They are chosen so that drawn patients, probed as
the real ones were, give the released sums. That undoes the bias from clipping rows and residuals.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.synthesis.life_table import INTERVALS, LifeTable
from fedsurv.synthesis.margins import Margins
from fedsurv.synthesis.statistics import Effect, SiteStatistics
from fedsurv.synthesis.unit_scale import UnitScale

NEWTON_STEPS = 6
BASELINE_STEPS = 3
LARGEST_STEP = 1.0  # in the standard deviation of the log hazard
# The prior on a standardised effect is Student's t: most are small, and a few may be large.
EFFECT_SCALE: dict[Effect, float] = {"linear": 0.16, "curved": 0.04, "drifting": 0.05}
DEGREES_OF_FREEDOM = 3.0


@dataclass(frozen=True)
class Labeller:
    """A model with a constant hazard within each interval k of the life table.

    For standardised terms x, and the bounded curvature c(x) of the numeric ones,

        log hazard_k = log baseline_k + x'linear + c(x)'curved + lateness_k * x'drifting
    """

    scale: UnitScale
    centre: Floats
    sd: Floats
    lateness: Floats
    effects: dict[Effect, Floats]

    def features(self, units: Floats, effect: Effect) -> Floats:
        """Return the columns that one kind of effect multiplies, with a row per patient."""
        standardised = (units - self.centre) / self.sd
        if effect == "curved":
            # A parabola near the centre that turns straight, so that outliers do not get absurd hazards.
            return np.asarray(2 * np.sqrt(1 + standardised[:, self.scale.numeric] ** 2) - 2.7)
        return np.asarray(standardised)

    def time_shape(self, effect: Effect) -> Floats:
        """Return what one kind of effect is multiplied by in each interval, with shape (INTERVALS,)."""
        return self.lateness if effect == "drifting" else np.ones(INTERVALS)

    def life_tables(self, units: Floats, overall: LifeTable) -> LifeTable:
        """Return a life table with a row for each patient in units (patients, terms).

        Each interval's baseline b solves mean(exp(-b * risk)) = exp(-overall hazard), where patients are
        weighted by their probability of surviving to that interval.
        """
        log_risk = np.zeros((len(units), INTERVALS))
        for effect, coefficients in self.effects.items():
            log_risk += np.outer(self.features(units, effect) @ coefficients, self.time_shape(effect))
        hazard = np.exp(np.clip(log_risk, -20, 20))
        surviving = np.ones(len(units))
        for interval, target in enumerate(np.clip(overall.hazard, 1e-9, 10)):
            risk = hazard[:, interval]
            weights = surviving / surviving.sum()
            # Newton's method from below, on a function that is concave, so it cannot overshoot.
            baseline = target / (weights @ risk)
            for _ in range(BASELINE_STEPS):
                passing = weights * np.exp(-baseline * risk)
                baseline += (target + np.log(passing.sum())) * passing.sum() / (passing @ risk)
            hazard[:, interval] *= baseline
            surviving = weights * np.exp(-hazard[:, interval])
        return LifeTable(hazard, overall.censoring)


@dataclass
class _Equations:
    """The estimating equations for one kind of score, as a weighted sum over the sites."""

    residual: Floats  # (scores,)
    jacobian: Floats  # (scores, effects)
    variance: Floats  # (scores, scores)


def fit_labeller(
    sites: Sequence[SiteStatistics],
    margins: Sequence[Margins],
    populations: Sequence[Floats],
    scale: UnitScale,
    correlation_error: float,
) -> Labeller:
    """Fit the effects by Gauss-Newton steps, so that the drawn patients give the released scores.

    ``populations`` holds each site's drawn units, of shape (rows, terms). With the residual r, its Jacobian J
    and its variance V at the current effects b, a step goes to the ``_posterior_mean`` for

        information = sum J' V^-1 J    and    evidence = sum J' V^-1 (r + J b)
    """
    everyone = np.concatenate(populations)
    effects = {
        effect: np.zeros(len(score.sums.values)) for site in sites for effect, score in site.scores.items()
    }
    lateness = np.average([m.outcomes.lateness() for m in margins], axis=0, weights=[m.size for m in margins])
    sd = np.maximum(everyone.std(axis=0), scale.prior_sd / 4)
    labeller = Labeller(scale, everyone.mean(axis=0), sd, lateness, effects)
    prior_scale = np.concatenate([np.full(len(each), EFFECT_SCALE[kind]) for kind, each in effects.items()])
    features = np.hstack(
        [labeller.features(everyone[:: 1 + len(everyone) // 5000], kind) for kind in effects]
    )

    for _ in range(NEWTON_STEPS):
        current = np.concatenate(list(effects.values()))
        information = np.zeros((len(current), len(current)))
        evidence = np.zeros(len(current))
        for equations in _equations(labeller, sites, margins, populations):
            # A wrong correlation lends one covariate's effect to another, which is further noise.
            typical_square = np.mean(np.max(abs(equations.jacobian), axis=1) ** 2)
            leak = correlation_error * (current @ current) * typical_square
            variance = equations.variance + leak * np.eye(len(equations.residual))
            weighted = np.linalg.solve(variance, equations.jacobian).T
            information += weighted @ equations.jacobian
            evidence += weighted @ (equations.residual + equations.jacobian @ current)
        step = _posterior_mean(information, evidence, prior_scale) - current
        step *= LARGEST_STEP / max(LARGEST_STEP, (features @ step).std())
        ends = np.cumsum([len(each) for each in effects.values()])
        effects.update(zip(list(effects), np.split(current + step, ends[:-1]), strict=True))
    return labeller


def _equations(
    labeller: Labeller,
    sites: Sequence[SiteStatistics],
    margins: Sequence[Margins],
    populations: Sequence[Floats],
) -> list[_Equations]:
    """Return released minus expected scores, by kind, with the expected scores' Jacobian in the effects.

    The variance is that of sampling plus that of the privacy noise. The derivatives of the cells' shares in
    the log hazard are finite differences.
    """
    totals: dict[Effect, _Equations] = {}
    for site, margin, units in zip(sites, margins, populations, strict=True):
        tables = labeller.life_tables(units, margin.outcomes)
        shares = tables.cell_shares()
        increment = 1e-4
        derivatives = {}
        features = {}
        for kind in labeller.effects:
            perturbed = LifeTable(
                tables.hazard * np.exp(increment * labeller.time_shape(kind)), tables.censoring
            )
            derivatives[kind] = (perturbed.cell_shares() - shares) / increment
            features[kind] = labeller.features(units, kind)
        # The baseline absorbs any change that is common to the patients who carry the events.
        event_probability = shares[:, :INTERVALS].sum(axis=1) + 1e-12
        features = {
            kind: each - event_probability @ each / event_probability.sum() for kind, each in features.items()
        }

        for effect, score in site.scores.items():
            rows = score.probe.rows(units, labeller.scale)
            cell_scores = np.array(score.probe.cell_scores)
            per_row = margin.size / len(units)
            residual = score.sums.values - per_row * (shares @ cell_scores) @ rows
            jacobian = per_row * np.hstack(
                [(rows.T * (derivatives[k] @ cell_scores)) @ features[k] for k in features]
            )
            sampling_variance = per_row * (rows.T * (shares @ cell_scores**2)) @ rows
            variance = sampling_variance + score.sums.noise**2 * np.eye(len(residual))
            weight = margin.size / np.trace(variance)
            total = totals.setdefault(effect, _Equations(0 * residual, 0 * jacobian, 0 * variance))
            total.residual += weight * residual
            total.jacobian += weight * jacobian
            total.variance += weight**2 * variance
    return list(totals.values())


def _posterior_mean(information: Floats, evidence: Floats, prior_scale: Floats) -> Floats:
    """Return the effects (effects,) under the t prior, by variational Bayes.

    It gives each effect a ridge of its own, 1 / v, by repeating these for nu degrees of freedom:

        covariance = (information + diag(1 / v))^-1
        mean = covariance @ evidence
        v = (nu * prior_scale^2 + mean^2 + diag(covariance)) / (nu + 1)
    """
    prior_variance = np.ones(len(evidence))
    for _ in range(20):
        covariance = np.linalg.inv(information + np.diag(1 / prior_variance))
        mean = covariance @ evidence
        second_moment = mean**2 + np.diag(covariance)
        prior_variance = (DEGREES_OF_FREEDOM * prior_scale**2 + second_moment) / (DEGREES_OF_FREEDOM + 1)
    return np.asarray(mean)
