"""Permutation importance (Breiman 2001), for any model."""

import numpy as np

from fedsurv.arrays import Floats, Ints
from fedsurv.design.terms import stratum_of
from fedsurv.models.model import Model
from fedsurv.progress import Progress, silent
from fedsurv.stats.metrics.concordance import antolini_c
from fedsurv.tables.cohort import Cohort

MAX_ROWS = 2000


def permutation_importance(
    model: Model, cohort: Cohort, seed: int, shuffles: int = 5, progress: Progress = silent
) -> Floats:
    """Return how far Antolini's C-index falls when one covariate is shuffled among the patients.

    The result has shape (shuffles, covariates). Each entry is C(original) - C(shuffled), after Breiman
    (2001), on at most ``MAX_ROWS`` patients.
    """
    random = np.random.default_rng(seed)
    cohort = model.predictable(cohort)
    cohort = cohort[random.permutation(len(cohort))[:MAX_ROWS]]

    features = model.design.matrix(cohort.values)
    stratum = stratum_of(model.study, cohort.values)
    owner = np.array([term.covariate for term in model.design.terms])

    def c_index(stratum: Ints) -> float:
        curves = model.curves_of_features(features, stratum)
        return antolini_c(cohort.time, cohort.event, curves, cohort.response.start, readings=50)

    def shuffled_c_index(covariate: int) -> float:
        order = random.permutation(len(cohort))
        if covariate in model.study.strata:
            values = cohort.values.copy()
            values[:, covariate] = values[order, covariate]
            return c_index(stratum_of(model.study, values))
        columns = np.flatnonzero(owner == covariate)
        original = features[:, columns]
        features[:, columns] = original[order]
        shuffled = c_index(stratum)
        features[:, columns] = original
        return shuffled

    permuted = np.empty((shuffles, len(model.study.covariates)))
    for done, (shuffle, covariate) in enumerate(np.ndindex(permuted.shape), start=1):
        permuted[shuffle, covariate] = shuffled_c_index(covariate)
        progress("Importance", done, permuted.size)
    return c_index(stratum) - permuted
