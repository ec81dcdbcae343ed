"""The cohort table, overall and by site. Small cells are merged, or else withheld."""

import numpy as np
import pandas as pd

from fedsurv.analyses.assessment import Assessment
from fedsurv.analyses.assessment.own_figures import OwnFigures
from fedsurv.analyses.census import Census
from fedsurv.arrays import Floats
from fedsurv.privacy.small_numbers import merged_cells
from fedsurv.study import Categorical

WITHHELD, MERGED, LEFT_OUT = "withheld", "merged", "left out"

Sites = list[OwnFigures | None]
Row = list[str]


def cohort_table(assessment: Assessment, names: list[str]) -> pd.DataFrame:
    census = assessment.census
    patients = census.counts.patients
    sites = [assessment.by_site.get(name) for name in names]
    events = census.curve.events
    rows = [
        ["Patients", f"{patients:,}", *(f"{own.patients:,.0f}" if own else WITHHELD for own in sites)],
        [
            "Events",
            _with_share(events.least, patients) if events.is_exact else events.text(","),
            *(_with_share(own.events, own.patients) if own else WITHHELD for own in sites),
        ],
    ]
    for at, (column, covariate) in enumerate(census.study.covariates.items()):
        if isinstance(covariate, Categorical):
            rows += _level_rows(assessment, at, column, [*map(str, covariate.levels), "missing"], sites)
        else:
            summaries = [
                _overall_summary(census, at),
                *(own.covariates.get(at) if own else None for own in sites),
            ]
            cells = (WITHHELD if summary is None else _mean_and_sd(*summary) for summary in summaries)
            rows.append([f"{column}, mean (SD)", *cells])
    return pd.DataFrame(rows, columns=["Characteristic", "All sites", *names])


def _level_rows(assessment: Assessment, at: int, column: str, labels: list[str], sites: Sites) -> list[Row]:
    census = assessment.census
    totals = census.counts.cells(at)
    overall = merged_cells(totals, census.floor)
    at_sites = assessment.merged[at]

    def row(cells: list[int]) -> Row:
        """For one cell, or for those that are merged."""
        texts = [_with_share(totals[cells].sum(), census.counts.patients)]
        if overall[cells].any() and overall[cells].sum() < overall.sum():
            texts = [MERGED]
        for own in sites:
            if not own or at not in own.covariates:
                texts.append(WITHHELD)
            elif not at_sites[cells].any():
                texts.append(_with_share(own.covariates[at][cells].sum(), own.patients))
            elif len(cells) == at_sites.sum():
                texts.append(_with_share(own.patients - own.covariates[at].sum(), own.patients))
            else:
                texts.append(MERGED)
        return [f"{column}={' or '.join(labels[cell] for cell in cells)}", *texts]

    rows = [
        [f"{column}={labels[cell]}", *[LEFT_OUT] * (1 + len(sites))]
        if cell in census.selection.rare.get(at, ())
        else row([cell])
        for cell in range(len(labels) if totals[-1] else len(labels) - 1)
    ]
    shown = any(own and at in own.covariates for own in sites)
    unions = dict.fromkeys(tuple(np.flatnonzero(merged).tolist()) for merged in (overall, at_sites & shown))
    return rows + [row(list(cells)) for cells in unions if len(cells) > 1]


def _overall_summary(census: Census, covariate: int) -> Floats | None:
    terms = census.design.terms
    means, sds = census.moments.mean_and_sd(census.study.covariates, terms)
    for term, known, mean, sd in zip(terms, census.moments.observed, means, sds, strict=True):
        if term.covariate == covariate and known > 1:
            tells = census.counts.summary_gives_away(covariate, census.floor)
            return None if tells else np.array([mean, sd * np.sqrt(known / (known - 1))])
    return None


def _with_share(count: float | None, patients: float) -> str:
    return WITHHELD if count is None else f"{count:,.0f} ({count / patients:.0%})"


def _mean_and_sd(mean: float, sd: float) -> str:
    decimals = int(np.clip(2 - np.floor(np.log10(sd or 1)), 0, 12))
    return f"{mean:,.{decimals}f} ({sd:,.{decimals}f})"
