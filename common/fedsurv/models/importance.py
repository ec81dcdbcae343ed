"""Permutation importance (Breiman 2001), for any model."""

import itertools

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.models.model import Model
from fedsurv.progress import Progress, silent
from fedsurv.stats.metrics.concordance import antolini_c, time_for_pairs
from fedsurv.tables.cohort import Cohort

MAX_ROWS = 2000


def permutation_importance(
    model: Model, cohort: Cohort, seed: int, shuffles: int = 5, progress: Progress = silent
) -> Floats:
    """Return how far Antolini's C-index falls when one covariate is shuffled among the patients.

    The result has shape (shuffles, covariates). Each entry is C(original) - C(shuffled), after Breiman
    (2001), on at most ``MAX_ROWS`` patients. It is NaN for a covariate that the model does not use.
    """
    random = np.random.default_rng(seed)
    cohort = model.predictable(cohort)
    cohort = cohort[random.permutation(len(cohort))[:MAX_ROWS]]

    time = time_for_pairs(cohort.response)
    values = cohort.values.copy()

    def c_index() -> float:
        return antolini_c(time, cohort.event, model.curves(values), cohort.response.start, readings=50)

    inputs = model.study.inputs
    permuted = np.full((shuffles, len(model.study.covariates)), np.nan)
    for done, (shuffle, covariate) in enumerate(itertools.product(range(shuffles), inputs), start=1):
        values[:, covariate] = values[random.permutation(len(cohort)), covariate]
        permuted[shuffle, covariate] = c_index()
        values[:, covariate] = cohort.values[:, covariate]
        progress("Importance", done, shuffles * len(inputs))
    return np.asarray(c_index() - permuted)
