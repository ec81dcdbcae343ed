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
    scale: UnitScale
    centre: Floats
    spread: Floats
    lateness: Floats
    effects: dict[Effect, Floats]

    def features(self, units: Floats, effect: Effect) -> Floats:
        standard = (units - self.centre) / self.spread
        if effect == "curved":
            # A parabola near the centre that turns straight, so that outliers do not get absurd hazards.
            return np.asarray(2 * np.sqrt(1 + standard[:, self.scale.numeric] ** 2) - 2.7)
        return np.asarray(standard)

    def time_shape(self, effect: Effect) -> Floats:
        return self.lateness if effect == "drifting" else np.ones(INTERVALS)

    def life_tables(self, units: Floats, overall: LifeTable) -> LifeTable:
        """A row per patient, with the baseline that makes them add up to ``overall``."""
        log_risk = np.zeros((len(units), INTERVALS))
        for effect, sizes in self.effects.items():
            log_risk += np.outer(self.features(units, effect) @ sizes, self.time_shape(effect))
        hazard, alive = np.exp(np.clip(log_risk, -20, 20)), np.ones(len(units))
        for interval, target in enumerate(np.clip(overall.hazard, 1e-9, 10)):
            risk, weights = hazard[:, interval], alive / alive.sum()
            # Newton's method from below, on a function that is concave, so it cannot overshoot.
            baseline = target / (weights @ risk)
            for _ in range(BASELINE_STEPS):
                passing = weights * np.exp(-baseline * risk)
                baseline += (target + np.log(passing.sum())) * passing.sum() / (passing @ risk)
            hazard[:, interval] *= baseline
            alive = weights * np.exp(-hazard[:, interval])
        return LifeTable(hazard, overall.censoring)


@dataclass
class _Equations:
    """One kind of score over all sites: what is unexplained, its slope in the effects, and its variance."""

    residual: Floats
    slope: Floats
    variance: Floats


def fit_labeller(
    sites: Sequence[SiteStatistics],
    margins: Sequence[Margins],
    populations: Sequence[Floats],
    scale: UnitScale,
    correlation_error: float,
) -> Labeller:
    everyone = np.concatenate(populations)
    effects = {
        effect: np.zeros(len(score.sums.values)) for site in sites for effect, score in site.scores.items()
    }
    lateness = np.average([m.outcomes.lateness() for m in margins], axis=0, weights=[m.size for m in margins])
    spread = np.maximum(everyone.std(axis=0), scale.spread / 4)
    labeller = Labeller(scale, everyone.mean(axis=0), spread, lateness, effects)
    prior_scale = np.concatenate([np.full(len(sizes), EFFECT_SCALE[kind]) for kind, sizes in effects.items()])
    features = np.hstack(
        [labeller.features(everyone[:: 1 + len(everyone) // 5000], kind) for kind in effects]
    )

    for _ in range(NEWTON_STEPS):
        current = np.concatenate(list(effects.values()))
        information, evidence = np.zeros((len(current), len(current))), np.zeros(len(current))
        for equations in _equations(labeller, sites, margins, populations):
            # A wrong correlation lends one covariate's effect to another, which is further noise.
            leak = (
                correlation_error * (current @ current) * np.mean(np.max(abs(equations.slope), axis=1) ** 2)
            )
            variance = equations.variance + leak * np.eye(len(equations.residual))
            weighted = np.linalg.solve(variance, equations.slope).T
            information += weighted @ equations.slope
            evidence += weighted @ (equations.residual + equations.slope @ current)
        step = _posterior_mean(information, evidence, prior_scale) - current
        step *= LARGEST_STEP / max(LARGEST_STEP, (features @ step).std())
        ends = np.cumsum([len(sizes) for sizes in effects.values()])
        effects.update(zip(list(effects), np.split(current + step, ends[:-1]), strict=True))
    return labeller


def _equations(
    labeller: Labeller,
    sites: Sequence[SiteStatistics],
    margins: Sequence[Margins],
    populations: Sequence[Floats],
) -> list[_Equations]:
    totals: dict[Effect, _Equations] = {}
    for site, margin, units in zip(sites, margins, populations, strict=True):
        tables = labeller.life_tables(units, margin.outcomes)
        shares, nudge = tables.cell_shares(), 1e-4
        responses, features = {}, {}
        for kind in labeller.effects:
            nudged = LifeTable(tables.hazard * np.exp(nudge * labeller.time_shape(kind)), tables.censoring)
            responses[kind] = (nudged.cell_shares() - shares) / nudge
            features[kind] = labeller.features(units, kind)
        # The baseline absorbs any change that is common to the patients who carry the events.
        carrying = shares[:, :INTERVALS].sum(axis=1) + 1e-12
        features = {kind: each - carrying @ each / carrying.sum() for kind, each in features.items()}

        for effect, score in site.scores.items():
            rows, cell_scores = score.probe.rows(units, labeller.scale), np.array(score.probe.cell_scores)
            per_row = margin.size / len(units)
            residual = score.sums.values - per_row * (shares @ cell_scores) @ rows
            slope = per_row * np.hstack(
                [(rows.T * (responses[k] @ cell_scores)) @ features[k] for k in features]
            )
            sampling = per_row * (rows.T * (shares @ cell_scores**2)) @ rows
            variance = sampling + score.sums.noise**2 * np.eye(len(residual))
            weight = margin.size / np.trace(variance)
            total = totals.setdefault(effect, _Equations(0 * residual, 0 * slope, 0 * variance))
            total.residual += weight * residual
            total.slope += weight * slope
            total.variance += weight**2 * variance
    return list(totals.values())


def _posterior_mean(information: Floats, evidence: Floats, prior_scale: Floats) -> Floats:
    """A ridge for each effect that follows the noise: variational Bayes for the t prior."""
    prior_variance = np.ones(len(evidence))
    for _ in range(20):
        covariance = np.linalg.inv(information + np.diag(1 / prior_variance))
        mean = covariance @ evidence
        seen = mean**2 + np.diag(covariance)
        prior_variance = (DEGREES_OF_FREEDOM * prior_scale**2 + seen) / (DEGREES_OF_FREEDOM + 1)
    return np.asarray(mean)
