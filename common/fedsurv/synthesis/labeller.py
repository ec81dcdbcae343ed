"""The survival model that labels synthetic patients."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.synthesis.life_table import INTERVALS, LifeTable
from fedsurv.synthesis.probes import products
from fedsurv.synthesis.unit_scale import UnitScale

BASELINE_STEPS = 4

Effect = Literal["linear", "censoring", "curved", "drifting", "interacting"]


@dataclass(frozen=True)
class Labeller:
    """A model with constant rates within each interval k of the life table, and a baseline for each site.

    For standardised terms x, the curvature c(x) of the numeric ones, and the products p(x) of some pairs,

        log hazard_k = log baseline_k + x'linear + c(x)'curved + p(x)'interacting + lateness_k * x'drifting
        log rate of censoring_k = log baseline of censoring_k + x'censoring
    """

    scale: UnitScale
    centre: Floats
    sd: Floats
    lateness: Floats
    pairs: list[tuple[int, int]]
    effects: dict[Effect, Floats]  # it may lack any but the linear ones, which come first

    @property
    def coefficients(self) -> Floats:
        return np.concatenate(list(self.effects.values()))

    def with_coefficients(self, coefficients: Floats) -> "Labeller":
        ends = np.cumsum([len(each) for each in self.effects.values()])
        return replace(self, effects=dict(zip(self.effects, np.split(coefficients, ends[:-1]), strict=True)))

    def features(self, units: Floats) -> dict[Effect, Floats]:
        """Return the columns that each kind of effect multiplies, with a row per patient."""
        standardised = (units - self.centre) / self.sd
        features = dict.fromkeys(self.effects, standardised)
        # Both grow more slowly far from the centre, so that outliers do not get absurd hazards.
        if "curved" in features:
            features["curved"] = 2 * np.sqrt(1 + standardised[:, self.scale.numeric] ** 2) - 2.7
        if "interacting" in features:
            features["interacting"] = products(standardised / np.sqrt(1 + standardised**2 / 9), self.pairs)
        return features

    def time_shape(self, effect: Effect) -> Floats:
        """Return what one kind of effect is multiplied by in each interval, with shape (INTERVALS,)."""
        return self.lateness if effect == "drifting" else np.ones(INTERVALS)

    def life_tables(self, features: dict[Effect, Floats], overall: LifeTable) -> LifeTable:
        """Return a life table with a row for each patient, with baselines that give the ``overall`` one."""
        patients = len(features["linear"])
        log_rates = np.zeros((2, INTERVALS, patients))
        for effect, coefficients in self.effects.items():
            log_rates[int(effect == "censoring")] += np.outer(
                self.time_shape(effect), features[effect] @ coefficients
            )
        rates = np.exp(np.clip(log_rates, -20, 20))
        targets = np.clip([overall.hazard, -np.log1p(-np.minimum(overall.censoring, 0.9999))], 1e-9, 10)
        at_risk = np.ones(patients)
        for interval in range(INTERVALS):
            at_risk /= at_risk.sum()
            hazard, censoring = rates[:, interval]
            censoring *= _baseline(censoring, targets[1, interval], at_risk)
            # Those who leave early in the interval count for less of its events.
            exposure = at_risk * (1 + np.expm1(-censoring) * (1 - overall.timing[interval]))
            hazard *= _baseline(hazard, targets[0, interval], exposure / exposure.sum())
            at_risk *= np.exp(-np.minimum(rates[:, interval].sum(axis=0), 50))
        return LifeTable(rates[0].T, -np.expm1(-rates[1].T), overall.timing)


def _baseline(risk: Floats, target: float, weights: Floats) -> float:
    """Solve sum(weights * exp(-b * risk)) = exp(-target) for b.

    It is Newton's method from below, on a function that is concave, so it cannot overshoot.
    """
    baseline = target / (weights @ risk)
    for _ in range(BASELINE_STEPS):
        passing = weights * np.exp(-baseline * risk)
        baseline += (target + np.log(passing.sum())) * passing.sum() / (passing @ risk)
    return float(baseline)
