"""Permutation importance (Breiman 2001), for any model."""

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.models.model import Model
from fedsurv.stats.metrics.concordance import antolini_c
from fedsurv.tables.cohort import Cohort

MAX_ROWS = 2000


def permutation_importance(model: Model, cohort: Cohort, seed: int, shuffles: int = 5) -> Floats:
    """Return how far Antolini's C-index falls when one covariate is shuffled among the patients.

    The result has shape (shuffles, covariates). Each entry is C(original) - C(shuffled), after Breiman
    (2001), on at most ``MAX_ROWS`` patients.
    """
    random = np.random.default_rng(seed)
    cohort = model.predictable(cohort)
    cohort = cohort[random.permutation(len(cohort))[:MAX_ROWS]]

    def c_index(shuffled: int | None) -> float:
        values = cohort.values.copy()
        if shuffled is not None:
            values[:, shuffled] = random.permutation(values[:, shuffled])
        return antolini_c(cohort.time, cohort.event, model.curves(values), cohort.response.start, readings=50)

    covariates = range(len(model.study.covariates))
    permuted: Floats = np.array([[c_index(covariate) for covariate in covariates] for _ in range(shuffles)])
    return c_index(None) - permuted
