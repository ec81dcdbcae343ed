"""The propensity score (Rosenbaum and Rubin 1983), and the weights that it gives."""

from typing import Literal

import numpy as np
from scipy.special import expit

from fedsurv.arrays import Bools, Floats
from fedsurv.stats.cox import CoxSums

Estimand = Literal["ate", "att", "overlap"]
# The public bins of the log odds.
LOG_ODDS_EDGES = np.arange(-12, 12.1, 0.25)
CERTAIN = 30.0


def logistic_sums(features: Floats, treated: Bools, log_odds: Floats, *, profiled: bool) -> CoxSums:
    """A logistic log-likelihood, with its gradient and information by the slopes and then the intercept.

    If ``profiled``, the intercept is at these rows' own maximum for any slopes, so it has no information.
    """
    design = np.column_stack([features, np.ones(len(features))])
    chance = expit(log_odds)
    variance = chance * (1 - chance)
    if profiled:
        design -= variance @ design / max(variance.sum(), 1e-300)
        design[:, -1] = 0
    log_likelihood = float(treated @ log_odds - np.logaddexp(0, log_odds).sum())
    return CoxSums(log_likelihood, (treated - chance) @ design, (design.T * variance) @ design)


def with_own_intercept(log_odds: Floats, treated: Bools) -> Floats:
    """Shifted to expect as many treated as there are. Where all are in one arm, that is certain."""
    from scipy.optimize import brentq  # it would add 20 MB to every site

    if treated.all() or not treated.any():
        return np.where(treated, CERTAIN, -CERTAIN)
    reach = abs(log_odds).max() + CERTAIN
    shift = brentq(lambda shift: expit(log_odds + shift).sum() - treated.sum(), -reach, reach, xtol=1e-14)
    return np.asarray(log_odds + shift)


def intercept_score(log_odds: Floats, treated: Bools) -> float:
    """Rao's statistic for these rows having an intercept of their own."""
    chance = expit(log_odds)
    return float(np.sum(treated - chance) ** 2 / (chance @ (1 - chance) + 1))


def weights_for(estimand: Estimand, log_odds: Floats, treated: Bools | bool) -> Floats:
    """h(e) / e for the treated and h(e) / (1 - e) for the others, where e is the propensity.

    h is 1 for all patients, e for the treated, and e (1 - e) for the overlap (Li, Morgan and Zaslavsky 2018).
    """
    chance, rest = expit(log_odds), expit(-log_odds)
    tilt = {"ate": 1, "att": chance, "overlap": chance * rest}[estimand]
    return np.asarray(tilt / np.where(treated, chance, rest))
