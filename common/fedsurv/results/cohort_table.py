"""The cohort table, overall and by site, with small cells suppressed."""

import numpy as np
import pandas as pd

from fedsurv.analyses.assessment import Assessment
from fedsurv.analyses.assessment.own_figures import OwnFigures
from fedsurv.analyses.census import Census
from fedsurv.analyses.census.floors import SMALLEST_CELL
from fedsurv.arrays import Floats
from fedsurv.study import Categorical, Numeric, Study

WITHHELD = "withheld"


def cohort_table(assessment: Assessment, sites: list[str]) -> pd.DataFrame:
    census = assessment.census
    labels = ["Patients", "Events"]
    for column, covariate in census.study.covariates.items():
        if isinstance(covariate, Numeric):
            labels.append(f"{column}, mean (SD)")
        else:
            labels += [f"{column}={level}" for level in covariate.levels]
    released = [_overall(census), *(assessment.by_site.get(site) for site in sites)]
    columns = [labels, *(_column(census.study, figures) for figures in released)]
    return pd.DataFrame(zip(*columns, strict=True), columns=["Characteristic", "All sites", *sites])


def suppress(counts: Floats) -> Floats:
    """NaN for small counts. Their total is known, so the next larger count is hidden with them."""
    hidden = (counts > 0) & (counts < SMALLEST_CELL)
    others = np.flatnonzero(counts >= SMALLEST_CELL)
    if hidden.any() and len(others):
        hidden[others[counts[others].argmin()]] = True
    return np.where(hidden, np.nan, counts)


def _overall(census: Census) -> OwnFigures:
    counts = census.counts
    covariates = census.study.covariates
    terms = census.design.terms
    summaries = {
        position: suppress(counts.known[position])
        for position, covariate in enumerate(covariates.values())
        if isinstance(covariate, Categorical)
    }
    means, sds = census.moments.mean_and_sd(covariates, terms)
    for term, known, mean, sd in zip(terms, census.moments.observed, means, sds, strict=True):
        if term.level is None and known >= SMALLEST_CELL:
            summaries[term.covariate] = np.array([mean, sd * np.sqrt(known / (known - 1))])
    events = suppress(np.array([counts.events, counts.patients - counts.events], dtype=np.float64))[0]
    return OwnFigures(counts.patients, None if np.isnan(events) else events, summaries, None)


def _column(study: Study, figures: OwnFigures | None) -> list[str]:
    size = figures.patients if figures else np.nan
    summaries = figures.covariates if figures else {}

    def with_share(count: float | None) -> str:
        return WITHHELD if count is None or np.isnan(count) else f"{count:,.0f} ({count / size:.0%})"

    column = [f"{size:,.0f}", with_share(figures.events)] if figures else [WITHHELD, WITHHELD]
    for position, covariate in enumerate(study.covariates.values()):
        if isinstance(covariate, Numeric):
            column.append(_mean_and_sd(*summaries[position]) if position in summaries else WITHHELD)
        else:
            column += map(with_share, summaries.get(position, np.full(len(covariate.levels), np.nan)))
    return column


def _mean_and_sd(mean: float, sd: float) -> str:
    decimals = int(np.clip(2 - np.floor(np.log10(sd or 1)), 0, 12))
    return f"{mean:,.{decimals}f} ({sd:,.{decimals}f})"
