"""The cohort table, overall and by site, with small cells suppressed."""

import numpy as np
import pandas as pd

from fedsurv.arrays import Floats, Weights
from fedsurv.protocol.requests import EVENTS, SIZE, covariate_topic
from fedsurv.study import Numeric
from fedsurv_server.methods.assess import SMALLEST_CELL, Assessment
from fedsurv_server.methods.census import Census

WITHHELD = "withheld"


def cohort_table(assessment: Assessment, sites: list[str]) -> pd.DataFrame:
    census = assessment.census
    labels = ["Patients", "Events"]
    for column, covariate in census.study.covariates.items():
        if isinstance(covariate, Numeric):
            labels.append(f"{column}, mean (SD)")
        else:
            labels += [f"{column}={level}" for level in covariate.levels]
    released = [_overall(census), *(assessment.by_site.get(site, {}) for site in sites)]
    columns = [labels, *(_column(census, topics) for topics in released)]
    return pd.DataFrame(zip(*columns, strict=True), columns=["Characteristic", "All sites", *sites])


def suppress(counts: Floats) -> Floats:
    """NaN for small counts. Their total is known, so the next larger count is hidden with them."""
    hidden = (counts > 0) & (counts < SMALLEST_CELL)
    others = np.flatnonzero(counts >= SMALLEST_CELL)
    if hidden.any() and len(others):
        hidden[others[counts[others].argmin()]] = True
    return np.where(hidden, np.nan, counts)


def _overall(census: Census) -> Weights:
    covariates, terms = census.study.covariates, census.encoder.terms
    topics = {
        SIZE: np.array([census.patients], dtype=np.float64),
        EVENTS: suppress(np.array([census.events, census.patients - census.events], dtype=np.float64))[:1],
    }
    for position, covariate in enumerate(covariates.values()):
        if not isinstance(covariate, Numeric):
            topics[covariate_topic(position)] = suppress(census.holding(position))
    means, spreads = census.moments.mean_and_spread(covariates, terms)
    for term, known, mean, spread in zip(terms, census.moments.observed, means, spreads, strict=True):
        if term.level is None and known >= SMALLEST_CELL:
            topics[covariate_topic(term.covariate)] = np.array([mean, spread * np.sqrt(known / (known - 1))])
    return topics


def _column(census: Census, topics: Weights) -> list[str]:
    size = topics[SIZE][0] if SIZE in topics else np.nan

    def counts(topic: str, cells: int) -> list[str]:
        values = topics.get(topic, np.full(cells, np.nan))
        return [WITHHELD if np.isnan(count) else f"{count:,.0f} ({count / size:.0%})" for count in values]

    column = [WITHHELD if np.isnan(size) else f"{size:,.0f}", *counts(EVENTS, 1)]
    for position, covariate in enumerate(census.study.covariates.values()):
        topic = covariate_topic(position)
        if isinstance(covariate, Numeric):
            column.append(_mean_and_spread(*topics[topic]) if topic in topics else WITHHELD)
        else:
            column += counts(topic, len(covariate.levels))
    return column


def _mean_and_spread(mean: float, spread: float) -> str:
    decimals = int(np.clip(2 - np.floor(np.log10(spread or 1)), 0, 12))
    return f"{mean:,.{decimals}f} ({spread:,.{decimals}f})"
