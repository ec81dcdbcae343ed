"""Permutation importance (Breiman 2001), for any model."""

import itertools

import numpy as np

from fedsurv.arrays import Floats
from fedsurv.design.design import Design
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
    inputs = model.study.inputs
    values = cohort.values.copy()
    features = model.design.matrix(values)
    places = {covariate: model.design.places_of(covariate) for covariate in inputs}

    def set_column(covariate: int, cells: Floats) -> None:
        values[:, covariate] = cells
        features[:, places[covariate]] = _only(model.design, places[covariate]).matrix(values)

    def c_index() -> float:
        curves = model.curves(values, features=features)
        return antolini_c(time, cohort.event, curves, cohort.response.start, readings=50)

    permuted = np.full((shuffles, len(model.study.covariates)), np.nan)
    for done, (shuffle, covariate) in enumerate(itertools.product(range(shuffles), inputs), start=1):
        set_column(covariate, values[random.permutation(len(cohort)), covariate])
        permuted[shuffle, covariate] = c_index()
        set_column(covariate, cohort.values[:, covariate])
        progress("Importance", done, shuffles * len(inputs))
    return np.asarray(c_index() - permuted)


def _only(design: Design, places: list[int]) -> Design:
    """The design of these terms alone, so that a shuffle does not make the whole matrix again."""

    def own(by_term: list[float]) -> list[float]:
        return [by_term[place] for place in places]

    return Design(
        terms=[design.terms[place] for place in places],
        centre=own(design.centre),
        scale=own(design.scale),
        clip=(own(design.clip[0]), own(design.clip[1])) if design.clip else None,
    )
