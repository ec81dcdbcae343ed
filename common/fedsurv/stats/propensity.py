"""The propensity score (Rosenbaum and Rubin 1983), and the weights that it gives."""

from typing import Literal

import numpy as np
from scipy.special import expit

from fedsurv.arrays import Bools, Floats
from fedsurv.stats.cox import CoxSums

Estimand = Literal["ate", "att", "overlap"]
# The public bins of the log odds.
LOG_ODDS_EDGES = np.arange(-12, 12.1, 0.25)


def logistic_sums(features: Floats, treated: Bools, coef: Floats) -> CoxSums:
    """A logistic log-likelihood, with its gradient and information. ``coef`` ends in the intercept."""
    design = np.column_stack([features, np.ones(len(features))])
    log_odds = design @ coef
    chance = expit(log_odds)
    log_likelihood = float(treated @ log_odds - np.logaddexp(0, log_odds).sum())
    return CoxSums(log_likelihood, (treated - chance) @ design, (design.T * (chance * (1 - chance))) @ design)


def weights_for(estimand: Estimand, log_odds: Floats, treated: Bools | bool) -> Floats:
    """h(e) / e for the treated and h(e) / (1 - e) for the others, where e is the propensity.

    h is 1 for all patients, e for the treated, and e (1 - e) for the overlap (Li, Morgan and Zaslavsky 2018).
    """
    chance, rest = expit(log_odds), expit(-log_odds)
    tilt = {"ate": 1, "att": chance, "overlap": chance * rest}[estimand]
    return np.asarray(tilt / np.where(treated, chance, rest))
